"""Banding and tapering: each covariance is multiplied by a weight that falls with distance."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.families.base import Estimate, Family, Restores
from covtide.families.levels import eigenvalue_floor
from covtide.families.policy import MIN_NATS, PathScorer, Policy, without_plateaus
from covtide.families.tapering.curves import band_l1_curve, frobenius_curve, predicted_curve
from covtide.families.tapering.geometry import ENTRY_BYTES, Geometry, Weights
from covtide.families.tapering.kernels import KERNELS, TaperKernel
from covtide.families.tapering.products import tapered
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import is_definite
from covtide.matrices.repair import clip_correlations, has_many_entries, repaired
from covtide.moments.base import Moments
from covtide.moments.filling import filled

_STEP = 1.25  # ratio of successive widths; a finer one costs more fits (empirical)
_AMPLE = 4  # rows for each variable, beyond which the widths go on further
_COINCIDENT = 1 - 1e-4  # two variables with such a weight nearly coincide, and the taper may be singular
_NUGGET = 1e-6  # what all covariances then lose, to keep the estimate invertible
_CHOSEN_NUGGETS = 1 / 2, 1 / 8, 1 / 32, 1 / 128, 0  # in standard errors of a correlation
_NEARLY_SINGULAR = 1 / 8  # an eigenvalue of the correlations, in the same unit
_PAIRWISE_SHARES = (1.0, 0.5, 0.2, 0.0)  # tried in turn, at one factorisation each
_REPAIR_BYTES = 100  # for each entry
_VARIABLE_BYTES = 120.0
_MOST_CHOSEN, _LEAST_CAP = 2**27, 128  # an automatic width keeps at most 1.6 GB of entries, or so many a variable


@dataclass(frozen=True, eq=False, kw_only=True)
class Taper(Family, PathScorer):
    """S ∘ R, where R falls with distance (Bickel and Levina 2008). `value` is the width. O(n) for each pair kept.

    `every_band` is their rule for a band: try every width, and score it before any repair.
    """

    geometry: Geometry
    kernel: str = "gaspari-cohn"
    repair: str | None = "auto"
    every_band: bool = False
    wider_than: float = -1.0  # narrower widths have been scored already
    nugget: float = 0.0  # the share that every covariance loses, while the variances stay

    name = "taper"
    restores = Restores.VARIANCES
    setting = "width"
    takes_indefinite = True

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        # A narrow band needs the deepest repair, so its loss can rise for a while before it falls again.
        return Policy(loss="frobenius", patience=8 if self.kernel == "band" else 3, uses_places=True)

    @property
    def _kernel(self) -> TaperKernel:
        return KERNELS[self.kernel]

    def grid(self, moments: Moments) -> list[float]:
        return [width for width in self._affordable(self._widths(moments)) if width > self.wider_than]

    def path(self, moments: Moments) -> list[Self]:
        path = super().path(moments)
        if len(path) < 2 or self.wider_than >= 0:
            return path
        widths = np.array([recipe.value for recipe in path])
        predicted = predicted_curve(self.geometry, self._kernel, widths, moments.standardized)
        return without_plateaus(path, predicted, _min_gain(moments))

    def _widths(self, moments: Moments) -> list[float]:
        """Return widths from one that keeps only the variances to one that keeps nearly all of S."""
        spacing, farthest = self.geometry.extent
        narrowest, widest = self._kernel.grid_range
        if self.kernel != "band":  # what the widest takes from S must shrink faster than its sampling error
            widest *= max(1, moments.n_effective / (_AMPLE * moments.size))
        if self.every_band:
            spans = np.arange(1, min(np.ceil(farthest / spacing), 2 * cutoffs.MOST_CUBIC_PER_FOLD) + 1)
        else:
            spans = _geometric_steps(narrowest, farthest / spacing, widest * farthest / spacing)
            spans = np.unique(np.ceil(spans - 1e-6)) if self.kernel == "band" else spans
        return [min(0.0, spacing - self._kernel.offset), *(spacing * spans - self._kernel.offset).tolist()]

    def _affordable(self, widths: list[float]) -> list[float]:
        """Drop the widths that keep too many entries for an automatic choice."""
        reach = self.geometry.radius_holding(int(max(_MOST_CHOSEN / self.geometry.size, _LEAST_CAP)))
        return [widths[0], *(width for width in widths[1:] if self._kernel.reach(width) < reach)]

    def formula(self, moments: Moments) -> float:
        # Bickel and Levina's rate for correlations that fall as 1/d², scaled to where each kernel has lost half.
        band = np.ceil((moments.n_effective / np.log(moments.size + 1)) ** 0.25)
        width = self._kernel.width_per_band * band * self.geometry.extent[0] - self._kernel.offset
        return self._affordable([0.0, float(width)])[-1]

    def estimate(self, moments: Moments, start: Estimate | None = None) -> Estimate:
        # A taper commutes with a change of units, so only a floor on the eigenvalues needs correlations.
        return super().estimate(moments, start) if self.repair == "floor" else self._estimate(moments, start)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        return Estimate(Explicit(_with_nugget(self._values(moments), self.nugget)))

    def _values(self, moments: Moments) -> Any:
        weights, p = self.geometry.taper(self._kernel, self.value), moments.size
        is_pairwise = self.repair == "auto" and moments.indefinite
        is_broad = p <= cutoffs.MOST_DENSE and has_many_entries(p, weights.matrix.nnz - p)
        mixes = is_pairwise and is_broad and moments.weights is not None and not self._is_repaired
        if mixes and (mixed := _towards_filled(weights, moments)) is not None:
            return mixed
        repairs, is_small = self._is_repaired or is_pairwise, p <= cutoffs.MOST_CUBIC_PER_FOLD
        coincident = self.repair and not repairs and np.count_nonzero(weights.matrix.data > _COINCIDENT) > p
        values = tapered(weights, moments)
        if repairs:
            unit = float(moments.variances.mean()) if self.repair == "floor" else 1.0
            floor = unit * eigenvalue_floor(moments)
            if is_pairwise:
                values = clip_correlations(values, moments.n_rows)
            values = repaired(values, self.repair, floor, n_rows=moments.n_effective)
        elif coincident and not (is_small and is_definite(values.toarray(), _NUGGET * values.diagonal())):
            values = _with_nugget(values, _NUGGET)
        return values

    def conditioned(self, moments: Moments) -> list[Self]:
        # A wide, smooth taper hardly lifts the zero eigenvalues of S, where the rows are few for its neighbours.
        if self.repair != "auto" or moments.size > cutoffs.MOST_CUBIC_PER_FOLD:
            return []
        neighbours = self.geometry.taper(self._kernel, self.value).matrix.nnz / moments.size
        if moments.n_effective > _AMPLE * neighbours:
            return []
        values, error = self.estimate(moments).matrix.dense(), eigenvalue_floor(moments)
        if is_definite(values, _NEARLY_SINGULAR * error * values.diagonal()):
            return []
        return [replace(self, nugget=share * error) for share in _CHOSEN_NUGGETS]

    @property
    def _is_repaired(self) -> bool:
        """A definite taper of definite moments is definite (Schur), and needs no repair."""
        definite = self.geometry.is_definite(self._kernel, self.value)
        return self.repair == "floor" or (self.repair == "auto" and not definite)

    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        if loss != "frobenius" and (loss, self.kernel) != ("l1", "band"):
            return []
        path = super().path(moments)
        if self.every_band or moments.size > cutoffs.MOST_CUBIC_PER_FOLD:
            return path
        # A width that needs a repair on complete rows is scored after it, one at a time, in the next stage.
        return list(takewhile(lambda recipe: not recipe._is_repaired, path))

    def select(self, path: Sequence[Self], losses: Array, by_fold: Array, moments: Moments) -> tuple[Self, float]:
        min_gain = _min_gain(moments) if self.standardize and not self.every_band else 0
        best = int(losses.argmin()) if losses[0] - losses.min() > min_gain else 0
        return path[best], losses[best]

    def next_stages(self, moments: Moments) -> list[Family]:
        wider = replace(self, value=None, wider_than=self.value)
        if self.value < self._widths(moments)[-1] and not wider.grid(moments):
            warnings.warn(
                f"The held-out loss still falls at width {self.value:.3g}, the widest that {self.geometry.size:,} "
                "variables allow automatically. Give a width, or taper the residual of a FactorCovariance.",
                stacklevel=2,
            )
        is_last = self.geometry.size > cutoffs.MOST_CUBIC_PER_FOLD or self._is_repaired
        following = [] if is_last else wider.path(moments)
        return [wider] if following and following[0]._is_repaired else []

    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        widths = np.array([recipe.value for recipe in path])
        if loss == "l1":
            return band_l1_curve(self.geometry.patches, self._kernel.stretch * widths, train, test, scale)
        return frobenius_curve(self.geometry, self._kernel, widths, train, test, scale)

    def settings(self) -> dict[str, Any]:
        whole = self.kernel in ("band", "triangular") and self.is_fixed and float(self.value).is_integer()
        settings = {"width": int(self.value) if whole else self.value, "kernel": self.kernel}
        return settings | ({"nugget": self.nugget} if self.nugget else {})

    def bytes_needed(self, n_rows: int, size: int) -> float:
        if not self.is_fixed:
            return _VARIABLE_BYTES * size
        neighbours = self.geometry.least_entries(self._kernel.reach(self.value)) / self.geometry.size
        return size * (_VARIABLE_BYTES + self._entry_bytes(self.value) * min(neighbours, size))

    def advice(self) -> str:
        p = self.geometry.size
        count = int((budget() / p - _VARIABLE_BYTES) / self._entry_bytes(self.value or 0))
        if count < 2:
            return "Taper a part of the variables at a time."
        width = 0.9 * self.geometry.radius_holding(count) / self._kernel.stretch - self._kernel.offset
        return f"A width of {float(f'{width:.2g}'):g} fits."

    def _entry_bytes(self, width: float) -> int:
        return _REPAIR_BYTES if self.repair and not self.geometry.is_definite(self._kernel, width) else ENTRY_BYTES


def _with_nugget(values: Any, share: float) -> Any:
    """Take a share from every covariance of a sparse matrix, in place."""
    if share:
        variances = values.diagonal()
        values.data *= 1 - share
        values.setdiag(variances)
    return values


def _towards_filled(weights: Weights, moments: Moments) -> sparse.csr_array | None:
    """Taper a mix of pairwise moments and those of filled rows, such that half of the latter still lies beneath it.

    The filled rows keep the modes, but have less of the correlations between near neighbours. Return None if their own
    taper is singular too, as with copies at one place.
    """
    require(48 * moments.size**2, f"Repairing {moments.size:,} variables", "Narrow the taper, or pass repair=None.")
    rows, taper = filled(moments), weights.matrix.toarray()
    units = moments.scale / rows.scale
    definite = taper * np.outer(units, units) * rows.dense
    excess = taper * moments.dense - definite
    for share in _PAIRWISE_SHARES:
        if is_definite(excess * (2 * share) + definite, _NUGGET * moments.variances):
            return sparse.csr_array(excess * share + definite)
    return None


def _min_gain(moments: Moments) -> float:
    """Return the gain in Frobenius loss that is worth `MIN_NATS`. A nat is four units of squared error."""
    return 4 * MIN_NATS / (moments.size * moments.n_effective)


def _geometric_steps(low: float, diameter: float, high: float) -> Array:
    """Return a geometric sequence from `low` to at least `high`, whose steps lengthen after `diameter`."""
    values = [low]
    while values[-1] < high:
        values.append(min(high, values[-1] * (_STEP if values[-1] < 3 * diameter else 2)))
    return np.array(values, dtype=float)
