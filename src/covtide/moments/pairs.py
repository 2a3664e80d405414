"""The large entries of S, found without forming it.

Variables are cut into panels, and each pair of panels is a task that needs the data of those two alone.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.configuration import config
from covtide.compute.device import free_memory, on_gpu, require_on_device, to_host
from covtide.compute.memory import budget, require
from covtide.compute.settings import current
from covtide.compute.tasks import run, workers
from covtide.matrices.products import Vectors, large_products
from covtide.moments.base import Moments
from covtide.moments.noise import LEAST_NOISE, Noise, noise_tile

WHOLE_BYTES = 64  # for each entry, where S is kept whole
_PAIR_BYTES = 160  # at the peak, while a kept pair is stored twice and repaired
_CELL_BYTES = 64  # for each cell of a panel, in a task with two
_PREFETCHED = 40  # entries in each row that a path collects ahead of need
_SAMPLED = 1024  # variables on each side of the tile that predicts the rest


@dataclass(frozen=True, eq=False)
class Pairs:
    """Entries above the diagonal, and the level that each had to reach."""

    rows: Array
    columns: Array
    values: Array
    levels: Array | float

    def matrix(self, size: int, diagonal: Array | None = None) -> sparse.csr_array:
        """Return the symmetric matrix with these entries."""
        index = np.int32 if 2 * len(self.rows) + size < 2**31 else np.int64
        diagonal = np.zeros(0) if diagonal is None else diagonal
        own = np.flatnonzero(diagonal)
        rows = np.concatenate([self.columns, own, self.rows], dtype=index)
        columns = np.concatenate([self.rows, own, self.columns], dtype=index)
        values = np.concatenate([self.values, diagonal[own], self.values])
        return sparse.csr_array((values, (rows, columns)), shape=(size, size))


def is_dense(moments: Moments) -> bool:
    """Whether S is small enough to be kept whole, so that each step of a path can read it again."""
    return moments.weights is None or moments.size <= cutoffs.MOST_SCANNED


def strong_pairs(moments: Moments, least: float) -> sparse.csr_array:
    """Return the nonzero entries of S of size `least` or more, off the diagonal, as a symmetric matrix."""
    return upper_pairs(moments, least).matrix(moments.size)


def upper_pairs(moments: Moments, least: float, adaptive: bool = False) -> Pairs:
    """Return the nonzero entries of size `least` or more: times the noise of each correlation, if `adaptive`."""
    # Tiles give the same entries, so the memory limit may decide here.
    if moments.weights is None or (is_dense(moments) and WHOLE_BYTES * moments.size**2 <= budget()):
        return _from_dense(moments, least, adaptive)
    if adaptive:
        return _by_tiles(moments, least, adaptive)
    # A second call means a path. A lower level then costs little, and saves the next steps their passes.
    passes: list[Pairs] = moments.memo("passes", list)
    if not passes or least < passes[0].levels:
        neighbours = min(_PREFETCHED, budget() / _PAIR_BYTES / moments.size / 4)
        ahead = float(np.quantile(sampled_sizes(moments), max(0, 1 - neighbours / moments.size))) if passes else least
        passes[:] = [_by_tiles(moments, min(least, ahead), adaptive)]
    found = passes[0]
    kept = slice(None) if least == found.levels else np.abs(found.values) >= least
    return Pairs(found.rows[kept], found.columns[kept], found.values[kept], least)


def _by_tiles(moments: Moments, least: float, adaptive: bool) -> Pairs:
    _refuse_if_too_many(moments, least, adaptive)
    panels = _panels(moments, adaptive)
    # The half-size tasks on the diagonal come last, where they fill the idle time of some workers.
    jobs = sorted(combinations_with_replacement(panels, 2), key=lambda job: job[0] is job[1])
    with config(threads=1 if on_gpu() else current().threads):
        found = run(_pairs_between, jobs, least, adaptive, label="Thresholding")
    _require_memory(sum(len(pairs.values) for pairs in found), least)
    return _merged(found, least, adaptive)


def _merged(found: list[Pairs], least: float, adaptive: bool) -> Pairs:
    def together(name: str, kind: Any) -> Array:
        return np.concatenate([np.zeros(0, kind), *(getattr(pairs, name) for pairs in found)], dtype=kind)

    levels = together("levels", float) if adaptive else least
    return Pairs(together("rows", np.int32), together("columns", np.int32), together("values", float), levels)


def dense_noise(moments: Moments) -> Array:
    """Return the noise of every entry of standardised moments."""
    every = slice(None)  # one object for both sides, so that they are measured once
    return moments.memo("noise", lambda: noise_tile(moments, every, every, moments.dense))


def _from_dense(moments: Moments, least: float, adaptive: bool) -> Pairs:
    values = moments.dense
    levels: Any = least * dense_noise(moments) if adaptive else least
    rows, columns = np.divmod(np.flatnonzero((values >= levels) | (values <= -levels)), moments.size)
    kept = rows < columns if least else (rows < columns) & (values[rows, columns] != 0)
    rows, columns = rows[kept], columns[kept]
    return Pairs(rows, columns, values[rows, columns], levels[rows, columns] if adaptive else least)


@dataclass(eq=False)
class _Panel:
    """Neighbouring variables. If `cached`, their vectors are made once for all tasks."""

    moments: Moments
    start: int
    cached: bool
    kept: tuple[Vectors, Noise | None] | None = None

    def load(self, adaptive: bool) -> tuple[Vectors, Noise | None]:
        if self.kept is not None:
            return self.kept
        vectors, weights = self.moments.vectors(), self.moments.weights
        loaded = vectors, Noise.of(vectors, weights) if adaptive and weights is not None else None
        self.kept = loaded if self.cached else None
        return loaded


def _panels(moments: Moments, adaptive: bool) -> list[_Panel]:
    """Choose panels that fit in memory, amortise the cost of reading them, and give every worker several tasks."""
    assert moments.weights is not None
    n, p = len(moments.weights), moments.size
    per_variable = n * _CELL_BYTES * (1 + moments.indefinite + adaptive) / 2
    if on_gpu():
        require_on_device(256 * per_variable, f"Thresholding {n:,} rows")
        width, cached = min(2**17, free_memory() / 4 / per_variable), p * per_variable < free_memory()
    else:
        spread = p / np.sqrt(16 * workers()) if workers() > 1 else p
        limit = budget() / 4 / current().threads / per_variable
        width, cached = min(max(2**22 / n, 1024), max(spread, 512), 2**15, limit), False
    count = -(-p // max(64, int(width)))
    width = 64 * -(-p // (64 * count))
    return [_Panel(moments.part(slice(start, start + width)), start, cached) for start in range(0, p, width)]


def _pairs_between(job: tuple[_Panel, _Panel], least: float, adaptive: bool) -> Pairs:
    left, right = job
    a, a_noise = left.load(adaptive)
    b, b_noise = (a, a_noise) if left.start == right.start else right.load(adaptive)
    tile = 64 * int(np.clip((free_memory() / 4000) ** 0.5 / 16, 1, 256)) if on_gpu() else 1024
    found, count = [], 0
    for i, j, values in large_products(a, b, least * LEAST_NOISE if adaptive else least, tile):
        levels: Any = least
        if a_noise and b_noise:
            levels = least * a_noise.between(b_noise, values, i, j)
            kept = abs(values) >= levels
            i, j, values, levels = i[kept], j[kept], values[kept], to_host(levels[kept])
        found.append(Pairs(to_host(i) + left.start, to_host(j) + right.start, to_host(values), levels))
        count += len(values)
        _require_memory(count, least)
    return _merged(found, least, adaptive)


def sampled_sizes(moments: Moments, adaptive: bool = False) -> Array:
    """Return the sizes of the entries in a random tile off the diagonal, over their noise if `adaptive`."""

    def measure() -> Array:
        assert moments.weights is not None
        count = int(min(np.clip(2**22 // len(moments.weights), 64, _SAMPLED), moments.size // 2))
        left, right = np.sort(np.random.default_rng(0).choice(moments.size, (2, count), replace=False))
        values = moments.tile(left, right)
        return np.abs(values / noise_tile(moments, left, right, values) if adaptive else values).ravel()

    return moments.memo(("sampled sizes", adaptive), measure)


def kept_share(moments: Moments, least: float, adaptive: bool) -> float:
    """Return about what share of the entries off the diagonal `upper_pairs` would keep."""
    if not is_dense(moments):
        return float(np.mean(sampled_sizes(moments, adaptive) >= least))
    some = slice(None, None, 1 + moments.size // 200)
    levels = least * dense_noise(moments)[some] if adaptive else least
    return float(np.mean(np.abs(moments.dense[some]) >= levels))


def _refuse_if_too_many(moments: Moments, least: float, adaptive: bool) -> None:
    everything = moments.size * (moments.size - 1) / 2
    limit = budget() / _PAIR_BYTES / everything
    if limit >= 1:
        return
    sizes = sampled_sizes(moments, adaptive)
    kept = np.count_nonzero((sizes >= least) & (sizes > 0))
    share = (kept - 2 * kept**0.5) / len(sizes)  # a few large entries by chance must not refuse a job that fits
    if share > limit:
        advice = f" A threshold of {1.02 * np.quantile(sizes, 1 - limit / 2):.2g} fits."
        _require_memory(share * everything, least, advice)


def _require_memory(count: float, least: float, hint: str = "") -> None:
    remedy = f"Raise the threshold, or take out what the variables share with FactorCovariance(residual=...).{hint}"
    require(count * _PAIR_BYTES, f"Keeping the {count:,.0f} or so pairs that reach {least:.3g}", remedy)
