"""Setting the small entries of S to zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.policy import PathScorer, Policy
from covtide.families.threshold_checks import SAMPLED, Reference, pilot, unthresholded, with_near_copies
from covtide.families.threshold_rules import frobenius_curve, shrunk
from covtide.matrices.explicit import Explicit
from covtide.matrices.repair import clip_correlations, has_many_entries, is_decomposed, repaired
from covtide.moments.base import Moments
from covtide.moments.noise import LEAST_NOISE, has_unequal_noise
from covtide.moments.pairs import WHOLE_BYTES, Pairs, is_dense, kept_share, sampled_sizes, upper_pairs

# Hard thresholds of middling size leave nearly singular matrices. Under a low floor a walk would turn back at them.
_WALKING_FLOOR = 0.3
_FLOORS = {"walked": (0.55, 0.16, 0.07, 0.02, 0.004), "rechecked": (0.2, 0.4)}  # to try after each stage
# A matrix looks sparse if under this share of its entries reach this many standard errors.
_SPARSE_SHARE, _CLEAR_OF_NOISE = 0.25, 2.7
_MOST_KEPT = 0.5  # of the entries of a large matrix; a threshold that keeps more is not worth its repair
_CAUTION = 1.3  # standard errors over folds; more would cost too much where many entries are weak but real


@dataclass(frozen=True, eq=False, kw_only=True)
class Threshold(Family, PathScorer):
    """Apply a `rule` to each entry of S off the diagonal, then `repair` the result. `value` is the threshold.

    Under the Frobenius loss, one pass scores a fine grid before repair ("surveyed"), and repaired estimates are then
    scored from the best threshold down ("rechecked"). Under any other loss, repaired estimates are scored along a
    coarser grid ("walked"). Last comes the floor of the repair: thresholding scatters the small eigenvalues, and only
    held-out rows can say where they belong.

    A threshold tuned under the Frobenius loss gives way to none, on a fold as on all rows, wherever it and the repair
    would remove what is certain.
    """

    rule: str = "hard"
    adaptive: bool | str = False  # True, False or "auto"
    threshold_diagonal: bool = False
    repair: str | None = "auto"
    floor: float | None = None  # of the automatic repair; None leaves it to the number of rows
    roughly: bool = False  # the repair need not be certified
    stage: str = "given"
    floors: tuple[float, ...] = ()  # to be tried, at the last stage
    cautious: bool = False  # any gain from a lower threshold has been put down to chance

    name = "threshold"
    restores = Restores.VARIANCES
    setting = "threshold"
    rate = 0.5
    takes_indefinite = True

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        # The loss of a hard threshold is jagged. Later stages start near the optimum.
        patience = 4 if self.rule == "hard" else 2
        return Policy(loss="frobenius", patience=patience if self.stage == "given" else 1)

    @property
    def is_pilot(self) -> bool:
        return self.stage == "surveyed" and self.repair is not None

    def rough(self) -> Self:
        return replace(self, roughly=True)

    def _subject(self, moments: Moments) -> Moments:
        """Return the moments in the units of the threshold: an adaptive one always applies to correlations."""
        return moments.standardized if self.adaptive is True and not self.standardize else moments

    def _grid(self, moments: Moments, step: float) -> list[float]:
        moments = self._subject(moments)
        variances = moments.variances
        if is_dense(moments):
            off_diagonal = moments.dense.ravel()[1:].reshape(-1, moments.size + 1)[:, :-1]
            top = max(off_diagonal.max(initial=0), -off_diagonal.min(initial=0))
        else:  # a sample lacks the largest entries that chance makes
            chance = np.median(variances) * min(1, np.sqrt(4 * np.log(moments.size) / moments.n_effective))
            top = max(sampled_sizes(moments).max(), chance)
        noise = np.quantile(variances, 0.1) / np.sqrt(moments.n_effective)
        top = 1.01 * max(top, noise) / (LEAST_NOISE if self.adaptive is True else 1)
        count = int(np.clip(np.log(noise / top) / np.log(step), 1, 200))
        return [*np.geomspace(top, noise, count + 1).tolist(), *(noise * np.array([0.75, 0.5, 0.25, 0])).tolist()]

    def grid(self, moments: Moments) -> list[float]:
        return self._grid(moments, 0.8)

    def formula(self, moments: Moments) -> float:
        level = np.median(self._subject(moments).variances)
        return float(2 * level * np.sqrt(np.log(moments.size + 1) / moments.n_effective))

    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        if loss != "frobenius" or self.stage != "given" or self.is_fixed or self.threshold_diagonal:
            return []
        kinds = [self.adaptive is True]
        if self.adaptive == "auto" and (not self.standardize or has_unequal_noise(moments.standardized)):
            kinds.append(True)
        variants = [replace(self, adaptive=kind, stage="surveyed") for kind in kinds]
        return [replace(each, value=value) for each in variants for value in each._grid(self.view(moments), 0.97)]

    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        by_fold = []
        for adaptive in dict.fromkeys(bool(recipe.adaptive) for recipe in path):
            thresholds = [recipe.value for recipe in path if recipe.adaptive == adaptive]
            standardized = self.standardize or adaptive
            subject, units = (train.standardized, train.scale) if standardized else (train, np.ones(train.size))
            by_fold.append(frobenius_curve(subject, units, test, scale, thresholds, self.rule, adaptive))
        return np.concatenate(by_fold)

    def select(self, path: Sequence[Self], losses: Array, by_fold: Array, moments: Moments) -> tuple[Self, float]:
        """In a matrix that looks sparse, leave the best threshold above the noise only for a gain beyond chance.

        A few persistent components make the noise low-rank. The folds then sometimes agree on it, and the least loss
        keeps all of it. So each loss is raised by the standard error, over folds, of its gain on that threshold.
        """
        best = int(np.argmin(losses))
        winner = path[best]
        subject = winner._subject(self.view(moments))
        if self.rule != "hard" or len(by_fold) < 3 or not is_dense(subject):
            return winner, losses[best]
        level = _CLEAR_OF_NOISE * np.median(subject.variances) / np.sqrt(subject.n_effective)
        clear = np.count_nonzero(subject.dense > level) + np.count_nonzero(subject.dense < -level) - subject.size
        if clear >= _SPARSE_SHARE * subject.size * (subject.size - 1):
            return winner, losses[best]
        if winner.adaptive:  # each entry's own noise allows for the memory
            level = _CLEAR_OF_NOISE / np.sqrt(subject.n_rows)
        values = np.array([recipe.value if recipe.adaptive == winner.adaptive else -1 for recipe in path])
        reference = np.argmin(np.where(values >= min(level, values.max()), losses, np.inf))
        errors = np.std(by_fold - by_fold[:, [reference]], axis=0, ddof=1) / np.sqrt(len(by_fold))
        safe = int(np.argmin(np.where(values >= 0, losses + _CAUTION * errors, np.inf)))
        return replace(path[safe], cautious=True), losses[safe]

    def path(self, moments: Moments) -> list[Self]:
        if self.floors:
            stage = "floored" if self.stage == "walked" else "refloored"
            return [replace(self, floor=floor, floors=(), stage=stage) for floor in self.floors]
        if self.stage == "rechecked":
            shares = (1, 0.9, 0.75, 0.55, 0.35, 0.15, 0) if self.value and not self.cautious else (1,)
            return [replace(self, value=self.value * share) for share in shares]
        if self.is_fixed:
            return [self]
        floor = _WALKING_FLOOR if self.repair == "auto" else None
        walker = replace(self, adaptive=self.adaptive is True, floor=floor, stage="walked")
        return [replace(walker, value=value) for value in walker.grid(self.view(moments))]

    def next_stages(self, moments: Moments) -> list[Family]:
        # A large matrix has been rechecked only if its repair is cheap.
        cheap = moments.size <= cutoffs.MOST_CUBIC_PER_TRIAL or self.stage == "rechecked"
        if self.stage in _FLOORS and self.repair == "auto" and cheap:
            return [replace(self, floors=_FLOORS[self.stage])]
        if self.is_pilot and self._can_recheck(self.view(moments)):
            return [replace(self, stage="rechecked")]
        return []

    def _can_recheck(self, moments: Moments) -> bool:
        if moments.size <= cutoffs.MOST_CUBIC_PER_TRIAL:
            return is_dense(moments) or not (self._is_checked and self._is_hopeless(moments))
        if not is_dense(moments) or self.repair == "floor":
            return False
        return not is_decomposed(moments.size, 2 * len(self._pairs(moments).values))

    def _pairs(self, moments: Moments) -> Pairs:
        """Return the entries that the rule leaves, as it leaves them."""
        subject = self._subject(moments)
        pairs = upper_pairs(subject, self.value, self.adaptive is True)
        values = pairs.values if self.rule == "hard" else shrunk(pairs.values, pairs.levels, self.rule)
        if subject is not moments:
            values = values * moments.scale[pairs.rows] * moments.scale[pairs.columns]
        return replace(pairs, values=values)

    @property
    def _is_checked(self) -> bool:
        return self.repair == "auto" and self.stage in ("surveyed", "rechecked", "refloored")

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if not self._is_checked:
            values, result = self._repaired(moments)
            return Estimate(Explicit(sparse.csr_array(result)), {"repaired": result is not values})
        if estimate := None if self._is_hopeless(moments) else self._checked(moments):
            return estimate
        nugget = 0 if self._lowest(moments) else min(self._floor(moments) / 2, moments.n_effective**-0.5)
        matrix = unthresholded(self._correlations(moments), nugget).scaled(moments.scale)
        return Estimate(matrix, {"threshold": 0.0, "adaptive": False, "repaired": nugget > 0})

    def _correlations(self, moments: Moments) -> Moments:
        return moments if self.standardize else moments.standardized

    def _is_hopeless(self, moments: Moments) -> bool:
        """Whether a few variables show that the repair of them all, which is dear, would fail."""
        if (moments.size <= 2 * SAMPLED and is_dense(moments)) or moments.weights is None:
            return False
        subject = self._subject(moments)
        share = kept_share(subject, self.value, self.adaptive is True)
        if share > _MOST_KEPT and (moments.size > cutoffs.MOST_CUBIC_PER_TRIAL or not is_dense(moments)):
            return True
        crowded = moments.size > 2 * SAMPLED and has_many_entries(moments.size, share * moments.size**2)
        return crowded and self._checked(pilot(moments)) is None

    def _checked(self, moments: Moments) -> Estimate | None:
        """Return the repaired estimate, if it keeps what is certain."""
        values, result = self._repaired(moments)
        view, before, after = self._correlations(moments), values, result
        if not self.standardize:
            before, after = (Explicit(each).scaled(1 / moments.scale).values for each in (values, result))
        kept = with_near_copies(before, after, moments.n_effective)
        if kept is None or not view.memo("reference", lambda: Reference(view)).accepts(kept, view):
            return None
        matrix = Explicit(result) if kept is after else Explicit(kept).scaled(moments.scale)
        return Estimate(matrix, {"repaired": result is not values})

    def _repaired(self, moments: Moments) -> tuple[sparse.csr_array, Any]:
        """Return the thresholded matrix before and after its repair."""
        diagonal, unit = moments.variances, moments.variances / self._subject(moments).variances
        if self.threshold_diagonal:
            diagonal = shrunk(diagonal, self.value * unit, self.rule)
            if self.repair == "auto":  # no definite matrix has a variance of zero
                diagonal = np.where(diagonal > 0, diagonal, self._floor(moments) * moments.variances)
        values = self._pairs(moments).matrix(moments.size, diagonal)
        values.eliminate_zeros()
        if moments.indefinite and self._is_checked:
            values = clip_correlations(values, moments.n_rows)
        result = values
        if self.repair == "floor":  # Chen, Xu and Wu (2013) suggest u·√(m/p), for m entries that reach u
            reached = values.nnz - np.count_nonzero(diagonal) + np.count_nonzero(moments.variances >= self.value * unit)
            floor = self.value * np.median(unit) * np.sqrt(reached / moments.size) if reached else 0
            result = repaired(values, "floor", max(floor, 1e-4 * np.median(moments.variances)))
        elif self.repair == "auto":
            n_rows = moments.n_effective if self._is_checked else None
            result = repaired(values, "auto", self._floor(moments), self._enough(moments), self.roughly, n_rows)
        return values, result

    def _floor(self, moments: Moments) -> float:
        """The sampling error of a correlation: no smaller eigenvalue of a thresholded matrix means anything."""
        return self.floor or min(0.25, moments.n_effective**-0.5)

    def _enough(self, moments: Moments) -> float:
        """The least eigenvalue that needs no repair. Where rows are plenty, a tiny one of S is real, and allowed."""
        enough = self._floor(moments) / (4 if self.floor is None else 2)
        return min(enough, self._lowest(moments) / 2 or enough)

    def _lowest(self, moments: Moments) -> float:
        """The least eigenvalue of the correlations, if rows are plenty and no floor was chosen. Otherwise zero."""
        if self.floor is not None or 2 * moments.size >= moments.n_rows or not is_dense(moments):
            return 0.0
        units = moments.scale
        lowest = moments.memo("lowest", lambda: np.linalg.eigvalsh(moments.dense / np.outer(units, units))[0])
        return lowest if lowest > 1e-8 else 0.0

    def settings(self) -> dict[str, Any]:
        settings = {
            "threshold": self.value,
            "rule": self.rule,
            "adaptive": self.adaptive is True,
            "repair": self.repair,
        }
        if self.floor is not None:
            settings["floor"] = self.floor
        if self.repair is not None and self.stage != "given":
            settings["scored"] = "before repair" if self.is_pilot else "after repair"
        return settings

    def bytes_needed(self, n_rows: int, size: int) -> float:
        if (self._is_checked or not self.is_fixed) and size <= cutoffs.MOST_SCANNED:  # choices and checks read all of S
            return WHOLE_BYTES * size**2
        # What is kept depends on the data, and is checked as soon as a sample can predict it.
        return 40.0 * size**2 if self.repair == "floor" else 500.0 * size

    def advice(self) -> str:
        return 'A given threshold with repair="auto" needs least.'
