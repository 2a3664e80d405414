"""Choosing the bandwidth, the other window settings and the estimator's settings by cross-validation."""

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
from covtide.selection.folds import local_blocks, make_fold
from covtide.selection.losses import Loss, likelihood
from covtide.selection.search import line_search
from covtide.time_varying.shared_graph import shared_graph
from covtide.time_varying.validation import PreparedRows, Windowing, WindowValidation

# These values are empirical. Losses are in nats for each variable in a row, and penalties in nats over all rows.
_GRID_RATIO = 1.5  # between neighbouring bandwidths; the loss is flat near its minimum
_LONG_BANDWIDTHS = 3  # the longest on the grid give nearly the same weights, so a rise among them means nothing
_SHORTEST_BANDWIDTH = 10, 60  # rows; the grid ends at p / 4, within these bounds
_PENALTY, _PENALTY_IF_CONSTANT = 2.0, 15.0  # for each departure from a constant covariance, by the change test's result
_CAUSAL_SCALING_BONUS = 3  # penalties; moving variances guard a forecast against volatility that it has not yet seen
_TIE = 0.0004  # a shared graph is easier to read, so it wins if it loses by less
_IN_CONTENTION = 0.02  # a graphical lasso this near the best candidate may win once its graph is shared
_MOST_COSINES = 16  # a graph that changes more often than this is not one graph


@dataclass(frozen=True, eq=False)
class Tuning:
    """The chosen settings. `recipe` suits windows of `n_rows` rows, or of any length if that is None."""

    windowing: Windowing
    recipe: Family | None = None
    n_rows: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)


class Tuner:
    """Alternates between the windowing and the recipe, since scoring every pair would cost too much."""

    def __init__(self, family: Family, rows: PreparedRows, options: Options, change_detected: bool) -> None:
        self.family, self.rows, self.change_detected = family, rows, change_detected
        self.validation = WindowValidation(rows, options.loss_for(family), match_share=not family.is_fixed)
        known, runs = self.validation.known, rows.runs[: rows.known]
        self.boundaries = ["jumps"] * int(known.runs[-1] != runs[-1]) + ["runs"] + ["all"] * int(runs[-1] != runs[0])
        longest = np.bincount(runs - runs[0]).max() / (_GRID_RATIO if rows.smoothing.causal else 1)
        shortest = np.clip(known.shape[1] / 4, *_SHORTEST_BANDWIDTH)
        steps = np.arange(max(0, np.log(longest / shortest) / np.log(_GRID_RATIO)))
        self.grid = [np.inf, *(float(f"{longest * rows.per_row / _GRID_RATIO**step:.2g}") for step in steps)]
        penalty = _PENALTY if change_detected else _PENALTY_IF_CONSTANT  # more for dependent rows, which are noisier
        self.penalty = penalty * (1 + known.decorrelation_lag / 3) / np.prod(known.shape)
        self.ranking: list[dict[str, Any]] = []
        # Filtered rows lie in the span of their neighbours, so held-out blocks would reward a singular estimate.
        self.static_recipe: Family | None = None
        if rows.decomposition.known.is_reduced and not family.is_fixed:
            result = fit(family, rows.decomposition.known.raw, options)
            self.static_recipe, self.ranking = result.family, result.ranking

    def at_bandwidth(self, bandwidth: float) -> Tuning:
        """Tune the recipe for a given bandwidth."""
        windowing = Windowing(bandwidth, "all" if bandwidth == np.inf else "runs")
        return self._tuning(windowing, self._tune(self.family, windowing))

    def choose(self) -> Tuning:
        """Choose every setting. The result has no recipe where one static estimate suits all the rows."""
        # Nonlinear shrinkage is quick and needs no tuning, so it gives the pilot bandwidth, from a coarse grid.
        pilot = NonlinearShrinkage(value=1.0)
        windowing = Windowing(np.inf, self.boundaries[0], self.rows.decomposition.predicted is not None)
        for bandwidth in self.grid[2::2]:
            if self._is_better(pilot, other := replace(windowing, bandwidth=bandwidth), windowing, likelihood):
                windowing = other
        windowing = self._coordinate_descent(pilot, windowing, likelihood)
        if self._is_static(windowing) and not self.change_detected:
            return self._tuning(windowing, None)

        recipe = self._tune(self.family, windowing)
        windowing, before = self._coordinate_descent(recipe, windowing, self.validation.loss), windowing
        moved = abs(self.grid.index(windowing.bandwidth) - self.grid.index(before.bandwidth))
        if moved > 2 and not self._is_static(windowing):  # the recipe was tuned for quite another bandwidth
            recipe = self._tune(self.family, windowing)
        if windowing.bandwidth < np.inf and self._may_share_graph():
            recipe, windowing = self._with_shared_graph(recipe, windowing)
        return self._tuning(windowing, None if self._is_static(windowing) else recipe)

    def _tuning(self, windowing: Windowing, recipe: Family | None) -> Tuning:
        n_rows = None if self.family.is_fixed else self.validation.known.moments().n_rows
        return Tuning(windowing, recipe, n_rows, self.validation.curve, self.ranking)

    def _complexity(self, windowing: Windowing) -> int:
        """Return the number of departures from a constant covariance, each of which pays the penalty."""
        scaling = windowing.scaled * (-_CAUSAL_SCALING_BONUS if self.rows.smoothing.causal else 1)
        return int(windowing.bandwidth < np.inf) + self.boundaries[::-1].index(windowing.within) + scaling

    def _is_static(self, windowing: Windowing) -> bool:
        moving_mean = self.rows.decomposition.settings.get("mean_half_life") is not None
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
        if windowing.within == "all":
            return windowing
        grid = [replace(windowing, bandwidth=bandwidth) for bandwidth in self.grid]

        def is_better(new: int, old: int) -> bool:
            return self._is_better(recipe, grid[new], grid[old], loss)

        return grid[line_search(len(grid), grid.index(windowing), is_better, _LONG_BANDWIDTHS)]

    def _coordinate_descent(self, recipe: Family, windowing: Windowing, loss: Loss) -> Windowing:
        """Find the best bandwidth; then try each other choice, at the bandwidth that is best for it."""
        best = self._best_bandwidth(recipe, windowing, loss)
        # For a horizon, moving variances have been chosen against constant ones already, on all rows and not a few.
        optional = self.rows.decomposition.predicted is not None and self.rows.smoothing.rows_ahead == 1
        changes: list[dict[str, Any]] = [{"scaled": not best.scaled}] * optional
        changes += [{"within": within} for within in self.boundaries if within != best.within]
        for change in changes:
            bandwidth = np.inf if change.get("within") == "all" else best.bandwidth
            other = self._best_bandwidth(recipe, replace(best, bandwidth=bandwidth, **change), loss)
            if self._is_better(recipe, other, best, loss):
                best = other
        return best

    def _tune(self, family: Family, windowing: Windowing) -> Family:
        if family.is_fixed or self.static_recipe:
            return self.static_recipe or family
        validation = self.validation
        if self.rows.smoothing.rows_ahead > 1:
            # Folds that end half a horizon early train on so few rows that they call for too much regularisation.
            both_sides = replace(self.rows, smoothing=replace(self.rows.smoothing, causal=False))
            validation = WindowValidation(both_sides, validation.loss, validation.match_share)
        search = validation.search(windowing, validation.level(windowing), few=True)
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
        if self.static_recipe or self.rows.smoothing.causal:
            return False
        members = [self.family]
        if isinstance(self.family, Blend):
            close = [row["candidate"] for row in self.ranking if row.get("behind", np.inf) < _IN_CONTENTION]
            members = [self.family.members[label] for label in close]
        refitted = any(isinstance(each, Glasso) and each.refit and not each.is_fixed for each in members)
        return refitted and 1 < self.validation.known.shape[1] <= cutoffs.MOST_CUBIC_PER_TRIAL

    def _with_shared_graph(self, recipe: Family, windowing: Windowing) -> tuple[Family, Windowing]:
        """Try one graph for all times, so that each window estimates only the weights of its edges."""
        validation, windowed = self.validation, self.rows.windowed(windowing, self.rows.known)
        n, p = validation.known.shape
        n_cosines = max(2, round(n / 2 / (windowing.bandwidth / validation.per_row)))
        if n_cosines > _MOST_COSINES:
            return recipe, windowing
        blocks = local_blocks(validation.known.runs, n / 4 / n_cosines, 8 * n_cosines, False)  # four to a half-wave
        middles = [(block.start + block.stop) // 2 for block in blocks]
        windows = [windowed.local(row, windowed.window(row)).moments for row in middles]
        parts = [make_fold(windowed.series, *pair).test for pair in zip(windows, blocks, strict=True)]
        family, optimism = shared_graph(windows, parts, min(n_cosines, len(blocks)))
        shared = self._tune(family, windowing)
        other = self._best_bandwidth(shared, windowing, likelihood)
        level = validation.level(windowing, other)
        loss = validation.score(shared, other, level, likelihood) + optimism / (n * p) - _TIE
        return (shared, other) if loss < validation.score(recipe, windowing, level, likelihood) else (recipe, windowing)
