"""The chaotic ring on which filters are tried."""

import numpy as np
from numpy.typing import ArrayLike


def lorenz96(states: ArrayLike, step: float = 0.05, forcing: float = 8.0) -> np.ndarray:
    """Advance states of the Lorenz-96 model by one fourth-order Runge–Kutta step.

    The model is dxⱼ/dt = (xⱼ₊₁ − xⱼ₋₂)xⱼ₋₁ − xⱼ + forcing, with the variables on a ring. See [1]_.

    Parameters
    ----------
    states : array_like of shape (..., p)
        One state, or several, such as the members of an ensemble.
    step : float, default=0.05
        The time step.
    forcing : float, default=8.0
        The constant forcing. The default is chaotic for 40 variables.

    Returns
    -------
    ndarray of shape (..., p)
        The states one step later.

    See Also
    --------
    covtide.EnsembleKalmanFilter : Assimilates observations of such a model.

    References
    ----------
    .. [1] Lorenz, E. N. (1996). Predictability: a problem partly solved. Proceedings of the ECMWF Seminar on
       Predictability 1, 1–18.

    Examples
    --------
    >>> from covtide.simulate import lorenz96
    >>> lorenz96([8.0] * 5)
    array([8., 8., 8., 8., 8.])
    """

    def tendency(x: np.ndarray) -> np.ndarray:
        ring = np.concatenate([x[..., -2:], x, x[..., :1]], axis=-1)
        return (ring[..., 3:] - ring[..., :-3]) * ring[..., 1:-2] - x + forcing

    x = np.asarray(states, dtype=float)
    first = tendency(x)
    second = tendency(x + step / 2 * first)
    third = tendency(x + step / 2 * second)
    return x + step / 6 * (first + 2 * second + 2 * third + tendency(x + step * third))
