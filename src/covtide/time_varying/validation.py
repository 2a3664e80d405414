"""Scoring a way of windowing the rows on held-out blocks of time."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.base import Family
from covtide.moments.columns import mean_observed, read
from covtide.moments.rows import RowMoments
from covtide.preprocess.local import LocalDecomposition, head
from covtide.selection.folds import Fold
from covtide.selection.losses import Loss, likelihood
from covtide.selection.search import Search
from covtide.time_varying.kernels import KERNELS, Smoothing, Timeline
from covtide.time_varying.window_moments import WindowedSeries

_BLOCKS = 12  # at the coarsest level; each further level has blocks a third as long
_KEPT_SEARCHES = 3


@dataclass(frozen=True)
class Windowing:
    """What validation chooses besides the recipe.

    `within` says where windows end: at "jumps" and between runs, between "runs" alone, or nowhere ("all").
    `scaled` divides the rows by their moving variances.
    """

    bandwidth: float = np.inf
    within: str = "all"
    scaled: bool = False


@dataclass(frozen=True, eq=False)
class PreparedRows:
    """Layers of rows on a clock. Only the first `known` may inform a choice. `runs` have no cuts at jumps."""

    layers: LocalDecomposition
    clock: Array
    runs: Array
    known: int
    smoothing: Smoothing

    def windowed(self, windowing: Windowing) -> WindowedSeries:
        series, predicted = self.layers.series, self.layers.predicted
        if windowing.scaled:
            series = replace(series, values=read(series.values) / predicted)
        segments = {"jumps": series.runs, "runs": self.runs, "all": np.zeros_like(self.runs)}[windowing.within]
        known = read(series.values)[: self.known]
        reference = np.maximum(mean_observed((known - mean_observed(known)) ** 2), np.finfo(float).tiny)
        smoothing = replace(self.smoothing, bandwidth=windowing.bandwidth)
        timeline = Timeline(self.clock, series.weights, segments)
        return WindowedSeries(series, timeline, smoothing, reference, self.layers.known.is_reduced)

    @property
    def per_row(self) -> float:
        """The bandwidth that gives one effective row on each side."""
        steps = np.diff(self.clock[: self.known])[np.diff(self.runs[: self.known]) == 0]
        return (float(steps.mean()) if steps.any() else 1.0) / KERNELS[self.smoothing.kernel].width


class WindowValidation:
    """Makes folds for any windowing. Recipes are stated for all the known rows, and each fold rescales them.

    A block must be short beside the bandwidth, so blocks come in levels, and two windowings meet on the finer one's.
    """

    def __init__(self, rows: PreparedRows, loss: Loss, match_share: bool) -> None:
        self.rows, self.loss, self.match_share, self.per_row = rows, loss, match_share, rows.per_row
        self.known = head(rows.layers.series, rows.known)
        self.curve: list[dict[str, Any]] = []
        self._searches: dict[Any, Search] = {}
        self._losses: dict[Any, float] = {}

    def level(self, *windowings: Windowing) -> int:
        shortest = min(windowing.bandwidth for windowing in windowings) / self.per_row
        longest_block = np.clip(shortest / 2.5, 2, self.rows.known / _BLOCKS + 2)
        return max(0, int(np.ceil(np.log(self.rows.known / _BLOCKS / longest_block) / np.log(3))))

    def _length(self, level: int) -> float:
        return max(1.0, self.rows.known / _BLOCKS / 3**level)

    def blocks(self, length: float, most: int) -> list[slice]:
        """Return at most `most` blocks of about this length, evenly spread, each within one segment."""
        n, causal = self.rows.known, self.rows.smoothing.causal
        blocks: list[slice] = []
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(self.known.runs)) + 1, n]):
            count = max(round((stop - start) / length), min(4, (stop - start) // 3), 1)
            pieces = list(pairwise(np.linspace(start, stop, count + 1).astype(int).tolist()))
            # Looking back, a block needs rows before it.
            blocks += [slice(*ends) for ends in pieces[int(causal and count > 1) :] if not causal or ends[0] >= n / 4]
        picks = ((np.arange(most) + 0.5) * len(blocks) / most).astype(int)
        return [blocks[k] for k in np.unique(picks)]

    def search(self, windowing: Windowing, level: int, few: bool = False, loss: Loss | None = None) -> Search:
        """Return the search on a windowing's folds; on `few` of them where a whole path is to be walked."""
        p = self.known.shape[1]
        most = (12 if p < 150 else 6) if few else (48 if p < 100 else 24 if p < 300 else 12)
        blocks = self.blocks(self._length(level), most)
        key = windowing, level, len(blocks)
        if key not in self._searches:
            if len(self._searches) >= _KEPT_SEARCHES:
                del self._searches[next(iter(self._searches))]
            windowed = self.windowed(windowing)
            whole = self.windowed(Windowing(scaled=windowing.scaled)).series.moments()
            self._searches[key] = Search(whole, [self._fold(windowed, block) for block in blocks], self.loss)
        return replace(self._searches[key], loss=loss or self.loss, match_share=self.match_share, curve=[])

    def windowed(self, windowing: Windowing) -> WindowedSeries:
        """Return the track of the known rows alone."""
        windowed = self.rows.windowed(windowing)
        n, line = self.rows.known, windowed.timeline
        timeline = Timeline(line.times[:n], line.weights[:n], line.segments[:n])
        return replace(windowed, series=head(windowed.series, n), timeline=timeline)

    def _fold(self, windowed: WindowedSeries, block: slice) -> Fold:
        series = windowed.series
        gap = min(series.decorrelation_lag, block.stop - block.start, series.shape[0] // 16)
        if windowed.smoothing.causal:
            row, held_out = max(block.start - gap - 1, windowed.timeline.segment(block.start).start), slice(0, 0)
            row = min(row, block.start - 1)
        else:
            row, held_out = (block.start + block.stop) // 2, slice(max(0, block.start - gap), block.stop + gap)
        train = windowed.local(row, windowed.window(row, held_out=held_out)).moments
        values = windowed.values[block]
        test = RowMoments(values, series.weights[block], train.location, bool(np.isnan(values).any()))
        return Fold(train, test, float(series.weights[block].sum()))

    def score(self, recipe: Family, windowing: Windowing, level: int, loss: Loss) -> float:
        """Return a recipe's held-out loss. The likelihood is that of the rows as they were before any scaling."""
        key = recipe, windowing, level, loss
        if key not in self._losses:
            search = self.search(windowing, level, loss=loss)
            value = search.attempt(recipe, [None] * len(search.folds)).loss
            if loss is likelihood:
                blocks = self.blocks(self._length(level), len(search.folds))
                value += search.mean([self._log_jacobian(search, windowing, block) for block in blocks])
            self._losses[key] = value
            self.record(search, windowing, loss=value, block=self._length(level))
        return self._losses[key]

    def _log_jacobian(self, search: Search, windowing: Windowing, block: slice) -> float:
        """Return what puts a block's likelihood into the units of the unscaled rows."""
        predicted, weights = self.rows.layers.predicted, self.known.weights[block]
        logs = np.log(search.whole.scale * (predicted[block] if windowing.scaled and predicted is not None else 1))
        return float(weights @ (logs * ~np.isnan(read(self.known.values)[block])).mean(axis=1) / weights.sum())

    def record(self, search: Search, windowing: Windowing, **more: float) -> None:
        """Add a search's trials to the curve."""
        self.curve += [{**vars(windowing), **row, **more} for row in search.curve]
