"""Skipping the plateaus of a path, where early stopping would miss a large gain further on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covtide.compute.arrays import Array

_PROGRESS = 0.05  # of the remaining gain; a step that makes less is on a plateau (empirical)
MIN_NATS = 4.0  # over all the data; twice the search's own margin, since one step in width adds p parameters at once


def without_plateaus(values: Sequence[Any], predicted: Array, min_gain: float) -> list[Any]:
    """Return a grid without the values before its `predicted` best that bring it no nearer.

    The first value of a plateau stays, in case the prediction is wrong. A gain of `min_gain` or less is not pursued.
    """
    best = int(np.argmin(predicted))
    kept, reached = [0], 0
    for k in range(1, len(values)):
        remaining = predicted[reached] - predicted[best]
        if predicted[reached] - predicted[k] > _PROGRESS * remaining:
            reached = k
        if k >= best or remaining <= min_gain or k <= reached + 1:
            kept.append(k)
    return [values[k] for k in kept]
