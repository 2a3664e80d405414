"""Choosing the windows and the recipe together."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.families.glasso import Glasso
from covtide.families.shared_graph import SharedGraph
from covtide.families.shrinkage import NonlinearShrinkage
from covtide.fitting.track import MOST_DENSE
from covtide.fitting.windows import Rows, Validation, Windowing
from covtide.selection.contest import choose
from covtide.selection.losses import Loss, likelihood

_STEP = 1.5  # between neighbouring bandwidths
_COST = 2.0  # nats, over all rows, that each departure from a constant covariance must gain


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

    def __init__(self, family: Family, rows: Rows, loss: Loss) -> None:
        self.family, self.rows, self.loss = family, rows, loss
        self.validation = Validation(rows, loss, match_share=not family.tuned)
        known, p = self.validation.known, rows.layers.series.shape[1]
        runs = rows.runs[: rows.known]
        self.withins = ["jumps"] * int(known.runs[-1] != runs[-1]) + ["runs"] + ["all"] * int(runs[-1] != runs[0])
        longest = np.bincount(runs - runs[0]).max() / (1.5 if rows.smoothing.causal else 1)
        steps = np.arange(max(0, np.log(longest / max(10, min(p / 4, 60))) / np.log(_STEP)))
        self.ladder = [np.inf, *(longest * self.validation.per_row * _STEP**-steps).tolist()]
        self.ranking: list[dict[str, Any]] = []

    def at_bandwidth(self, bandwidth: float) -> Plan:
        """Tune the recipe for a given bandwidth."""
        windowing = Windowing(bandwidth, "all" if bandwidth == np.inf else "runs")
        return self._plan(windowing, self._tune(self.family, windowing))

    def choose(self, changing: bool) -> Plan:
        """Choose everything. Where a two-sided plan has no recipe, one covariance suits all the rows."""
        # A quick family that tunes itself finds roughly how fast things move.
        probe = NonlinearShrinkage(value=1.0)
        start = Windowing(np.inf, self.withins[0], self.rows.layers.predicted is not None)
        windowing = start
        for bandwidth in self.ladder[2::2]:
            if self._better(probe, other := replace(start, bandwidth=bandwidth), windowing, likelihood):
                windowing = other
        windowing = self._descend(probe, windowing, likelihood)
        if self._is_static(windowing) and not changing:
            return self._plan(windowing, None)

        recipe = self._tune(self.family, windowing)
        windowing, before = self._descend(recipe, windowing, self.loss), windowing
        if abs(self._rung(windowing) - self._rung(before)) > 2 and not self._is_static(windowing):
            recipe = self._tune(self.family, windowing)
        if windowing.bandwidth < np.inf and (shared := self._shared(recipe, windowing)):
            other = self._descend(shared, windowing, self.loss)
            level = self.validation.level(windowing, other)
            if self.validation.score(shared, other, level, self.loss) < self.validation.score(
                recipe, windowing, level, self.loss
            ):
                recipe, windowing = shared, other
        return self._plan(windowing, None if self._is_static(windowing) else recipe)

    def _plan(self, windowing: Windowing, recipe: Family | None) -> Plan:
        n_rows = None if self.family.tuned else self.validation.known.moments().n_rows
        return Plan(windowing, recipe, n_rows, self.validation.curve, self.ranking)

    def _rung(self, windowing: Windowing) -> int:
        return self.ladder.index(windowing.bandwidth)

    def _departures(self, windowing: Windowing) -> int:
        return int(windowing.bandwidth < np.inf) + self.withins[::-1].index(windowing.within) + windowing.scaled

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
        cost = _COST / np.prod(self.validation.known.shape) if loss is likelihood else 0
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
        if family.tuned:
            return family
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

    def _shared(self, recipe: Family, windowing: Windowing) -> Family | None:
        """Return the recipe that keeps one graph through a segment, where a graph is in contention."""
        family = self.family
        close = {row["candidate"] for row in self.ranking if row.get("behind", np.inf) < 0.02}
        members = (
            [family.members[label] for label in family.members if label in close]
            if isinstance(family, Blend)
            else [family]
        )
        graphs = [m for m in members if isinstance(m, Glasso) and m.refit and m.standardize and not m.tuned]
        if not graphs or self.rows.smoothing.causal or not 1 < self.validation.known.shape[1] <= MOST_DENSE:
            return None
        anchor = self._tune(graphs[0], replace(windowing, bandwidth=np.inf))
        assert isinstance(anchor, Glasso)
        return self._tune(SharedGraph(anchor=anchor, anchor_rows=self.validation.known.moments().n_rows), windowing)
