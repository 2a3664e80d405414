"""Ensemble Kalman filters on a regularised covariance."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from covtide.applications.assimilation.analysis import Forecast, analysis, checked_forecast, labelled_like
from covtide.applications.assimilation.innovations import candidate_widths, sample_patches, spread_correction
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.estimators.parameters import auto_or_number, is_auto, one_of
from covtide.estimators.places import geometry_of
from covtide.estimators.sample import SampleCovariance
from covtide.families.taper import Taper
from covtide.families.tapering.geometry import Geometry

_METHODS = ("denkf", "stochastic")
_FIRST_LOG_FACTOR, _MOST_LOG_FACTOR = 0.04, 2  # on the variance: inflation starts at a usual 1.02, and stays below e
_LEARNING_RATE = 0.02  # the share of each correction of the spread that later cycles keep
_FORGETTING = 0.995  # the share of each width's log-likelihood that a cycle keeps: about 200 cycles count
_MOST_EVIDENCE = 5.0  # nats against a width in one cycle, so that a poor start is soon forgotten
# One cycle's innovations show little of the harm that a taper does in the long run, so the prior never fades out.
_PRIOR_SHARE = 0.02


def _checked_inflation(inflation: Any) -> float:
    if isinstance(inflation, bool) or not isinstance(inflation, Real) or not 0 < float(inflation) < np.inf:
        raise ValueError(f"inflation must be a positive number, such as 1.02; got {inflation!r}.")
    return float(inflation)


def enkf_update(
    ensemble: Any,
    observations: Any,
    *,
    observe: Any,
    noise: Any,
    covariance: Any,
    inflation: float = 1.0,
    method: str = "denkf",
    random_state: Any = None,
) -> Any:
    """Update an ensemble by one set of observations: the analysis step of an ensemble Kalman filter.

    With a taper, time and memory are linear in p.

    Parameters
    ----------
    ensemble : array-like, DataFrame or DataArray of shape (members, p)
        The forecast. A variable that is NaN in every member is masked, and one that is equal in all stays so.
    observations : array-like of shape (m,)
        NaN is a missing observation.
    observe : array-like of shape (m,) or (m, p), or sparse matrix
        The positions of the observed variables among the flattened ones, or the observation operator H.
    noise : float or array-like of shape (m,)
        The variances of the observation errors, which are independent.
    covariance : estimator or None
        A copy is fitted to the members as independent rows, and scaled to the divisor n − 1. None is no regularisation.
    inflation : float, default=1.0
        Multiplies each member's departure from the mean, before the update.
    method : {"denkf", "stochastic"}, default="denkf"
        The deterministic filter [1]_, or the one with perturbed observations [2]_.
    random_state : int, Generator or None, default=None
        Seeds the perturbed observations.

    Returns
    -------
    ensemble : ndarray, DataFrame or DataArray
        The analysis, with the shape and labels of the forecast.

    See Also
    --------
    covtide.EnsembleKalmanFilter : Learns the localisation and the inflation.
    covtide.TaperedCovariance : Localisation by distance.

    References
    ----------
    .. [1] Sakov, P. and Oke, P. R. (2008). A deterministic formulation of the ensemble Kalman filter: an alternative
       to ensemble square root filters. Tellus A 60, 361–371.
    .. [2] Burgers, G., van Leeuwen, P. J. and Evensen, G. (1998). Analysis scheme in the ensemble Kalman filter.
       Monthly Weather Review 126, 1719–1724.

    Examples
    --------
    >>> import covtide as ct
    >>> members = [[-1.0, -1.0], [0.0, 0.0], [1.0, 1.0]]
    >>> ct.enkf_update(members, [2.0], observe=[0], noise=1.0, covariance=ct.TaperedCovariance(0)).mean(axis=0)
    array([1., 0.])
    """
    one_of("method", method, _METHODS)
    inflation = _checked_inflation(inflation)
    forecast = checked_forecast(ensemble, observations, observe, noise)
    # The gain uses the entries of the matrix and never its inverse.
    fitted = fit_covariance(SampleCovariance() if covariance is None else covariance, forecast.table, "frobenius")
    members = analysis(forecast, matrix_of(fitted), inflation, method, np.random.default_rng(random_state))
    return labelled_like(ensemble, members)


@dataclass(kw_only=True, repr=False, eq=False)
class EnsembleKalmanFilter(BaseEstimator):
    """A localised ensemble Kalman filter that learns its taper and its inflation from the innovations.

    Parameters
    ----------
    observe : array-like of shape (m,) or (m, p), or sparse matrix
        The positions of the observed variables among the flattened ones, or the observation operator H.
    noise : float or array-like of shape (m,)
        The variances of the observation errors, which are independent.
    coords : array-like of shape (p,) or (p, d), optional
        Where each variable lies. By default, at the latitudes and longitudes of a DataArray, or else one step apart
        along its dimensions or in the order of the columns.
    metric : {"euclidean", "sphere", "precomputed"}, default="euclidean"
        For "sphere", ``coords`` are degrees of latitude and longitude, and distances are chords in km. For
        "precomputed", ``coords`` is the p × p matrix of distances.
    period : float, or one for each axis, optional
        The length after which an axis wraps around: p for a ring of p variables.
    width : "auto" or float, default="auto"
        The width of the Gaspari–Cohn taper [3]_. "auto" follows the likelihood of the innovations.
    inflation : "auto" or float, default="auto"
        Multiplies each member's departure from the mean. "auto" follows the innovations, and so relies on ``noise``.
    method : {"denkf", "stochastic"}, default="denkf"
        The deterministic filter [1]_, or the one with perturbed observations [2]_.
    random_state : int, Generator or None, default=0
        Seeds the perturbed observations, and the sample of observations from which the filter learns.

    Attributes
    ----------
    width_ : float
        The width in the last update.
    inflation_ : float
        The inflation in the last update. It follows each cycle's innovations, and can fall below 1.
    n_updates_ : int
        The number of cycles so far.
    n_features_in_ : int
        The number of variables, p.

    See Also
    --------
    covtide.enkf_update : One update, with any covariance estimator.
    covtide.TaperedCovariance : The taper as an estimator.

    References
    ----------
    .. [1] Sakov, P. and Oke, P. R. (2008). A deterministic formulation of the ensemble Kalman filter: an alternative
       to ensemble square root filters. Tellus A 60, 361–371.
    .. [2] Burgers, G., van Leeuwen, P. J. and Evensen, G. (1998). Analysis scheme in the ensemble Kalman filter.
       Monthly Weather Review 126, 1719–1724.
    .. [3] Gaspari, G. and Cohn, S. E. (1999). Construction of correlation functions in two and three dimensions.
       Quarterly Journal of the Royal Meteorological Society 125, 723–757.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> members = np.random.default_rng(0).normal(size=(10, 40))
    >>> ct.EnsembleKalmanFilter(observe=range(40), noise=1.0, period=40).update(members, np.zeros(40)).shape
    (10, 40)
    """

    _caches = ("_geometry",)
    _geometry: Geometry | None = field(default=None, init=False)

    observe: Any
    noise: Any
    coords: Any = None
    metric: str = "euclidean"
    period: Any = None
    width: float | str = "auto"
    inflation: float | str = "auto"
    method: str = "denkf"
    random_state: Any = 0

    def update(self, ensemble: Any, observations: Any, *, observe: Any = None, noise: Any = None) -> Any:
        """Adapt the width and inflation to one set of observations, and update the ensemble.

        Parameters
        ----------
        ensemble : array-like, DataFrame or DataArray of shape (members, p)
            The forecast. A variable that is NaN in every member is masked, and one that is equal in all stays so.
        observations : array-like of shape (m,)
            NaN is a missing observation.
        observe : array-like of shape (m,) or (m, p), or sparse matrix, optional
            Replaces the filter's own observed positions or operator for this cycle.
        noise : float or array-like of shape (m,), optional
            Replaces the filter's own error variances for this cycle.

        Returns
        -------
        ensemble : ndarray, DataFrame or DataArray
            The analysis, with the shape and labels of the forecast.
        """
        one_of("method", self.method, _METHODS)
        width = auto_or_number("width", self.width)
        inflation = None if is_auto(self.inflation) else _checked_inflation(self.inflation)
        forecast = checked_forecast(
            ensemble, observations, self.observe if observe is None else observe, self.noise if noise is None else noise
        )
        geometry = self._geometry_for(forecast)
        self.width_, self.inflation_ = self._adapt(forecast, geometry, width, inflation)
        self.n_updates_ += 1
        matrix = Taper(value=self.width_, geometry=geometry).estimate(forecast.table.series.moments()).matrix
        return labelled_like(ensemble, analysis(forecast, matrix, self.inflation_, self.method, self._rng))

    def _geometry_for(self, forecast: Forecast) -> Geometry:
        """Return the geometry of the variables that vary, and start afresh on the first cycle."""
        started = hasattr(self, "n_updates_")
        size = forecast.members.shape[1]
        if started and size != self.n_features_in_:
            raise ValueError(f"The ensemble has {size} variables, but earlier ones had {self.n_features_in_}.")
        if self._geometry is None or not np.array_equal(forecast.columns, self._columns):
            self._geometry = geometry_of(forecast.table.layout, self.coords, self.metric, self.period)
            self._columns: np.ndarray = forecast.columns
        if not started:
            self.n_features_in_: int = size
            self.n_updates_: int = 0
            self._rng = np.random.default_rng(self.random_state)
            self._widths, self._prior = candidate_widths(self._geometry, len(forecast.members))
            self._evidence = self._prior.copy()
            self._log_factor = _FIRST_LOG_FACTOR
        return self._geometry

    def _adapt(
        self, forecast: Forecast, geometry: Geometry, width: float | None, inflation: float | None
    ) -> tuple[float, float]:
        """Return the width and inflation for this cycle, filling in whichever is None."""
        patches = sample_patches(forecast, geometry, self._rng)
        factor = np.exp(self._log_factor) if inflation is None else inflation**2
        if width is None:
            if patches:
                fits = np.sum([patch.log_likelihoods(self._widths, factor) for patch in patches], axis=0)
                self._evidence *= _FORGETTING
                self._evidence += (
                    np.maximum(fits - fits.max(), -_MOST_EVIDENCE) + _PRIOR_SHARE * len(patches) * self._prior
                )
            width = float(self._widths[np.argmax(self._evidence)])
        if inflation is None and patches:
            step, jump = spread_correction(patches, width, factor)
            inflation = float(np.sqrt(factor * np.exp(jump or step)))
            self._log_factor = float(np.clip(self._log_factor + _LEARNING_RATE * step, 0, _MOST_LOG_FACTOR))
        # With nothing observed there is no sampling error to make up for.
        return width, inflation or 1.0
