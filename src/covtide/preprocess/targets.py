"""What the rows measure well, and an estimate must therefore keep: the variances and the strong modes."""

from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.base import Moments, lazy
from covtide.preprocess.components import (
    DOMINANT_EIGENVALUE,
    DOMINANT_SHARE,
    MOST_BIAS,
    Components,
    components,
    error_along,
    times_correlations,
    variance_along,
)

_LEAST_SHORTFALL = 0.2  # of a mode; the theory of its bias is no more exact than this
# The error accepted in a dominant mode and in the median variance, even where chance could explain more (empirical).
MODE_TOLERANCE, _LEVEL_TOLERANCE = 0.14, 0.03
_MOST_APART = 0.25  # in logs, however noisy a sample variance is: an eighth of a standard deviation
_POWER_STEPS = 20  # a mode twice the next is then found to 1e-6
_CONSTRAINED = 1e-4  # less variance is a constraint, as on shares that sum to one, which no definite matrix can follow
NEGLIGIBLE_MODE_ERROR = 0.05  # no smaller error in a mode is worth a sparse estimate's zeros
_ERRORS, _ERRORS_OF_MANY = 3.0, 4.0  # standard errors beyond chance: for one difference, and for one of each variable


@dataclass(frozen=True, eq=False)
class Bias:
    """How `prepared` moments differ from the `raw` ones of the same rows, which have no bias but more noise.

    `error` is the standard error of the log ratio of two variances. The raw ones are too large by the factor
    `inflation`, where a row is larger than any one row should count.
    """

    raw: Moments
    prepared: Moments
    error: float
    inflation: float = 1.0

    @lazy
    def variance_factors(self) -> Array:
        """What takes prepared variances to raw ones, as far as they differ by more than chance."""
        logs = np.log(self.raw.variances / self.prepared.variances / self.inflation)
        own = logs - np.median(logs)
        sizes = np.maximum(np.abs(own), 1e-12)
        own *= np.maximum(1 - (_ERRORS_OF_MANY * self.error / sizes) ** 4, 1 - _MOST_APART / sizes).clip(0)
        level, slack = np.median(logs - own), min(_LEVEL_TOLERANCE, self.error)
        return np.exp(own + level - np.clip(level, -slack, slack))


@dataclass(frozen=True, eq=False)
class Directions:
    """Unit `vectors` on the scale of correlations. A variance below `low` is to be raised to `raised`, and one above
    `high` lowered to `lowered`.
    """

    vectors: Array
    low: Array
    high: Array
    raised: Array
    lowered: Array

    def __getitem__(self, chosen: Array) -> "Directions":
        return Directions(*(part[..., chosen] for part in vars(self).values()))

    def violated(self, present: Array) -> tuple[Array, Array]:
        """Return the vectors along which the `present` variances are out of bounds, and what they should be."""
        short, excess = present < self.low, present > self.high
        return self.vectors[:, short | excess], np.where(short, self.raised, self.lowered)[short | excess]


@dataclass(frozen=True, eq=False)
class Targets:
    """For an estimate from `moments`, whose rows were prepared with some `bias` or not at all.

    With `common_units`, as on a grid, the first mode and the mean in those units are kept too.
    """

    moments: Moments
    bias: Bias | None = None
    common_units: bool = False

    def dominant(self, first: bool = False) -> list[Directions]:
        """Return the single directions to hold near the sample's; with `first`, that mode even if not dominant."""
        return [*self._in_common_units, self.average, self.first if first else self.leading]

    @lazy
    def _in_common_units(self) -> list[Directions]:
        if not self.common_units:
            return []
        raw = self.bias.raw if self.bias else self.moments
        scale = raw.scale[:, None] / np.linalg.norm(raw.scale)
        mode = np.random.default_rng(0).standard_normal(scale.shape)
        for _ in range(_POWER_STEPS):
            mode = scale * times_correlations(raw, scale * mode)
            mode /= (share := np.linalg.norm(mode))
        least = max(DOMINANT_SHARE, DOMINANT_EIGENVALUE * max(1 / raw.n_rows, scale.max() ** 2))  # less may be chance
        vectors = [scale * mode] if share > least else []
        return [self._near_sample(vector / np.linalg.norm(vector)) for vector in (*vectors, scale)]

    @lazy
    def _components(self) -> Components:
        return components(self.moments)

    def _unprepared(self, vector: Array) -> Array:
        value, bias = variance_along(self.moments, vector), self.bias
        return value * variance_along(bias.raw, vector) / variance_along(bias.prepared, vector) if bias else value

    @lazy
    def modes(self) -> Directions:
        """The leading components. An estimate falls short if it has less along one than the truth should have."""
        found = self._components
        aim = found.values / (1 + found.bias)
        low = aim / (1 + found.bias) / (1 + np.maximum(found.error, _LEAST_SHORTFALL))
        modes = Directions(found.vectors, low, np.full(len(aim), np.inf), aim, aim)
        return modes[np.logical_and.accumulate((found.bias < MOST_BIAS) & (found.values > 1))]

    @property
    def leading(self) -> Directions:
        """The first component, if it is dominant."""
        return self.first[np.full(len(self.first.low), self._components.is_dominant())]

    @lazy
    def first(self) -> Directions:
        """The first component, if it is more mode than noise."""
        found = self._components
        vector, bias = found.vectors[:, :1], found.bias[:1]
        if self.bias is not None and len(self.modes.low):  # the raw rows may mix the leading components otherwise
            vectors = self.modes.vectors
            vector = vectors @ np.linalg.eigh(vectors.T @ times_correlations(self.bias.raw, vectors))[1][:, -1:]
        value = self._unprepared(vector)
        error = self.bias.error if self.bias else 0.0
        slack = max(NEGLIGIBLE_MODE_ERROR, _ERRORS * error)
        low = value * np.maximum(1 - MODE_TOLERANCE, 1 / (1 + bias) ** 2 / (1 + slack))
        raised = value * np.maximum(1 - MODE_TOLERANCE / 2, 1 / (1 + bias) / (1 + error))
        lowered = value * (1 + min(error, MODE_TOLERANCE / 2))
        return Directions(vector, low, value * (1 + MODE_TOLERANCE), raised, lowered)[bias < MOST_BIAS]

    @lazy
    def average(self) -> Directions:
        """The mean of all series. No data chose this direction, so its sample variance has no bias."""
        return self._near_sample(np.full((self.moments.size, 1), self.moments.size**-0.5))

    def _near_sample(self, vector: Array) -> Directions:
        value = self._unprepared(vector)
        error = error_along(self.bias.raw if self.bias else self.moments, vector)
        slack = max(NEGLIGIBLE_MODE_ERROR, _ERRORS * error)
        if abs(np.log(value[0])) > max(np.log(DOMINANT_EIGENVALUE), slack):
            slack = min(slack, MODE_TOLERANCE)
        step = min(slack / 2, self.bias.error if self.bias else 0.0)
        return Directions(vector, *np.outer([1 - slack, 1 + slack, 1 - step, 1 + step], value))[value > _CONSTRAINED]
