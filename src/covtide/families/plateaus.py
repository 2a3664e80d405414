"""Leaving out the stretch of a path on which a search would stop, although a large gain lies beyond it."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from covtide.compute.arrays import Array

T = TypeVar("T")
_PROGRESS = 0.05  # of the gain that remains


def without_plateaus(values: Sequence[T], predicted: Array, chance: float) -> list[T]:
    """Return a grid without the values before its `predicted` best that bring it no nearer.

    The first value of a plateau stays, in case the prediction is wrong. A gain of `chance` or less is not pursued.
    """
    best = int(np.argmin(predicted))
    kept, reached = [0], 0
    for k in range(1, len(values)):
        remaining = predicted[reached] - predicted[best]
        if predicted[reached] - predicted[k] > _PROGRESS * remaining:
            reached = k
        if k >= best or remaining <= chance or k <= reached + 1:
            kept.append(k)
    return [values[k] for k in kept]
