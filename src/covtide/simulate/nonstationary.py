"""Processes whose covariance changes with the time t in [0, 1] (Chen, Xu and Wu 2013, section 4)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from covtide.simulate.noise import square_root
from covtide.simulate.processes import Process, linear, markov


def modulated(sigma: Callable[[float], ArrayLike], base: Process | None = None) -> Process:
    """Return the process z_i = Σ(t)^½ y_i, whose covariance changes with time.

    See section 4 of [1]_.

    Parameters
    ----------
    sigma : callable
        Maps a time t in [0, 1] to the p × p covariance Σ(t).
    base : Process, optional
        The process y, whose covariance must be the identity. By default it is Gaussian white noise.

    Returns
    -------
    Process
        Its covariance at time t is exactly Σ(t).

    See Also
    --------
    varying_linear, varying_markov : Processes whose dependence changes too.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import modulated
    >>> process = modulated(lambda t: [[1, 0.8 * t], [0.8 * t, 1]])
    >>> process.sample(100, random_state=0).shape, process.covariance(0.5)[0].tolist()
    ((100, 2), [1.0, 0.4])
    """
    identity = np.eye(len(square_root(sigma(0.0))))
    source = base or linear([identity])
    if source.inputs != len(identity) or not np.allclose(source.covariance(0.0), identity):
        raise ValueError(f"base must have the identity of size {len(identity)} as its covariance")

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows = source.respond(shocks, times)
        for i, t in enumerate(times):
            if i == 0 or t != times[i - 1]:
                root = square_root(sigma(t))
            rows[..., i, :] = rows[..., i, :] @ root
        return rows

    inner = source.coefficient
    coefficient = None if inner is None else lambda lag, t: square_root(sigma(t)) @ inner(lag, t)
    return replace(
        source, respond=respond, truth=lambda t: np.asarray(sigma(t)), coefficient=coefficient, stationary=False
    )


def varying_linear(coefficients: Callable[[float], ArrayLike], *, df: float | None = None) -> Process:
    """Return the linear process z_i = Σ_m A_m(t) e_{i−m}, whose coefficients change with time.

    See section 4 of [1]_.

    Parameters
    ----------
    coefficients : callable
        Maps a time t in [0, 1] to the matrices A_m(t), an array of shape (lags, p, inputs).
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        The process, with its exact covariance at each time.

    See Also
    --------
    linear : The stationary case.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import varying_linear
    >>> varying_linear(lambda t: [np.eye(2), t * np.eye(2)]).covariance(0.5).tolist()
    [[1.25, 0.0], [0.0, 1.25]]
    """
    first = linear(coefficients(0.0), df=df)

    def respond(shocks: np.ndarray, times: np.ndarray) -> np.ndarray:
        windows = (shocks[..., i : i + first.burn_in + 1, :] for i in range(len(times)))
        rows = [
            np.tensordot(window, np.asarray(coefficients(t))[::-1], axes=([-2, -1], [0, 2]))
            for window, t in zip(windows, times, strict=True)
        ]
        return np.stack(rows, axis=-2)

    def coefficient(lag: int, t: float) -> np.ndarray:
        return np.asarray(coefficients(t))[min(lag, first.burn_in)] * (lag <= first.burn_in)

    return Process(
        respond, lambda t: linear(coefficients(t)).covariance(), first.inputs, first.burn_in, df, coefficient, False
    )


def varying_markov(
    sigma: Callable[[float], ArrayLike], phi: Callable[[float], float], *, df: float | None = None
) -> Process:
    """Return a Markov process whose covariance Σ(t) and autocorrelation φ(t) both change.

    It is Σ(t)^½ y_i, with y_i = φ(t)·y_{i−1} + √(1 − φ(t)²)·e_i. See section 4 of [1]_.

    Parameters
    ----------
    sigma : callable
        Maps a time t in [0, 1] to the p × p covariance Σ(t).
    phi : callable
        Maps a time t in [0, 1] to the lag-1 autocorrelation, strictly between −1 and 1.
    df : float, optional
        The degrees of freedom of Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    Process
        Its covariance at time t is exactly Σ(t).

    See Also
    --------
    markov : Any other recursion.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import varying_markov
    >>> process = varying_markov(lambda t: (1 + t) * np.eye(2), lambda t: 0.8 * t)
    >>> process.sample(50, random_state=0).shape, process.covariance(1.0)[0].tolist()
    ((50, 2), [2.0, 0.0])
    """
    strongest = max(abs(phi(t)) for t in np.linspace(0, 1, 101))
    if not strongest < 1:
        raise ValueError(f"phi(t) must lie strictly between -1 and 1, but reaches {strongest} in size")
    p = len(square_root(sigma(0.0)))
    base = markov(
        lambda y, e, t: phi(t) * y + np.sqrt(1 - phi(t) ** 2) * e,
        p,
        truth=lambda t: np.eye(p),
        burn_in=int(20 / (1 - strongest)),
        df=df,
    )
    return modulated(
        sigma, replace(base, coefficient=lambda lag, t: phi(t) ** lag * np.sqrt(1 - phi(t) ** 2) * np.eye(p))
    )
