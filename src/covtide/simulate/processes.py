"""Stationary processes, each a fixed function of independent innovations (Chen, Xu and Wu 2013, section 2)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.linalg import solve_discrete_lyapunov

from covtide.simulate.noise import Seed, check_counts, innovations, square, square_root


@dataclass(frozen=True)
class Process:
    """A causal map from independent innovations to rows, with its true covariance.

    Time t runs from 0 to 1 over a sample. The functions under See Also build one. See section 2 of [1]_.

    Parameters
    ----------
    respond : callable
        Maps innovations of shape (..., burn_in + n, inputs) and the n times to rows of shape (..., n, p).
    truth : callable or None
        Maps t to the covariance, where that has a closed form.
    inputs : int
        The number of innovations in a row.
    burn_in : int
        The number of rows of innovations that precede a sample.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.
    coefficient : callable, optional
        For a linear process, maps m and t to the matrix A_m(t) by which an innovation acts m rows later.
    stationary : bool, default=True
        Whether the law is the same at every t.

    See Also
    --------
    var1, linear, polynomial_memory, iterated, arch, folded : Stationary processes.
    modulated, markov, varying_linear, varying_markov : Processes that change.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import var1
    >>> process = var1([[0.5]])
    >>> process.sample(10, random_state=0).shape, process.covariance().round(3).tolist()
    ((10, 1), [[1.333]])
    """

    respond: Callable[[np.ndarray, np.ndarray], np.ndarray]
    truth: Callable[[float], np.ndarray] | None
    inputs: int
    burn_in: int
    df: float | None = None
    coefficient: Callable[[int, float], np.ndarray] | None = None
    stationary: bool = True

    def sample(self, n: int, random_state: Seed = None) -> np.ndarray:
        """Draw a time series, at the times 1/n, 2/n, ..., 1.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int or numpy.random.Generator, optional
            Seeds the random numbers.

        Returns
        -------
        ndarray of shape (n, p)
            The rows.
        """
        check_counts(n=n)
        noise = innovations(self.burn_in + n, self.inputs, df=self.df, random_state=random_state)
        return self.respond(noise, np.arange(1, n + 1) / n)

    def covariance(self, t: float | None = None) -> np.ndarray:
        """Return the exact covariance of a row.

        Parameters
        ----------
        t : float, optional
            The time, from 0 to 1. Only a process that changes needs it.

        Returns
        -------
        ndarray of shape (p, p)
            The covariance.

        Raises
        ------
        ValueError
            If the covariance has no closed form, or the process changes and ``t`` is not given.
        """
        if self.truth is None:
            raise ValueError("this process has no closed-form covariance; estimate it from a long sample")
        if t is None and not self.stationary:
            raise ValueError("this process changes over time; give a time t from 0 to 1")
        return np.array(self.truth(t or 0.0), dtype=float)


def var1(transition: ArrayLike, noise: ArrayLike | None = None, *, df: float | None = None) -> Process:
    """Return the vector autoregression z_i = A z_{i−1} + e_i.

    Parameters
    ----------
    transition : array_like of shape (p, p)
        The matrix A, with spectral radius below 1.
    noise : array_like of shape (p, p), optional
        The covariance of e_i. By default it is the identity.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The stationary process, with its exact covariance.

    See Also
    --------
    series : The same autocorrelation in every variable.
    linear : Any linear process.

    Examples
    --------
    >>> from covtide.simulate import var1
    >>> process = var1([[0.5, 0.2], [0.0, 0.3]])
    >>> process.sample(100, random_state=0).shape, process.covariance()[0].round(3).tolist()
    ((100, 2), [1.413, 0.078])
    """
    matrix = square(transition, "transition")
    radius = np.abs(np.linalg.eigvals(matrix)).max()
    if radius >= 1:
        raise ValueError(f"transition has spectral radius {radius:.3g}; a stationary process needs less than 1")
    root = np.eye(len(matrix)) if noise is None else square_root(noise)
    if root.shape != matrix.shape:
        raise ValueError(f"noise has shape {root.shape} and transition {matrix.shape}; they must agree")
    sigma = solve_discrete_lyapunov(matrix, root @ root)
    sigma = (sigma + sigma.T) / 2
    start = square_root(sigma)

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows = shocks @ root
        rows[..., 0, :] = shocks[..., 0, :] @ start  # exact in covariance, however slowly the past is forgotten
        for i in range(1, rows.shape[-2]):
            rows[..., i, :] += rows[..., i - 1, :] @ matrix.T
        return rows[..., -len(times) :, :]

    def coefficient(lag: int, t: float) -> np.ndarray:
        return np.linalg.matrix_power(matrix, lag) @ root

    return Process(respond, lambda t: sigma, len(matrix), 1 if df is None else 200, df, coefficient)


def linear(coefficients: ArrayLike, *, df: float | None = None) -> Process:
    """Return the linear process z_i = Σ_m A_m e_{i−m}, simulated by FFT.

    See [1]_.

    Parameters
    ----------
    coefficients : array_like of shape (lags, p, inputs)
        The matrices A_0, A_1, and so on.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The stationary process, with its exact covariance.

    See Also
    --------
    covtide.theory.linear_dependence : Its functional dependence measure.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import linear
    >>> linear([np.eye(2), 0.5 * np.eye(2)]).covariance().tolist()
    [[1.25, 0.0], [0.0, 1.25]]
    """
    matrices = np.asarray(coefficients, dtype=float)
    if matrices.ndim != 3 or not matrices.size or not np.isfinite(matrices).all():
        raise ValueError(f"coefficients must be finite, with shape lags × p × inputs; got shape {matrices.shape}")
    lags, p, inputs = matrices.shape

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        length = shocks.shape[-2]
        size = fft.next_fast_len(length, real=True)
        waves = fft.rfft(shocks, size, axis=-2)
        outputs = [np.einsum("...fk,fk->...f", waves, fft.rfft(matrices[:, j], size, axis=0)) for j in range(p)]
        return fft.irfft(np.stack(outputs, axis=-1), size, axis=-2)[..., length - len(times) : length, :]

    def truth(t: float) -> np.ndarray:
        return np.tensordot(matrices, matrices, axes=([0, 2], [0, 2]))

    return Process(respond, truth, inputs, lags - 1, df, lambda m, t: matrices[m] if m < lags else 0 * matrices[0])


def polynomial_memory(sigma: ArrayLike, alpha: float, lags: int = 10_000, *, df: float | None = None) -> Process:
    """Return a linear process whose dependence Θ_m falls as m^(−alpha).

    Its coefficients are A_m ∝ (m + 1)^(−1−alpha)·Σ^½, scaled to give the covariance sigma. See [1]_.

    Parameters
    ----------
    sigma : array_like of shape (p, p)
        The covariance of a row. It may be singular.
    alpha : float
        The exponent of the decay, positive.
    lags : int, default=10000
        The number of coefficients. A sample costs (n + lags)·log(n + lags) a variable, so it may be n.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The stationary process, with its exact covariance.

    See Also
    --------
    covtide.theory.Regime : What such dependence does to the rates.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import polynomial_memory
    >>> polynomial_memory(np.eye(3), alpha=0.125, lags=1000, df=9).sample(1000, random_state=0).shape
    (1000, 3)
    """
    check_counts(lags=lags)
    if not alpha > 0:
        raise ValueError(f"alpha must be positive, got {alpha}; longer memory is outside the theory")
    root = square_root(sigma)
    weights = np.arange(1.0, lags + 1) ** (-1 - alpha)
    weights /= np.linalg.norm(weights)

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        length = shocks.shape[-2]
        size = fft.next_fast_len(length, real=True)  # a circular convolution wraps only into the burn-in
        waves = fft.rfft(shocks, size, axis=-2)
        waves *= fft.rfft(weights, size)[:, None]
        return fft.irfft(waves, size, axis=-2)[..., length - len(times) : length, :] @ root

    def coefficient(lag: int, t: float) -> np.ndarray:
        return (weights[lag] if lag < lags else 0.0) * root

    truth = np.array(sigma, dtype=float)
    return Process(respond, lambda t: truth, len(root), lags - 1, df, coefficient)


def markov(
    step: Callable[[np.ndarray, np.ndarray, float], np.ndarray],
    p: int,
    *,
    truth: Callable[[float], np.ndarray] | None = None,
    burn_in: int = 200,
    df: float | None = None,
) -> Process:
    """Return z_i = step(z_{i−1}, e_i, t), an iterated random function that may change with time.

    See [1]_.

    Parameters
    ----------
    step : callable
        Maps the last row, the innovations and the time t to the next row. It acts on the last axis of its arrays, which
        has length p.
    p : int
        The number of variables.
    truth : callable, optional
        Maps t to the covariance, if that is known.
    burn_in : int, default=200
        The number of rows that are run from 0 and dropped. The process must forget its start within them.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The process. Its burn-in is run at the first time.

    See Also
    --------
    iterated : The stationary case.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import markov
    >>> markov(lambda z, e, t: 0.9 * t * z + e, p=2).sample(50, random_state=0).shape
    (50, 2)
    """
    check_counts(p=p, burn_in=burn_in)

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows, state = np.empty_like(shocks), np.zeros_like(shocks[..., 0, :])
        for i, t in enumerate(np.pad(times, (shocks.shape[-2] - len(times), 0), mode="edge")):
            state = rows[..., i, :] = step(state, shocks[..., i, :], t)
        if not np.isfinite(rows).all():
            raise ValueError("the process diverged; step must contract on average")
        return rows[..., -len(times) :, :]

    return Process(respond, truth, p, burn_in, df, stationary=False)


def iterated(
    step: Callable[[np.ndarray, np.ndarray], np.ndarray], p: int, *, burn_in: int = 200, df: float | None = None
) -> Process:
    """Return the stationary process z_i = step(z_{i−1}, e_i), an iterated random function.

    See [1]_.

    Parameters
    ----------
    step : callable
        Maps the last row and the innovations to the next row. It acts on the last axis of its arrays, which has length
        p, and must contract on average.
    p : int
        The number of variables.
    burn_in : int, default=200
        The number of rows that are run from 0 and dropped. The process must forget its start within them.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The process, without a closed-form covariance.

    See Also
    --------
    arch, folded : Cases with a known covariance.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import iterated
    >>> iterated(lambda z, e: 0.5 * np.tanh(z) + e, p=3).sample(50, random_state=0).shape
    (50, 3)
    """
    return replace(markov(lambda z, e, t: step(z, e), p, burn_in=burn_in, df=df), stationary=True)


def arch(sigma: ArrayLike, strength: float = 0.3, *, df: float | None = None) -> Process:
    """Return a process of uncorrelated rows with volatility clustering.

    It is Σ^½ y_i, where each coordinate is the ARCH(1) process y_i = √(1 − strength + strength·y²_{i−1})·e_i. See [1]_.

    Parameters
    ----------
    sigma : array_like of shape (p, p)
        The covariance of a row. It may be singular.
    strength : float, default=0.3
        The ARCH coefficient, in [0, 1).
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The stationary process, with covariance sigma.

    See Also
    --------
    iterated : Any other recursion.

    References
    ----------
    .. [1] Engle, R. F. (1982). Autoregressive conditional heteroscedasticity with estimates of the variance of United
       Kingdom inflation. Econometrica 50, 987–1007.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import arch
    >>> arch(np.eye(2), strength=0.5).sample(100, random_state=0).shape
    (100, 2)
    """
    if not 0 <= strength < 1:
        raise ValueError(f"strength must lie in [0, 1) for the variance to exist, got {strength}")
    return _with_covariance(sigma, lambda y, e: np.sqrt(1 - strength + strength * y**2) * e, strength, df=df)


def folded(sigma: ArrayLike, phi: float = 0.5) -> Process:
    """Return a nonlinear process with skewed rows.

    It is Σ^½ times the standardised ``y_i = phi·|y_{i−1}| + √(1 − phi²)·e_i``, for Gaussian e.

    Parameters
    ----------
    sigma : array_like of shape (p, p)
        The covariance of a row. It may be singular.
    phi : float, default=0.5
        Strictly between −1 and 1. Its sign is that of the skewness.

    Returns
    -------
    Process
        The stationary process, with covariance sigma.

    See Also
    --------
    iterated : Any other recursion.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import folded
    >>> folded(np.eye(2), phi=0.8).sample(100, random_state=0).shape
    (100, 2)
    """
    if not -1 < phi < 1:
        raise ValueError(f"phi must lie strictly between -1 and 1, got {phi}")
    mean = phi * np.sqrt(2 / np.pi)  # y is skew-normal, and |y| half-normal
    scale = np.sqrt(1 - mean**2)
    return _with_covariance(
        sigma, lambda z, e: (phi * np.abs(mean + scale * z) + np.sqrt(1 - phi**2) * e - mean) / scale, phi
    )


def _with_covariance(
    sigma: ArrayLike, step: Callable[[np.ndarray, np.ndarray], np.ndarray], rate: float, df: float | None = None
) -> Process:
    """Mix independent recursions of unit variance, which forget their start as rate^i, into covariance sigma."""
    root, truth = square_root(sigma), np.array(sigma, dtype=float)
    base = iterated(step, len(root), burn_in=int(20 / (1 - abs(rate))), df=df)
    return replace(base, respond=lambda shocks, times: base.respond(shocks, times) @ root, truth=lambda t: truth)
