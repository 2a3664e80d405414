"""What a family tells the search about its path of settings. Nothing here estimates a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.base import Moments

_PROGRESS = 0.05  # of the remaining gain; a step that makes less is on a plateau (empirical)
MIN_NATS = 4.0  # over all the data; twice the search's own margin, since one step in width adds p parameters at once


@dataclass(frozen=True)
class Policy:
    """How cross-validation scores a family's path, and when it stops early."""

    loss: str = "likelihood"  # the default loss
    patience: int = 2  # steps without a gain, after which the path stops
    smooth: bool = True  # gains shrink geometrically along the path, so its best loss can be extrapolated
    slow_solver: bool = False  # even on a few hundred variables, a fit past the optimum costs more than all before it
    from_empty_graph: bool = False  # the path starts with no edges, and any pair may gain by chance
    samples_variables: bool = (
        False  # a fit costs O(p³) and ignores where variables lie, so a sample of them can tune it
    )
    uses_places: bool = False  # the order or coordinates of the variables, so that no sample of them can stand for all


class PathScorer(ABC):
    """A family that can score a whole path in one pass, without making each estimate."""

    fills_gaps = False  # it scores held-out rows as if they were complete, so its choice must be scored again

    @abstractmethod
    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        """Return the recipes that `path_losses` can score under the named loss. With none, `path` is used."""

    @abstractmethod
    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        """Return the held-out loss of each recipe on one fold."""

    def select(self, path: Sequence[Self], losses: Array, by_fold: Array, moments: Moments) -> tuple[Self, float]:
        """Return the chosen recipe and its loss. `losses` is the mean of the rows of `by_fold`."""
        return path[int(losses.argmin())], losses.min()


def nearest_step(values: Sequence[Any], likely: float) -> int | None:
    """Return the position of the value nearest to `likely`. A path of one step needs no such hint."""
    return int(np.abs(np.subtract(values, likely)).argmin()) if len(values) > 1 else None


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
