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
from covtide.time_varying.windows import Rows, Validation, Windowing

_STEP = 1.5  # between neighbouring bandwidths
# The nats, over all rows, that each departure from a constant covariance must gain: more if no change was detected.
_COST, _SCEPTICAL_COST = 2.0, 15.0
_TIE = 0.0004  # nats for each variable in a row
_MOST_WAVES = 16  # a graph that changes more often than this is not one graph


@dataclass(frozen=True, eq=False)
class Plan:
    """The choices made. `recipe` suits windows of `n_rows` rows, or any if that is None."""

    windowing: Windowing
    recipe: Family | None = None
    n_rows: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)


class Planner:
    """Alternates between the windowing and the recipe, since scoring every pair would cost too much."""

    def __init__(self, family: Family, rows: Rows, options: Options, changing: bool) -> None:
        loss = options.loss_for(family)
        self.family, self.rows, self.loss, self.changing = family, rows, loss, changing
        self.validation = Validation(rows, loss, match_share=not family.is_fixed)
        known, p = self.validation.known, rows.layers.series.shape[1]
        runs = rows.runs[: rows.known]
        self.withins = ["jumps"] * int(known.runs[-1] != runs[-1]) + ["runs"] + ["all"] * int(runs[-1] != runs[0])
        longest = np.bincount(runs - runs[0]).max() / (1.5 if rows.smoothing.causal else 1)
        steps = np.arange(max(0, np.log(longest / max(10, min(p / 4, 60))) / np.log(_STEP)))
        self.ladder = [np.inf, *(float(f"{longest * self.validation.per_row / _STEP**step:.2g}") for step in steps)]
        self.cost = (_COST if changing else _SCEPTICAL_COST) * (1 + known.reach / 3) / (rows.known * p)
        self.ranking: list[dict[str, Any]] = []
        # Filtered rows lie in the span of their neighbours, so held-out blocks would reward a singular estimate.
        self.settled: Family | None = None
        if rows.layers.known.is_reduced and not family.is_fixed:
            result = fit(family, rows.layers.known.raw, options)
            self.settled, self.ranking = result.family, result.ranking

    def at_bandwidth(self, bandwidth: float) -> Plan:
        """Tune the recipe for a given bandwidth."""
        windowing = Windowing(bandwidth, "all" if bandwidth == np.inf else "runs")
        return self._plan(windowing, self._tune(self.family, windowing))

    def choose(self) -> Plan:
        """Choose everything. Where a two-sided plan has no recipe, one covariance suits all the rows."""
        # A quick family that tunes itself finds roughly how fast things move.
        probe = NonlinearShrinkage(value=1.0)
        start = Windowing(np.inf, self.withins[0], self.rows.layers.predicted is not None)
        windowing = start
        for bandwidth in self.ladder[2::2]:
            if self._better(probe, other := replace(start, bandwidth=bandwidth), windowing, likelihood):
                windowing = other
        windowing = self._descend(probe, windowing, likelihood)
        if self._is_static(windowing) and not self.changing:
            return self._plan(windowing, None)

        recipe = self._tune(self.family, windowing)
        windowing, before = self._descend(recipe, windowing, self.loss), windowing
        if abs(self._rung(windowing) - self._rung(before)) > 2 and not self._is_static(windowing):
            recipe = self._tune(self.family, windowing)
        if windowing.bandwidth < np.inf and self._wants_graph():
            recipe, windowing = self._with_shared_graph(recipe, windowing)
        return self._plan(windowing, None if self._is_static(windowing) else recipe)

    def _plan(self, windowing: Windowing, recipe: Family | None) -> Plan:
        n_rows = None if self.family.is_fixed else self.validation.known.moments().n_rows
        return Plan(windowing, recipe, n_rows, self.validation.curve, self.ranking)

    def _rung(self, windowing: Windowing) -> int:
        return self.ladder.index(windowing.bandwidth)

    def _departures(self, windowing: Windowing) -> int:
        # A causal plan must serve rows that it has not seen, and moving variances insure it against a storm.
        scaling = windowing.scaled * (-3 if self.rows.smoothing.causal else 1)
        return int(windowing.bandwidth < np.inf) + self.withins[::-1].index(windowing.within) + scaling

    def _is_static(self, windowing: Windowing) -> bool:
        moving_mean = self.rows.layers.settings.get("mean_half_life") is not None
        return not (self._departures(windowing) or moving_mean or self.rows.smoothing.causal)

    def _better(self, recipe: Family, new: Windowing, old: Windowing, loss: Loss) -> bool:
        if new.scaled != old.scaled:  # no other loss can be carried from one set of units to another
            loss = likelihood
        level = self.validation.level(new, old)
        losses = [self.validation.score(recipe, windowing, level, loss) for windowing in (new, old)]
        if losses[0] == losses[1] == np.inf and loss is likelihood:  # a singular estimate has no likelihood
            return self._departures(new) < self._departures(old)
        cost = self.cost if loss is likelihood else 0
        return losses[0] + cost * (self._departures(new) - self._departures(old)) < losses[1]

    def _walk(self, recipe: Family, windowing: Windowing, loss: Loss) -> Windowing:
        """Move along the bandwidths for as long as that helps. The longest differ little, so two may be passed."""
        if windowing.within == "all":
            return windowing
        for step in (1, -1):
            start = windowing
            rung = self._rung(windowing) + step
            while 0 <= rung < len(self.ladder):
                if self._better(recipe, other := replace(windowing, bandwidth=self.ladder[rung]), windowing, loss):
                    windowing = other
                elif rung > 2:
                    break
                rung += step
            if windowing != start:
                break
        return windowing

    def _descend(self, recipe: Family, windowing: Windowing, loss: Loss) -> Windowing:
        """Find the best bandwidth; then try each other choice, at the bandwidth that is best for it."""
        best = self._walk(recipe, windowing, loss)
        changes: list[dict[str, Any]] = [
            {"within": within} | ({"bandwidth": np.inf} if within == "all" else {})
            for within in self.withins
            if within != best.within
        ]
        if self.rows.layers.predicted is not None:
            changes.insert(0, {"scaled": not best.scaled})
        for change in changes:
            other = self._walk(recipe, replace(best, **change), loss)
            if self._better(recipe, other, best, loss):
                best = other
        return best

    def _tune(self, family: Family, windowing: Windowing) -> Family:
        if family.is_fixed or self.settled:
            return self.settled or family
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

    def _wants_graph(self) -> bool:
        """Whether a graphical lasso that may be refitted is in contention, and all times may inform it."""
        if self.settled:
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
        validation, track = self.validation, self.validation.track(windowing)
        n, p = validation.known.shape
        waves = max(2, round(n / 2 / (windowing.bandwidth / validation.per_row)))
        if waves > _MOST_WAVES:
            return recipe, windowing
        blocks = validation.blocks(n / 4 / waves, 8 * waves)
        windows = [track.local(row, track.window(row)).moments for row in ((b.start + b.stop) // 2 for b in blocks)]
        parts = [
            track.series.moments(membership(np.arange(n)[block], n), location=window.location)
            for block, window in zip(blocks, windows, strict=True)
        ]
        family, flattery = shared_graph(windows, parts, min(waves, len(blocks)))
        shared = self._tune(family, windowing)
        other = self._walk(shared, windowing, likelihood)
        level = validation.level(windowing, other)
        # In a near tie, the graph that holds steady is the more useful one.
        loss = validation.score(shared, other, level, likelihood) + flattery / (n * p) - _TIE
        return (shared, other) if loss < validation.score(recipe, windowing, level, likelihood) else (recipe, windowing)
