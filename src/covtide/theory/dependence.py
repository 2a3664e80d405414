"""The functional dependence measure: how far a row moves when one past innovation is redrawn (eqs. 4, 5 and 70)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from covtide.simulate import Process, innovations, linear
from covtide.simulate.noise import Seed, check_counts

_BATCH_CELLS = 2_000_000  # innovations that are drawn at a time


@dataclass(frozen=True)
class Dependence:
    """The functional dependence measure of a process.

    It is how far a row moves when the innovation i rows before is redrawn [1]_; see eqs. 4 and 5 of [2]_.

    Attributes
    ----------
    theta : ndarray of shape (lags + 1, p)
        The norm of that move, for lag i and variable j.
    order : float
        The order of the norm.
    tail : ndarray of shape (lags + 1,)
        The tail sums Θ_m.
    alpha : float
        The exponent of their decay, to pass to the rates.

    See Also
    --------
    linear_dependence, coupled_dependence : Return this.

    References
    ----------
    .. [1] Wu, W. B. (2005). Nonlinear system theory: another look at dependence. Proceedings of the National Academy of
       Sciences 102, 14150–14154.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import polynomial_memory
    >>> from covtide.theory import linear_dependence
    >>> round(linear_dependence(polynomial_memory([[1.0]], alpha=0.5)).alpha, 2)
    0.5
    """

    theta: np.ndarray
    order: float

    @property
    def tail(self) -> np.ndarray:
        """Θ_m = max_j Σ_{i≥m} theta[i, j], summed over the lags that were computed."""
        return np.cumsum(self.theta[::-1], axis=0)[::-1].max(axis=1)

    @property
    def alpha(self) -> float:
        """The exponent in Θ_m ~ m^(−alpha); infinite if the decay is geometric or the memory ends.

        It is fitted to theta, as a fit to the truncated `tail` would overstate it.
        """
        largest = self.theta.max(axis=1)
        if largest[-1] <= 1e-12 * largest.max():
            return np.inf
        lags = np.flatnonzero(largest)
        lags = lags[len(lags) // 4 :]
        if len(lags) < 4:
            raise ValueError("too few lags to tell how dependence decays; compute at least 5")
        (slope, _), power_misfit, *_ = np.polyfit(np.log(lags + 1), np.log(largest[lags]), 1, full=True)
        _, geometric_misfit, *_ = np.polyfit(lags, np.log(largest[lags]), 1, full=True)
        return np.inf if geometric_misfit[0] < power_misfit[0] else float(-slope - 1)


def linear_dependence(
    process: Process | ArrayLike, order: float = 2, lags: int = 100, times: Sequence[float] | None = None
) -> Dependence:
    """Return the exact functional dependence measure of a linear process.

    Orders other than 2 need Gaussian innovations. See [1]_ and [2]_.

    Parameters
    ----------
    process : Process or array_like of shape (lags, p, inputs)
        A linear process, or its coefficients.
    order : float, default=2
        The order of the norm: at least 1, and below the degrees of freedom of the innovations.
    lags : int, default=100
        The last lag that is computed.
    times : sequence of float, optional
        A process that changes is frozen at each of these times (by default 11 from 0 to 1), and the largest value is
        kept.

    Returns
    -------
    Dependence
        The measure at lags 0 to ``lags``.

    See Also
    --------
    coupled_dependence : An estimate for any process.

    References
    ----------
    .. [1] Wu, W. B. (2005). Nonlinear system theory: another look at dependence. Proceedings of the National Academy of
       Sciences 102, 14150–14154.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import var1
    >>> from covtide.theory import linear_dependence
    >>> round(float(linear_dependence(var1([[0.5]]), order=8).tail[0]), 4)
    5.0605
    """
    source = process if isinstance(process, Process) else linear(process)
    _check(order, lags, source.df)
    if source.coefficient is None or (source.df is not None and order != 2):
        raise ValueError("only a linear process, Gaussian or at order 2, has an exact measure; use coupled_dependence")
    normal_norm = np.sqrt(2) * np.exp((gammaln((order + 1) / 2) - gammaln(0.5)) / order)
    sizes = [
        [np.linalg.norm(source.coefficient(lag, t), axis=1) for lag in range(lags + 1)]
        for t in _frozen_times(source, times)
    ]
    return Dependence(np.sqrt(2) * normal_norm * np.max(sizes, axis=0), order)


def coupled_dependence(
    simulator: Process | Callable[..., np.ndarray],
    order: float = 2,
    lags: int = 30,
    times: Sequence[float] | None = None,
    *,
    replicates: int = 2000,
    inputs: int = 1,
    burn_in: int = 200,
    df: float | None = None,
    random_state: Seed = 0,
) -> Dependence:
    """Estimate the functional dependence measure, by running a simulator on innovations that differ in one row.

    See [1]_ and [2]_.

    Parameters
    ----------
    simulator : Process or callable
        A function maps innovations of shape (length, inputs) to rows of shape (length, p). If ``times`` is given, it
        also takes the frozen time t.
    order : float, default=2
        The order of the norm: at least 1, and below the degrees of freedom of the innovations.
    lags : int, default=30
        The last lag that is computed.
    times : sequence of float, optional
        A process that changes is frozen at each of these times (by default 11 from 0 to 1), and the largest value is
        kept.
    replicates : int, default=2000
        The number of pairs of runs. A high order needs many.
    inputs : int, default=1
        The number of innovations in a row, for a function. A ``Process`` has its own.
    burn_in : int, default=200
        The number of rows before the one that is redrawn, for a function.
    df : float, optional
        The Student-t degrees of freedom of the innovations, for a function. By default they are Gaussian.
    random_state : int, Generator or None, default=0
        Seeds the innovations.

    Returns
    -------
    Dependence
        The measure at lags 0 to ``lags``.

    See Also
    --------
    linear_dependence : The exact measure of a linear process.

    References
    ----------
    .. [1] Wu, W. B. (2005). Nonlinear system theory: another look at dependence. Proceedings of the National Academy of
       Sciences 102, 14150–14154.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import coupled_dependence
    >>> def moving_average(e):
    ...     return e + 0.5 * np.roll(e, 1, axis=0)
    >>> coupled_dependence(moving_average, lags=2).theta.ravel().round(1).tolist()
    [1.4, 0.7, 0.0]
    """
    if isinstance(simulator, Process):
        process = simulator
    else:
        process = _as_process(simulator, inputs, burn_in, df, stationary=times is None)
    _check(order, lags, process.df)
    check_counts(replicates=replicates)
    rng = np.random.default_rng(random_state)
    length = process.burn_in + lags + 1
    batch = max(1, _BATCH_CELLS // (length * process.inputs))
    time_grids = [np.full(lags + 1, t) for t in _frozen_times(process, times)]
    totals = []
    for done in range(0, replicates, batch):
        runs = min(batch, replicates - done)
        noise = innovations(runs * (length + 1), process.inputs, df=process.df, random_state=rng)
        noise = noise.reshape(runs, length + 1, process.inputs)
        original, coupled = noise[:, 1:], noise[:, 1:].copy()
        coupled[:, process.burn_in] = noise[:, 0]
        moves = (process.respond(original, grid) - process.respond(coupled, grid) for grid in time_grids)
        totals.append([np.sum(np.abs(move) ** order, axis=0) for move in moves])
    return Dependence((np.sum(totals, axis=0).max(axis=0) / replicates) ** (1 / order), order)


def _as_process(
    function: Callable[..., np.ndarray], inputs: int, burn_in: int, df: float | None, stationary: bool
) -> Process:
    def respond(noise: np.ndarray, times: np.ndarray) -> np.ndarray:
        frozen = () if stationary else (times[0],)
        rows = np.array([function(run.copy(), *frozen) for run in noise])  # a copy, as the function may work in place
        if rows.shape[:2] != noise.shape[:2]:
            raise ValueError(f"the simulator must return one row for each of its {noise.shape[1]} rows of innovations")
        return rows.reshape(*noise.shape[:2], -1)[:, burn_in:]

    return Process(respond, None, inputs, burn_in, df, stationary=stationary)


def _frozen_times(process: Process, times: Sequence[float] | None) -> Sequence[float]:
    if times is not None:
        return times
    return [0.0] if process.stationary else np.linspace(0, 1, 11).tolist()


def _check(order: float, lags: int, df: float | None) -> None:
    check_counts(lags=lags)
    if not 1 <= order < (df or np.inf):
        raise ValueError(f"order must be at least 1, and below df={df or np.inf} for the moment to exist; got {order}")
