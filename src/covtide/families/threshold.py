"""Setting the small entries of S to zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.levels import eigenvalue_floor, equivalent_share, universal_threshold
from covtide.families.policy import PathScorer, Policy, nearest_step
from covtide.families.threshold_checks import SAMPLED, Reference, screening_sample, unthresholded, with_near_copies
from covtide.families.threshold_rules import frobenius_curve, shrunk
from covtide.matrices.explicit import Explicit
from covtide.matrices.repair import clip_correlations, has_many_entries, is_decomposed, repaired
from covtide.moments.base import Moments
from covtide.moments.noise import LEAST_NOISE, has_unequal_noise
from covtide.moments.pairs import WHOLE_BYTES, Pairs, is_dense, kept_share, sampled_sizes, upper_pairs


class Stage(StrEnum):
    """How far the search for a threshold has come. Saved fits store the values."""

    INITIAL = "given"
    # Under the Frobenius loss:
    UNREPAIRED = "surveyed"  # a fine grid, scored in one pass before repair
    REPAIRED = "rechecked"  # repaired estimates, from the best threshold down
    REPAIRED_FLOOR = "refloored"  # the floor of that repair
    # Under any other loss:
    STEPWISE = "walked"  # repaired estimates along a coarse grid
    STEPWISE_FLOOR = "floored"  # the floor of that repair


_COARSE, _FINE = 0.8, 0.97  # ratios of successive thresholds, where each costs a repair and where all cost one pass
_LOWER = (1, 0.9, 0.75, 0.55, 0.35, 0.15, 0)  # of the best threshold before repair, to try after it
_LIKELY_ERRORS = 1.5  # standard errors, about where the likelihood puts a soft threshold (empirical)
_STEPWISE_FLOOR = 0.3  # middling hard thresholds leave nearly singular matrices; a low floor would stop the path there
_FLOORS = {Stage.STEPWISE: (0.55, 0.16, 0.07, 0.02, 0.004), Stage.REPAIRED: (0.2, 0.4)}  # to try next (empirical)
_SPARSE_SHARE, _SIGNIFICANT = 0.25, 2.7  # S looks sparse if under this share of it reaches so many standard errors
_MOST_KEPT = 0.5  # of the entries of a large matrix; a threshold that keeps more is not worth its repair
_STANDARD_ERRORS = 1.3  # over folds, as in the one-standard-error rule; more loses too much on weak but real entries


@dataclass(frozen=True, eq=False, kw_only=True)
class Threshold(Family, PathScorer):
    """Apply a `rule` to each entry of S off the diagonal, then `repair` the result. `value` is the threshold.

    The search goes through the stages of `Stage`. It ends with the floor of the repair, since thresholding scatters the
    small eigenvalues. A threshold tuned under the Frobenius loss is dropped wherever it fails `threshold_checks`.
    """

    rule: str = "hard"
    adaptive: bool | str = False  # True, False or "auto"
    threshold_diagonal: bool = False
    repair: str | None = "auto"
    floor: float | None = None  # of the automatic repair; None leaves it to the number of rows
    rough_repair: bool = False  # the repair need not be certified
    stage: Stage = Stage.INITIAL
    floors: tuple[float, ...] = ()  # to be tried, at the last stage
    within_error: bool = False  # no lower threshold gains more than `_STANDARD_ERRORS`

    name = "threshold"
    restores = Restores.VARIANCES
    setting = "threshold"
    rate = 0.5
    takes_indefinite = True

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        # The loss of a hard threshold is jagged. Later stages start near the optimum.
        patience = 4 if self.rule == "hard" else 2
        return Policy(loss="frobenius", patience=patience if self.stage == Stage.INITIAL else 1, samples_variables=True)

    @property
    def is_pilot(self) -> bool:
        return self.stage == Stage.UNREPAIRED and self.repair is not None

    def for_all(self, moments: Moments, sample: Moments) -> Self:
        return self.for_share(equivalent_share(moments.size, sample.size))

    def rough(self) -> Self:
        return replace(self, rough_repair=True)

    def _in_threshold_units(self, moments: Moments) -> Moments:
        """Return the moments in the units of the threshold: an adaptive one always applies to correlations."""
        return moments.standardized if self.adaptive is True and not self.standardize else moments

    def _grid(self, moments: Moments, step: float) -> list[float]:
        moments = self._in_threshold_units(moments)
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
        return self._grid(moments, _COARSE)

    def formula(self, moments: Moments) -> float:
        return float(2 * np.median(self._in_threshold_units(moments).variances) * universal_threshold(moments))

    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        if loss != "frobenius" or self.stage != Stage.INITIAL or self.is_fixed or self.threshold_diagonal:
            return []
        kinds = [self.adaptive is True]
        if self.adaptive == "auto" and (not self.standardize or has_unequal_noise(moments.standardized)):
            kinds.append(True)
        variants = [replace(self, adaptive=kind, stage=Stage.UNREPAIRED) for kind in kinds]
        return [replace(each, value=value) for each in variants for value in each._grid(self.view(moments), _FINE)]

    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        by_fold = []
        for adaptive in dict.fromkeys(bool(recipe.adaptive) for recipe in path):
            thresholds = [recipe.value for recipe in path if recipe.adaptive == adaptive]
            standardized = self.standardize or adaptive
            scaled, units = (train.standardized, train.scale) if standardized else (train, np.ones(train.size))
            by_fold.append(frobenius_curve(scaled, units, test, scale, thresholds, self.rule, adaptive))
        return np.concatenate(by_fold)

    def select(self, path: Sequence[Self], losses: Array, by_fold: Array, moments: Moments) -> tuple[Self, float]:
        """In a matrix that looks sparse, leave the best threshold above the noise only for a gain beyond chance.

        A few persistent components make the noise low-rank. The folds then sometimes agree on it, and the least loss
        keeps all of it. So each loss is raised by the standard error, over folds, of its gain on that threshold.
        """
        best = int(np.argmin(losses))
        winner = path[best]
        scaled = winner._in_threshold_units(self.view(moments))
        if self.rule != "hard" or len(by_fold) < 3 or not is_dense(scaled):
            return winner, losses[best]
        level = _SIGNIFICANT * np.median(scaled.variances) / np.sqrt(scaled.n_effective)
        significant = np.count_nonzero(scaled.dense > level) + np.count_nonzero(scaled.dense < -level) - scaled.size
        if significant >= _SPARSE_SHARE * scaled.size * (scaled.size - 1):
            return winner, losses[best]
        if winner.adaptive:  # each entry's own noise allows for autocorrelation
            level = _SIGNIFICANT / np.sqrt(scaled.n_rows)
        values = np.array([recipe.value if recipe.adaptive == winner.adaptive else -1 for recipe in path])
        reference = np.argmin(np.where(values >= min(level, values.max()), losses, np.inf))
        errors = np.std(by_fold - by_fold[:, [reference]], axis=0, ddof=1) / np.sqrt(len(by_fold))
        safe = int(np.argmin(np.where(values >= 0, losses + _STANDARD_ERRORS * errors, np.inf)))
        return replace(path[safe], within_error=True), losses[safe]

    def path(self, moments: Moments) -> list[Self]:
        if self.floors:
            stage = Stage.STEPWISE_FLOOR if self.stage == Stage.STEPWISE else Stage.REPAIRED_FLOOR
            return [replace(self, floor=floor, floors=(), stage=stage) for floor in self.floors]
        if self.stage == Stage.REPAIRED:
            shares = _LOWER if self.value and not self.within_error else (1,)
            return [replace(self, value=self.value * share) for share in shares]
        if self.is_fixed:
            return [self]
        floor = _STEPWISE_FLOOR if self.repair == "auto" else None
        stepwise = replace(self, adaptive=self.adaptive is True, floor=floor, stage=Stage.STEPWISE)
        return [replace(stepwise, value=value) for value in stepwise.grid(self.view(moments))]

    def likely_step(self, path: Sequence[Self], moments: Moments) -> int | None:
        if self.rule == "hard" or path[0].stage != Stage.STEPWISE:
            return None
        scaled = path[0]._in_threshold_units(self.view(moments))
        error = np.median(scaled.variances) / np.sqrt(scaled.n_effective)
        return nearest_step([recipe.value for recipe in path], _LIKELY_ERRORS * error)

    def next_stages(self, moments: Moments) -> list[Family]:
        # A large matrix reaches that stage only if its repair is cheap.
        cheap = moments.size <= cutoffs.MOST_CUBIC_PER_TRIAL or self.stage == Stage.REPAIRED
        if self.stage in _FLOORS and self.repair == "auto" and cheap:
            return [replace(self, floors=_FLOORS[self.stage])]
        if self.is_pilot and self._can_score_repaired(self.view(moments)):
            return [replace(self, stage=Stage.REPAIRED)]
        return []

    def _can_score_repaired(self, moments: Moments) -> bool:
        if moments.size <= cutoffs.MOST_CUBIC_PER_TRIAL:
            return is_dense(moments) or not (self._is_checked and self._fails_on_sample(moments))
        if not is_dense(moments) or self.repair == "floor":
            return False
        return not is_decomposed(moments.size, 2 * len(self._pairs(moments).values))

    def _pairs(self, moments: Moments) -> Pairs:
        """Return the entries that the rule leaves, as it leaves them."""
        scaled = self._in_threshold_units(moments)
        pairs = upper_pairs(scaled, self.value, self.adaptive is True)
        values = pairs.values if self.rule == "hard" else shrunk(pairs.values, pairs.levels, self.rule)
        if scaled is not moments:
            values = values * moments.scale[pairs.rows] * moments.scale[pairs.columns]
        return replace(pairs, values=values)

    @property
    def _is_checked(self) -> bool:
        return self.repair == "auto" and self.stage in (Stage.UNREPAIRED, Stage.REPAIRED, Stage.REPAIRED_FLOOR)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if not self._is_checked:
            values, result = self._repaired(moments)
            return Estimate(Explicit(sparse.csr_array(result)), {"repaired": result is not values})
        if estimate := None if self._fails_on_sample(moments) else self._checked(moments):
            return estimate
        nugget = 0 if self._least_eigenvalue(moments) else min(self._floor(moments) / 2, moments.n_effective**-0.5)
        matrix = unthresholded(moments if self.standardize else moments.standardized, nugget).scaled(moments.scale)
        return Estimate(matrix, {"threshold": 0.0, "adaptive": False, "repaired": nugget > 0})

    def _fails_on_sample(self, moments: Moments) -> bool:
        """Whether a few variables show that the repair of them all, which is expensive, would fail."""
        if (moments.size <= 2 * SAMPLED and is_dense(moments)) or moments.weights is None:
            return False
        scaled = self._in_threshold_units(moments)
        share = kept_share(scaled, self.value, self.adaptive is True)
        if share > _MOST_KEPT and (moments.size > cutoffs.MOST_CUBIC_PER_TRIAL or not is_dense(moments)):
            return True
        crowded = moments.size > 2 * SAMPLED and has_many_entries(moments.size, share * moments.size**2)
        return crowded and self._checked(screening_sample(moments)) is None

    def _checked(self, moments: Moments) -> Estimate | None:
        """Return the repaired estimate, if it passes the checks."""
        values, result = self._repaired(moments)
        view, before, after = moments, values, result
        if not self.standardize:
            view = moments.standardized
            before, after = (Explicit(each).scaled(1 / moments.scale).values for each in (values, result))
        kept = with_near_copies(before, after, moments.n_effective)
        if kept is None or not view.memo("reference", lambda: Reference(view)).accepts(kept, view):
            return None
        matrix = Explicit(result) if kept is after else Explicit(kept).scaled(moments.scale)
        return Estimate(matrix, {"repaired": result is not values})

    def _repaired(self, moments: Moments) -> tuple[sparse.csr_array, Any]:
        """Return the thresholded matrix before and after its repair."""
        diagonal, unit = moments.variances, moments.variances / self._in_threshold_units(moments).variances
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
            # The least eigenvalue that needs no repair. With ample rows, a tiny one of S is real, and allowed.
            enough = self._floor(moments) / (4 if self.floor is None else 2)
            enough = min(enough, self._least_eigenvalue(moments) / 2 or enough)
            result = repaired(values, "auto", self._floor(moments), enough, self.rough_repair, n_rows)
        return values, result

    def _floor(self, moments: Moments) -> float:
        return self.floor or eigenvalue_floor(moments)

    def _least_eigenvalue(self, moments: Moments) -> float:
        """The least eigenvalue of the correlations, if rows are ample and no floor was chosen. Otherwise zero."""
        if self.floor is not None or 2 * moments.size >= moments.n_rows or not is_dense(moments):
            return 0.0
        units = moments.scale
        lowest = moments.memo("lowest", lambda: np.linalg.eigvalsh(moments.dense / np.outer(units, units))[0])
        return lowest if lowest > 1e-8 else 0.0

    def settings(self) -> dict[str, Any]:
        adaptive = self.adaptive is True
        settings = {"threshold": self.value, "rule": self.rule, "adaptive": adaptive, "repair": self.repair}
        if self.floor is not None:
            settings["floor"] = self.floor
        if self.repair is not None and self.stage != Stage.INITIAL:
            settings["scored"] = "before repair" if self.is_pilot else "after repair"
        return settings

    def bytes_needed(self, n_rows: int, size: int) -> float:
        if (self._is_checked or not self.is_fixed) and size <= cutoffs.MOST_SCANNED:  # choices and checks read all of S
            return WHOLE_BYTES * size**2
        # What is kept depends on the data, and is checked as soon as a sample can predict it.
        return 40.0 * size**2 if self.repair == "floor" else 500.0 * size

    def advice(self) -> str:
        return 'A given threshold with repair="auto" needs least.'
