"""What a fitted vector autoregression offers, with its labels back on."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.rows import row_order
from covtide.data.table import align
from covtide.dynamics.record import Record, precision_for_filling
from covtide.dynamics.spacing import following
from covtide.dynamics.transition import Transition
from covtide.dynamics.uncertainty import filling_errors, forecast_variances
from covtide.estimators.means import MeanResults
from covtide.estimators.parameters import whole_number
from covtide.matrices.base import symmetrized

if TYPE_CHECKING:
    import xarray as xr


class DynamicResults(MeanResults):
    """The attributes and methods of a fitted autoregression. `transition_` is for the kept variables, over `scale_`."""

    transition_: Transition
    layout_: Layout
    location_: Array
    scale_: Array
    innovations_: Any
    _state: Array  # the last rows, standardised and filled, newest first
    _gaps: Array | None  # the missing cells that leave those rows uncertain
    _level: Array  # the mean of the last run
    _times: pd.Index | None  # the last few
    _shocks: Array | None  # standardised rows that have the innovations' covariance, where that is too large to factor

    def _fitted(self) -> Transition:
        if "transition_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.transition_

    @property
    def coef_(self) -> Array:
        """The coefficients, of shape (lags, p, p): [k, i, j] is the effect of j, k + 1 rows earlier, on i."""
        transition = self._fitted()
        values = transition.dense().reshape(transition.size, transition.lags, -1).transpose(1, 0, 2)
        return self.layout_.expand(values * np.outer(self.scale_, 1 / self.scale_), axes=(1, 2))

    def _rows(self, values: Array, index: pd.Index | None) -> Any:
        """Label rows of all the variables, as the input was labelled."""
        layout = self.layout_
        if layout.grid is not None:
            index = pd.RangeIndex(len(values)) if index is None else index
            name = "step" if index.name == "step" else layout.grid.time
            return layout.to_map(values, {name: index.rename(name)})
        return values if layout.columns is None else pd.DataFrame(values, index, layout.columns)

    def _square(self, standardized: Array, name: str) -> Any:
        layout = self.layout_
        values = layout.expand(standardized * np.outer(self.scale_, self.scale_), axes=(0, 1))
        if layout.grid is not None:
            return layout.to_square(values, name)
        return values if layout.columns is None else pd.DataFrame(values, layout.columns, layout.columns)

    def _precision(self) -> Array | None:
        """Return that of the standardised innovations, if missing values are to be filled with it."""
        precision = precision_for_filling(self.innovations_.matrix_)
        return None if precision is None else precision * np.outer(self.scale_, self.scale_)

    def _predictions(self, X: Any, groups: Any) -> tuple[Array, Array, pd.Index | None]:
        """Return the kept variables of X, their predictions, and its index."""
        transition, groups = self._fitted(), groups_of(X, groups)
        rows, index = align(X, self.layout_, type(self).__name__)
        predictions = np.full(rows.shape, np.nan)
        if not len(rows):
            return rows, predictions, index
        order, runs = row_order(index, groups, len(rows), False)
        location = self.location_[self.layout_.kept]
        deviations = self._adjusted(rows, index, location, groups, None) - location
        record = Record.of(deviations[order] / self.scale_, None if index is None else index[order], runs)
        values = record.values if record.observed.all() else record.filled(transition, self._precision())
        known = record.earlier[record.positions] >= transition.lags
        # Each run's level is what was taken from its rows, and is the same for those that are missing.
        levels = pd.DataFrame((rows - deviations)[order]).groupby(runs).transform("mean").to_numpy()
        levels = np.where(np.isnan(levels), location, levels)[known]
        predictions[order[known]] = levels + transition.predict(values, record.positions[known]) * self.scale_
        return rows, predictions, index

    def predict(self, X: Any, groups: Any = None) -> Any:
        """Predict each row of X from the rows before it.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Evenly spaced rows. A missing value is replaced by its own prediction, given the rest of its row too.
        groups : array-like of shape (n,), optional
            Marks separate runs. A group of the fit keeps its fitted mean, and a new one gets its own.

        Returns
        -------
        ndarray, DataFrame or DataArray of shape (n, p)
            The predictions, labelled as the fitted rows were. The first ``lags_`` rows of each run are NaN.
        """
        _, predictions, index = self._predictions(X, groups)
        full = self.layout_.restored(predictions)
        full[np.isnan(predictions).all(axis=1)] = np.nan
        return self._rows(full, index)

    def score(self, X: Any, y: Any = None, groups: Any = None) -> float:
        """Return minus the mean squared error of `predict`, with each series in its own standard deviations.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Evenly spaced rows.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks separate runs.

        Returns
        -------
        float
            At most 0. Predicting the mean gives about −1.
        """
        rows, predictions, _ = self._predictions(X, groups)
        if np.isnan(errors := (rows - predictions) / self.scale_).all():
            raise ValueError(
                f"X has too few rows to score: none has {self.transition_.lags} earlier one(s) in its run."
            )
        return -float(np.nanmean(errors**2))

    def _innovation_covariance(self) -> Array:
        return self.innovations_.matrix_.dense() / np.outer(self.scale_, self.scale_)

    def forecast(self, steps: int = 1, return_std: bool = False) -> Any:
        """Forecast the rows that follow the last fitted one, in the last group if there were several.

        Parameters
        ----------
        steps : int, default=1
            How many rows ahead.
        return_std : bool, default=False
            Also return the standard deviation of each forecast's error.

        Returns
        -------
        mean : ndarray, DataFrame or DataArray of shape (steps, p)
            The forecasts. Labelled ones have the following times, or else the steps from 1.
        std : ndarray, DataFrame or DataArray of shape (steps, p)
            Only with ``return_std``. A 95% interval is the mean ± 1.96 of these, if the innovations are Gaussian.
            It is wider where the last rows had missing values.
        """
        transition, steps = self._fitted(), whole_number("steps", steps)
        index = following(self._times, steps)
        means = np.concatenate(list(islice(transition.responses(self._state[None]), 1, steps + 1)))
        mean = self._rows(self.layout_.restored(self._level + means * self.scale_), index)
        if not return_std:
            return mean
        shocks = self._shocks
        if shocks is None:
            values, vectors = np.linalg.eigh(self._innovation_covariance())
            shocks = (vectors * np.sqrt(np.maximum(values, 0))).T
        errors = None if self._gaps is None else filling_errors(transition, shocks, self._gaps, self._precision())
        std = np.sqrt(forecast_variances(transition, shocks, errors, steps)) * self.scale_
        return mean, self._rows(self.layout_.expand(std, axes=(1,)), index)

    def edges(self) -> pd.DataFrame:
        """List the lagged links, strongest first in standard deviations. A series' own lags are among them.

        A shrunk or low-rank model links every pair, and only its million strongest links are listed. These are
        coefficients for prediction; `lag_test` says which links chance does not explain.

        Returns
        -------
        DataFrame
            ``source``, ``target``, ``lag`` and ``weight``, the entry of ``coef_``.
        """
        transition, layout = self._fitted(), self.layout_
        target, column, weight = transition.strongest()
        lag, source = np.divmod(column, transition.size)
        names = layout.names(layout.kept).to_flat_index()
        weight = weight * self.scale_[target] / self.scale_[source]
        return pd.DataFrame({"source": names[source], "target": names[target], "lag": lag + 1, "weight": weight})

    def autocovariance(self, lag: int = 0) -> Any:
        """Return the covariance between rows that lie some way apart.

        Parameters
        ----------
        lag : int, default=0
            How many rows apart. At 0 this is the covariance of the rows; a negative lag gives the transpose.

        Returns
        -------
        ndarray, DataFrame or DataArray of shape (p, p)
            Entry [i, j] is the covariance of variable i at time t + lag with variable j at time t.
        """
        lag = whole_number("lag", lag, -np.inf)
        found = next(islice(self._fitted().autocovariances(self._innovation_covariance), abs(lag), None))
        return self._square(found if lag >= 0 else found.T, "autocovariance")

    def sum_covariance(self, horizon: int) -> Any:
        """Return the covariance of the sum of consecutive rows, such as that of ten-day returns from daily ones.

        Parameters
        ----------
        horizon : int
            How many rows are summed.

        Returns
        -------
        ndarray, DataFrame or DataArray of shape (p, p)
            The covariance, which is `horizon` times that of the rows only if nothing is predictable. It is not
            conditional on the last rows.
        """
        horizon = whole_number("horizon", horizon)
        each = enumerate(islice(self._fitted().autocovariances(self._innovation_covariance), horizon))
        total = sum((2 * (horizon - lag) if lag else horizon) * values for lag, values in each)
        return self._square(symmetrized(np.asarray(total)), "sum_covariance")

    def modes(self, n_modes: int = 10) -> xr.Dataset:
        """Return the principal oscillation patterns: the modes of the fitted dynamics that decay most slowly.

        Parameters
        ----------
        n_modes : int, default=10
            The most modes to return. An oscillation, which is a conjugate pair of eigenvalues, counts once.

        Returns
        -------
        xarray.Dataset
            Along ``mode``, from 1: the complex ``eigenvalue``, the ``period`` in rows (infinite without oscillation),
            and the ``decay_time``, in which the amplitude falls by a factor e. The maps ``real`` and ``imaginary`` are
            on the input's grid and in its units, with a joint length of 1. An oscillation runs from ``real`` to minus
            ``imaginary`` in a quarter of its period, and ``real`` is the phase at which it is largest. Take it as
            ``modes["real"]``, since ``modes.real`` is xarray's own.
        """
        import xarray as xr

        values, patterns = self._fitted().eigenpairs(whole_number("n_modes", n_modes))
        patterns = patterns * self.scale_
        patterns *= np.exp(-0.5j * np.angle(np.square(patterns).sum(axis=1, keepdims=True)))
        peaks = np.take_along_axis(patterns.real, abs(patterns.real).argmax(axis=1)[:, None], axis=1)
        patterns *= np.sign(peaks) / np.linalg.norm(patterns, axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            periods = 2 * np.pi / abs(np.angle(values))
        numbers = {"eigenvalue": values, "period": periods, "decay_time": -1 / np.log(abs(values))}
        modes, layout = {"mode": np.arange(1, len(values) + 1)}, self.layout_
        parts = {"real": patterns.real, "imaginary": patterns.imag}
        maps = {name: layout.to_map(layout.expand(part, axes=(1,)), modes) for name, part in parts.items()}
        return xr.Dataset({name: ("mode", each) for name, each in numbers.items()} | maps)
