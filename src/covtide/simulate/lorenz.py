"""The chaotic ring on which filters are tried."""

import numpy as np
from numpy.typing import ArrayLike


def lorenz96(states: ArrayLike, step: float = 0.05, forcing: float = 8.0) -> np.ndarray:
    """Advance states of shape (..., p) by one Runge–Kutta step of dxⱼ/dt = (xⱼ₊₁ − xⱼ₋₂)xⱼ₋₁ − xⱼ + forcing.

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
