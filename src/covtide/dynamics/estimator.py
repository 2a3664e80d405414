"""The vector autoregression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.data.screening import warn_of_outliers
from covtide.data.table import Table
from covtide.dynamics.fitting import MOST_RADIUS, Fit, fit, search_footprint
from covtide.dynamics.record import Record, standardized_record
from covtide.dynamics.results import DynamicResults
from covtide.dynamics.search import Trial
from covtide.dynamics.uncertainty import last_gaps
from covtide.estimators.base import SeriesEstimator, family_of
from covtide.estimators.best import BestCovariance
from covtide.estimators.parameters import is_auto, one_of, switch, whole_number
from covtide.families.base import Family
from covtide.fitting.fit import bytes_for_rows
from covtide.moments.footprint import Footprint, require_if_tall
from covtide.moments.series import Series

_BESIDE_INNOVATIONS = Footprint(copies=6, vectors=32)  # the rows and the errors, while their covariance is fitted
# The paths of `regression` that each structure stands for, and the name of their setting.
_STRUCTURES = {
    "separate": (("separate",), None),
    "sparse": (("sparse", "refitted sparse"), "penalty"),
    "low-rank": (("low-rank", "factor"), "rank"),
    "shrunk": (("shrunk",), "ridge"),
}
_FEWEST_ERRORS = 4  # of a series; with fewer, it counts as unpredictable
_MOST_SHOCKS = 512  # rows of errors that stand for a large covariance; a variance from so many is good to 6%
_RECENT = 30  # times that show the calendar of the forecasts


@dataclass(repr=False, eq=False)
class VectorAutoregression(DynamicResults, SeriesEstimator):
    """Predict each row from those before it: lagged links, forecasts, and covariances over a horizon.

    The model is x(t) = A₁x(t − 1) + … + A_L x(t − L) + e(t), about the mean [1]_. Each series' own lags are nearly
    free: they are only pooled with those of the others. The remaining coefficients are sparse [2]_, shrunk, low-rank
    or absent. One-step predictions of held-out blocks of time choose among these, and the number of lags. So p may
    exceed n. The fitted process is always stable.

    Parameters
    ----------
    lags : "auto" or int, default="auto"
        How many earlier rows the model uses. "auto" tries up to 24, and at most one for every five rows. The other
        series may enter at fewer lags than a series' own.
    innovations : covariance estimator, optional
        Fitted to the held-out one-step errors, which include the error of the coefficients. By default,
        `BestCovariance`.
    structure : {"auto", "separate", "sparse", "shrunk", "low-rank"}, default="auto"
        The effects of the other series: none, a lasso, a ridge regression, or a regression on leading components.
    group_means : bool, default=True
        Give each of the ``groups`` passed to `fit` its own mean. False gives them all one mean.
    robust : "auto" or bool, default="auto"
        Treat outliers as missing. "auto" takes only isolated values beyond 32 robust standard deviations that the
        tail of their column does not explain; True cuts at six.

    Attributes
    ----------
    coef_ : ndarray of shape (lags, p, p)
        Entry [k, i, j] is the effect of variable j, k + 1 rows earlier, on variable i. It is built on each use.
    lags_ : int
        The number of lags.
    innovations_ : covariance estimator
        The fitted covariance of e(t). Its graph holds the links within one row.
    location_ : ndarray of shape (p,)
        The mean of each variable.
    scale_ : ndarray
        The standard deviation of each variable that was not excluded.
    transition_ : Transition
        The coefficients for those variables over their scales, as own lags, a sparse part and a low-rank part.
    skill_ : DataFrame
        For each variable, the root mean squared held-out one-step ``error``, that of ``persistence`` (repeating the
        last row), and that of the ``mean``. ``skill`` is the share of persistence's squared error that is saved.
    selection_ : DataFrame
        Each model that was tried, with its held-out ``loss``: the mean squared error of the standardised series.
    settings_ : dict
        Every choice that the fit made. ``radius`` is the largest modulus of an eigenvalue. If the estimate was not
        stable, its eigenvalues were multiplied by ``damping``.
    outliers_ : DataFrame
        The ``row``, ``time``, ``variable`` and ``value`` of each outlier that was set aside.
    excluded_ : list
        The variables left out: constant, never observed, or explained by groups.
    group_labels_ : Index of length g, or None
        The groups that were given their own means.
    group_means_ : ndarray of shape (g, p), or None
        The mean of each group.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    lag_test : Test each lagged link.
    TimeVarying : A covariance that changes over time.

    References
    ----------
    .. [1] Lütkepohl, H. (2005). New Introduction to Multiple Time Series Analysis. Springer.
    .. [2] Basu, S. and Michailidis, G. (2015). Regularized estimation in sparse high-dimensional time series models.
       Annals of Statistics 43, 1535–1567.

    Examples
    --------
    >>> import numpy as np
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((500, 4))
    >>> rows[2:, 1] += 0.8 * rows[:-2, 0]
    >>> model = ct.VectorAutoregression().fit(rows)
    >>> model.edges().loc[0, ["source", "target", "lag"]].astype(int).tolist()
    [0, 1, 2]
    >>> model.forecast(3).shape
    (3, 4)
    """

    lags: int | str = "auto"
    innovations: Any = None
    _: KW_ONLY
    structure: str = "auto"
    group_means: bool = True
    robust: bool | str = "auto"

    def _robust(self, table: Table) -> bool | str:
        return switch("robust", self.robust)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Choose and fit the model.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Rows are evenly spaced times, or working days. NaN is a missing value.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks separate runs. No lag crosses from one to another.

        Returns
        -------
        self
            The fitted model.

        Raises
        ------
        ValueError
            If the times are uneven, or the rows too few for the lags.
        """
        return self._fit_table(self._ingest(X, None, groups))

    def _fit_table(self, table: Table) -> Self:
        lags = None if is_auto(self.lags) else whole_number('lags, if not "auto",', self.lags)
        one_of("structure", self.structure, ("auto", *_STRUCTURES))
        paths = [path for name, (each, _) in _STRUCTURES.items() if self.structure in ("auto", name) for path in each]
        innovations = BestCovariance() if self.innovations is None else self.innovations
        family = family_of(innovations, table.layout, "innovations")
        _require_memory(family, table.series.shape, table.series.gappy)
        record, location, scale, outliers = standardized_record(table, self._robust(table))
        _require_memory(family, record.values.shape, not record.observed.all())  # an outlier is a gap too
        found = fit(record, lags, paths)
        errors = _innovations(record, found.errors)
        innovations = clone(innovations)._fit_table(_table_of(errors[record.positions] * scale, table))

        self._store_table(table)
        layout = table.layout
        self.transition_, self.lags_, self.innovations_ = found.transition, found.transition.lags, innovations
        self.location_, self.scale_ = layout.restored(location[None])[0], scale
        self.settings_ = _settings(found)
        self.selection_ = pd.DataFrame([_described(trial) | {"loss": trial.loss} for trial in found.trials])
        self.skill_ = _skill(record, found, scale).set_index(layout.names(layout.kept).to_flat_index())
        self.outliers_ = pd.DataFrame(outliers or None, columns=["row", "time", "variable", "value"])
        last = found.filled[record.runs == record.runs[-1]][: -self.lags_ - 1 : -1]
        last = last - (0 if record.shifts is None else record.shifts[-1])
        self._state, self._level = np.pad(last, ((0, self.lags_ - len(last)), (0, 0))), location
        if self.group_means_ is not None and table.means is not None:
            offset = (self.group_means_[-1] - table.means.overall)[layout.kept]
            self._level = location + np.nan_to_num(offset)
        self._gaps = last_gaps(~record.observed[record.runs == record.runs[-1]], self.lags_)
        runs = table.series.runs
        self._times = None if table.index is None else table.index[runs == runs[-1]][-_RECENT:]
        is_large = len(scale) > cutoffs.MOST_CUBIC_PER_FOLD
        self._shocks = _shocks(errors, innovations.matrix_.diagonal() / scale**2) if is_large else None
        warn_of_outliers(outliers)
        return self


def _require_memory(family: Family, shape: tuple[int, ...], gappy: bool) -> None:
    """Refuse a tall table unless both the search and the fit of the innovations fit in memory."""
    n, p = shape
    need = max(search_footprint().size(shape), _BESIDE_INNOVATIONS.size(shape) + bytes_for_rows(family, n, p, gappy))
    require_if_tall(need, "An autoregression of", shape)


def _innovations(record: Record, errors: Array) -> Array:
    """Return the errors that measure the innovations. One that follows a missing value holds two rows' worth."""
    clean = np.where(np.roll(record.observed, 1, axis=0), errors, np.nan)
    for fallback in (errors, record.values):
        scarce = np.isfinite(clean).sum(axis=0) < np.maximum(_FEWEST_ERRORS, np.isfinite(errors).sum(axis=0) / 4)
        clean[:, scarce] = fallback[:, scarce]
    return clean


def _table_of(errors: Array, like: Table) -> Table:
    """Return the table of some errors, one row for each of another table's."""
    rows = np.flatnonzero(~np.isnan(errors).all(axis=1))
    series = Series(errors[rows], np.ones(len(rows)), like.series.runs[rows], gappy=bool(np.isnan(errors[rows]).any()))
    return Table(series, like.layout, like.order[rows], None if like.index is None else like.index[rows])


def _shocks(errors: Array, variances: Array) -> Array:
    """Return some rows of errors, scaled so that their sums of squares are the variances."""
    rows = np.nan_to_num(errors[~np.isnan(errors).all(axis=1)])
    rows = rows[:: -(-len(rows) // _MOST_SHOCKS)]
    rows[0, ~rows.any(axis=0)] = 1
    return rows * np.sqrt(variances / np.square(rows).sum(axis=0))


def _described(trial: Trial) -> dict[str, Any]:
    choice = trial.choice
    structure, setting = next((name, each[1]) for name, each in _STRUCTURES.items() if choice.structure in each[0])
    described = {"structure": structure, "lags": choice.lags, "cross_lags": choice.cross_lags}
    if setting is not None:
        described[setting] = int(trial.setting) if setting == "rank" else trial.setting
    return described | {"pooling": choice.pooling, "method": choice.structure}


def _settings(found: Fit) -> dict[str, Any]:
    settings = _described(found.won) | {"lags": found.transition.lags, "radius": min(found.radius, MOST_RADIUS)}
    return settings | ({"damping": MOST_RADIUS / found.radius} if found.radius > MOST_RADIUS else {})


def _skill(record: Record, found: Fit, scale: Array) -> pd.DataFrame:
    """Compare the held-out errors with two plain forecasts, on the cells that all three predict."""
    errors = {"error": found.errors, "persistence": record.values - np.roll(record.values, 1, 0), "mean": record.values}
    shared = np.isfinite(errors["error"] + errors["persistence"])
    frame = pd.DataFrame({name: pd.DataFrame(each**2).where(shared).mean() for name, each in errors.items()})
    return np.sqrt(frame).mul(scale, axis=0).assign(skill=1 - frame["error"] / frame["persistence"])
