"""Scoring a way of windowing the rows on held-out blocks of time."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.tasks import run_here
from covtide.families.base import Family
from covtide.moments.columns import mean_observed, read
from covtide.preprocess.local import LocalDecomposition, head
from covtide.selection.folds import Fold, local_blocks, make_fold
from covtide.selection.losses import Loss, likelihood
from covtide.selection.search import Search
from covtide.time_varying.completion import completed
from covtide.time_varying.kernels import KERNELS, Smoothing, Timeline
from covtide.time_varying.window_moments import WindowedSeries

_BLOCKS, _LEVEL_RATIO = 12, 3  # blocks at the coarsest level, and how many times shorter those of each next level are
_BLOCKS_PER_BANDWIDTH = 2.5  # at least; longer blocks would remove most of a window, and so favour long bandwidths
_MOST_GAP = 1 / 16  # of the rows, left out beside a block so that training rows are nearly independent of it
_CACHED_SEARCHES = 3


@dataclass(frozen=True)
class Windowing:
    """What cross-validation chooses besides the estimator's settings.

    `within` says where windows end: at "jumps" and between runs, between "runs" alone, or nowhere ("all").
    `scaled` divides the rows by their moving standard deviations.
    """

    bandwidth: float = np.inf
    within: str = "all"
    scaled: bool = False


@dataclass(frozen=True, eq=False)
class PreparedRows:
    """Preprocessed rows and their times. Only the first `known` are tuned on. `runs` are not cut at jumps."""

    decomposition: LocalDecomposition
    times: Array
    runs: Array
    known: int
    smoothing: Smoothing

    def windowed(self, windowing: Windowing, count: int | None = None) -> WindowedSeries:
        """Return the first `count` rows, or all of them, under a windowing."""
        series, predicted = self.decomposition.series, self.decomposition.predicted
        if windowing.scaled:
            series = replace(series, values=read(series.values) / predicted)
        segments = {"jumps": series.runs, "runs": self.runs, "all": np.zeros_like(self.runs)}[windowing.within]
        known = read(series.values)[: self.known]
        reference = np.maximum(mean_observed((known - mean_observed(known)) ** 2), np.finfo(float).tiny)
        smoothing = replace(self.smoothing, bandwidth=windowing.bandwidth)
        timeline = Timeline(self.times[:count], series.weights[:count], segments[:count])
        series = head(series, count) if count else series
        filled = self._completed
        if filled is not None:
            filled = (filled / predicted if windowing.scaled else filled)[:count]
        return WindowedSeries(series, timeline, smoothing, reference, self.decomposition.known.is_reduced, 0, filled)

    @cached_property
    def _completed(self) -> Array | None:
        """The rows with a draw in each gap, made where their variances are constant. None if there is no gap."""
        series, predicted = self.decomposition.series, self.decomposition.predicted
        if not series.gappy:
            return None
        scales = 1.0 if predicted is None else predicted
        return completed(replace(series, values=read(series.values) / scales), self.smoothing.causal) * scales

    @property
    def per_row(self) -> float:
        """The bandwidth that gives one effective row on each side."""
        steps = np.diff(self.times[: self.known])[np.diff(self.runs[: self.known]) == 0]
        return (float(steps.mean()) if steps.any() else 1.0) / KERNELS[self.smoothing.kernel].width


class WindowValidation:
    """Cross-validates any windowing. Settings are stated for all the known rows, and each fold rescales them.

    A held-out block must be short beside the bandwidth, so block lengths come in levels. Two windowings are compared
    on the level of the shorter bandwidth.
    """

    def __init__(self, rows: PreparedRows, loss: Loss, match_share: bool) -> None:
        self.rows, self.loss, self.match_share, self.per_row = rows, loss, match_share, rows.per_row
        self.known = head(rows.decomposition.series, rows.known)
        self.curve: list[dict[str, Any]] = []
        self._searches: dict[Any, Search] = {}
        self._losses: dict[Any, float] = {}

    def level(self, *windowings: Windowing) -> int:
        """Return the coarsest level whose blocks are short enough for all these windowings."""
        shortest = min(windowing.bandwidth for windowing in windowings) / self.per_row
        longest_block = np.clip(shortest / _BLOCKS_PER_BANDWIDTH, 2, self.rows.known / _BLOCKS + 2)
        return max(0, int(np.ceil(np.log(self.rows.known / _BLOCKS / longest_block) / np.log(_LEVEL_RATIO))))

    def _length(self, level: int) -> float:
        return max(1.0, self.rows.known / _BLOCKS / _LEVEL_RATIO**level)

    def search(self, windowing: Windowing, level: int, few: bool = False, loss: Loss | None = None) -> Search:
        """Return the search on a windowing's folds; on `few` of them where a whole path of settings is tried."""
        p = self.known.shape[1]
        # The loss of a larger matrix is less noisy and costs more, so it gets fewer folds. The counts are empirical.
        small = p < cutoffs.FEWER_FOLDS_FROM
        most = (12 if small else 6) if few else (48 if small else 24 if p < cutoffs.MOST_ALWAYS_DECOMPOSED else 12)
        if few and p > cutoffs.MOST_FULLY_SEARCHED:  # windows keep all theirs, or a late jump may go unseen
            most //= 2
        blocks = local_blocks(self.known.runs, self._length(level), most, self.rows.smoothing.causal)
        key = windowing, level, len(blocks)
        if key not in self._searches:
            if len(self._searches) >= _CACHED_SEARCHES:
                del self._searches[next(iter(self._searches))]
            windowed = self.rows.windowed(windowing, self.rows.known)
            folds = run_here(partial(self._fold, windowed), blocks)
            self._searches[key] = Search(windowed.whole(), folds, self.loss, self.match_share)
        return replace(self._searches[key], loss=loss or self.loss, curve=[])

    def _fold(self, windowed: WindowedSeries, block: slice) -> Fold:
        """Return the fold that predicts a block from the window around it, or if causal before it."""
        gap = min(windowed.series.decorrelation_lag, block.stop - block.start, int(_MOST_GAP * self.rows.known))
        if windowed.smoothing.causal:
            # A short block stands for the middle of the horizon.
            lead = (windowed.smoothing.horizon - (block.stop - block.start)) // 2
            gap = max(gap, min(lead, block.start // 2))
            row, held_out = max(block.start - gap - 1, windowed.timeline.segment(block.start).start), slice(0, 0)
            row = min(row, block.start - 1)
        else:
            row, held_out = (block.start + block.stop) // 2, slice(max(0, block.start - gap), block.stop + gap)
        return make_fold(windowed.series, windowed.local(row, windowed.window(row, held_out=held_out)).moments, block)

    def score(self, recipe: Family, windowing: Windowing, level: int, loss: Loss) -> float:
        """Return a recipe's held-out loss. The likelihood is that of the rows as they were before any scaling."""
        key = recipe, windowing, level, loss
        if key not in self._losses:
            search, length = self.search(windowing, level, loss=loss), self._length(level)
            value = search.attempt(recipe, [None] * len(search.folds)).loss
            if loss is likelihood:
                blocks = local_blocks(self.known.runs, length, len(search.folds), self.rows.smoothing.causal)
                value += search.mean([self._log_jacobian(search, windowing, block) for block in blocks])
            self._losses[key] = value
            self.record(search, windowing, loss=value, block=length)
        return self._losses[key]

    def _log_jacobian(self, search: Search, windowing: Windowing, block: slice) -> float:
        """Return the log-Jacobian that puts a block's likelihood into the units of the unscaled rows."""
        predicted, weights = self.rows.decomposition.predicted, self.known.weights[block]
        logs = np.log(search.whole.scale * (predicted[block] if windowing.scaled and predicted is not None else 1))
        return float(weights @ (logs * ~np.isnan(read(self.known.values)[block])).mean(axis=1) / weights.sum())

    def record(self, search: Search, windowing: Windowing, **more: float) -> None:
        """Add a search's trials to the curve."""
        self.curve += [{**vars(windowing), **row, **more} for row in search.curve]
