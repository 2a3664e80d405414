"""Choosing the windows and the recipe together."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.families.glasso import Glasso
from covtide.families.shrinkage import NonlinearShrinkage
from covtide.fitting.fit import Options, fit
from covtide.selection.blending import choose
from covtide.selection.folds import membership
from covtide.selection.losses import Loss, likelihood
from covtide.time_varying.shared_graph import shared_graph
from covtide.time_varying.validation import PreparedRows, Windowing, WindowValidation

_GRID_RATIO = 1.5  # between neighbouring bandwidths
# The nats, over all rows, that each departure from a constant covariance must gain: more if no change was detected.
_PENALTY, _PENALTY_IF_CONSTANT = 2.0, 15.0
_TIE = 0.0004  # nats for each variable in a row
_MOST_COSINES = 16  # a graph that changes more often than this is not one graph


@dataclass(frozen=True, eq=False)
class Tuning:
    """The choices made. `recipe` suits windows of `n_rows` rows, or any if that is None."""

    windowing: Windowing
    recipe: Family | None = None
    n_rows: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)


class Tuner:
    """Alternates between the windowing and the recipe, since scoring every pair would cost too much."""

    def __init__(self, family: Family, rows: PreparedRows, options: Options, change_detected: bool) -> None:
        loss = options.loss_for(family)
        self.family, self.rows, self.loss, self.change_detected = family, rows, loss, change_detected
        self.validation = WindowValidation(rows, loss, match_share=not family.is_fixed)
        known, p = self.validation.known, rows.layers.series.shape[1]
        runs = rows.runs[: rows.known]
        self.boundaries = ["jumps"] * int(known.runs[-1] != runs[-1]) + ["runs"] + ["all"] * int(runs[-1] != runs[0])
        longest = np.bincount(runs - runs[0]).max() / (1.5 if rows.smoothing.causal else 1)
        steps = np.arange(max(0, np.log(longest / max(10, min(p / 4, 60))) / np.log(_GRID_RATIO)))
        self.bandwidths = [
            np.inf,
            *(float(f"{longest * self.validation.per_row / _GRID_RATIO**step:.2g}") for step in steps),
        ]
        self.penalty = (
            (_PENALTY if change_detected else _PENALTY_IF_CONSTANT)
            * (1 + known.decorrelation_lag / 3)
            / (rows.known * p)
        )
        self.ranking: list[dict[str, Any]] = []
        # Filtered rows lie in the span of their neighbours, so held-out blocks would reward a singular estimate.
        self.static_recipe: Family | None = None
        if rows.layers.known.is_reduced and not family.is_fixed:
            result = fit(family, rows.layers.known.raw, options)
            self.static_recipe, self.ranking = result.family, result.ranking

    def at_bandwidth(self, bandwidth: float) -> Tuning:
        """Tune the recipe for a given bandwidth."""
        windowing = Windowing(bandwidth, "all" if bandwidth == np.inf else "runs")
        return self._tuning(windowing, self._tune(self.family, windowing))

    def choose(self) -> Tuning:
        """Choose everything. Where a two-sided plan has no recipe, one covariance suits all the rows."""
        # A quick family that tunes itself finds roughly how fast things move.
        pilot = NonlinearShrinkage(value=1.0)
        start = Windowing(np.inf, self.boundaries[0], self.rows.layers.predicted is not None)
        windowing = start
        for bandwidth in self.bandwidths[2::2]:
            if self._is_better(pilot, other := replace(start, bandwidth=bandwidth), windowing, likelihood):
                windowing = other
        windowing = self._coordinate_descent(pilot, windowing, likelihood)
        if self._is_static(windowing) and not self.change_detected:
            return self._tuning(windowing, None)

        recipe = self._tune(self.family, windowing)
        windowing, before = self._coordinate_descent(recipe, windowing, self.loss), windowing
        if abs(self._index(windowing) - self._index(before)) > 2 and not self._is_static(windowing):
            recipe = self._tune(self.family, windowing)
        if windowing.bandwidth < np.inf and self._may_share_graph():
            recipe, windowing = self._with_shared_graph(recipe, windowing)
        return self._tuning(windowing, None if self._is_static(windowing) else recipe)

    def _tuning(self, windowing: Windowing, recipe: Family | None) -> Tuning:
        n_rows = None if self.family.is_fixed else self.validation.known.moments().n_rows
        return Tuning(windowing, recipe, n_rows, self.validation.curve, self.ranking)

    def _index(self, windowing: Windowing) -> int:
        return self.bandwidths.index(windowing.bandwidth)

    def _complexity(self, windowing: Windowing) -> int:
        # A causal plan must serve rows that it has not seen, and moving variances insure it against a storm.
        scaling = windowing.scaled * (-3 if self.rows.smoothing.causal else 1)
        return int(windowing.bandwidth < np.inf) + self.boundaries[::-1].index(windowing.within) + scaling

    def _is_static(self, windowing: Windowing) -> bool:
        moving_mean = self.rows.layers.settings.get("mean_half_life") is not None
        return not (self._complexity(windowing) or moving_mean or self.rows.smoothing.causal)

    def _is_better(self, recipe: Family, new: Windowing, old: Windowing, loss: Loss) -> bool:
        if new.scaled != old.scaled:  # no other loss can be carried from one set of units to another
            loss = likelihood
        level = self.validation.level(new, old)
        losses = [self.validation.score(recipe, windowing, level, loss) for windowing in (new, old)]
        if losses[0] == losses[1] == np.inf and loss is likelihood:  # a singular estimate has no likelihood
            return self._complexity(new) < self._complexity(old)
        penalty = self.penalty if loss is likelihood else 0
        return losses[0] + penalty * (self._complexity(new) - self._complexity(old)) < losses[1]

    def _best_bandwidth(self, recipe: Family, windowing: Windowing, loss: Loss) -> Windowing:
        """Move along the bandwidths for as long as that helps. The longest differ little, so two may be passed."""
        if windowing.within == "all":
            return windowing
        for step in (1, -1):
            start = windowing
            index = self._index(windowing) + step
            while 0 <= index < len(self.bandwidths):
                if self._is_better(
                    recipe, other := replace(windowing, bandwidth=self.bandwidths[index]), windowing, loss
                ):
                    windowing = other
                elif index > 2:
                    break
                index += step
            if windowing != start:
                break
        return windowing

    def _coordinate_descent(self, recipe: Family, windowing: Windowing, loss: Loss) -> Windowing:
        """Find the best bandwidth; then try each other choice, at the bandwidth that is best for it."""
        best = self._best_bandwidth(recipe, windowing, loss)
        changes: list[dict[str, Any]] = [
            {"within": within} | ({"bandwidth": np.inf} if within == "all" else {})
            for within in self.boundaries
            if within != best.within
        ]
        if self.rows.layers.predicted is not None:
            changes.insert(0, {"scaled": not best.scaled})
        for change in changes:
            other = self._best_bandwidth(recipe, replace(best, **change), loss)
            if self._is_better(recipe, other, best, loss):
                best = other
        return best

    def _tune(self, family: Family, windowing: Windowing) -> Family:
        if family.is_fixed or self.static_recipe:
            return self.static_recipe or family
        search = self.validation.search(windowing, self.validation.level(windowing), few=True)
        if search.whole.size == 1:
            return family.by_formula(search.whole)
        trial, ranking = choose(search, family)
        self.validation.record(search, windowing)
        self.ranking = ranking or self.ranking
        if not isinstance(trial.family, Blend):
            return trial.family
        # Blending would turn a winning graph into a dense matrix, and leave no edges to follow.
        label, winner = next(iter(trial.family.members.items()))
        return trial.family.alone(label, winner) if isinstance(winner, Glasso) else trial.family

    def _may_share_graph(self) -> bool:
        """Whether a graphical lasso that may be refitted is in contention, and all times may inform it."""
        if self.static_recipe:
            return False
        members = [self.family]
        if isinstance(self.family, Blend):
            members = [self.family.members[row["candidate"]] for row in self.ranking if row.get("behind", 1) < 0.02]
        refitted = any(isinstance(each, Glasso) and each.refit and not each.is_fixed for each in members)
        return (
            refitted
            and not self.rows.smoothing.causal
            and 1 < self.validation.known.shape[1] <= cutoffs.MOST_CUBIC_PER_TRIAL
        )

    def _with_shared_graph(self, recipe: Family, windowing: Windowing) -> tuple[Family, Windowing]:
        """Try keeping one graph through time, so that each window has only to weigh its edges."""
        validation, windowed = self.validation, self.validation.windowed(windowing)
        n, p = validation.known.shape
        n_cosines = max(2, round(n / 2 / (windowing.bandwidth / validation.per_row)))
        if n_cosines > _MOST_COSINES:
            return recipe, windowing
        blocks = validation.blocks(n / 4 / n_cosines, 8 * n_cosines)
        windows = [
            windowed.local(row, windowed.window(row)).moments for row in ((b.start + b.stop) // 2 for b in blocks)
        ]
        parts = [
            windowed.series.moments(membership(np.arange(n)[block], n), location=window.location)
            for block, window in zip(blocks, windows, strict=True)
        ]
        family, optimism = shared_graph(windows, parts, min(n_cosines, len(blocks)))
        shared = self._tune(family, windowing)
        other = self._best_bandwidth(shared, windowing, likelihood)
        level = validation.level(windowing, other)
        # In a near tie, the graph that holds steady is the more useful one.
        loss = validation.score(shared, other, level, likelihood) + optimism / (n * p) - _TIE
        return (shared, other) if loss < validation.score(recipe, windowing, level, likelihood) else (recipe, windowing)
