"""Finding the large inner products among many vectors, a tile at a time.

Tiles are multiplied in low precision, and everything within a rigorous bound on the rounding error of the cut is
computed again in float64. So the result is that of float64 throughout, at the speed of float32 (float16 on a GPU).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace_of, on_gpu, to_host
from covtide.compute.jit import kernel
from covtide.compute.tasks import checkpoint
from covtide.matrices.pairwise import pairwise_mean

Entries = tuple[DeviceArray, DeviceArray, DeviceArray]  # rows, columns, values
Places = tuple[DeviceArray, DeviceArray]  # rows, columns

_DENSE_SHARE = 0.08  # with this share of a tile's entries wanted, one matrix product beats separate inner products
_POOLED = 0.001  # batches are pooled up to this share of a tile's entries
_GATHERED_CELLS = 2**26
_MEDIANS = 5.2  # times the median size of Gaussian products is exceeded by one in 2,000


@dataclass(frozen=True, eq=False)
class Vectors:
    """One float64 vector to a row, in C order. A product of two rows is divided by that of their `masks`, if any."""

    rows: DeviceArray
    masks: DeviceArray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def products(self, other: "Vectors", i: DeviceArray = None, j: DeviceArray = None) -> DeviceArray:
        """Return the products of the pairs (i, j), or else the table of them all."""
        values = paired_products(self.rows, other.rows, i, j)
        return values if self.masks is None else pairwise_mean(values, paired_products(self.masks, other.masks, i, j))


def paired_products(left: DeviceArray, right: DeviceArray, i: DeviceArray = None, j: DeviceArray = None) -> DeviceArray:
    """Return left[i[k]] · right[j[k]] for each k, or else left @ right.T."""
    if i is None:
        return left @ right.T
    xp = namespace_of(left)
    if not len(i):
        return xp.zeros(0)
    if len(i) > 1000:
        top, bottom, first, last = int(i.min()), int(i.max()) + 1, int(j.min()), int(j.max()) + 1
        if len(i) > _DENSE_SHARE * (bottom - top) * (last - first):
            return (left[top:bottom] @ right[first:last].T)[i - top, j - first]
    if xp is np and not on_gpu():
        return _paired_products(left, right, i.astype(np.intp, copy=False), j.astype(np.intp, copy=False))
    step = max(1, _GATHERED_CELLS // left.shape[1])
    batches = (slice(start, start + step) for start in range(0, len(i), step))
    return xp.concatenate([(left[i[batch]] * right[j[batch]]).sum(axis=1) for batch in batches])


@kernel
def _paired_products(left: Array, right: Array, i: Array, j: Array) -> Array:
    values = np.empty(len(i))
    for k in range(len(i)):
        a, b = left[i[k]], right[j[k]]
        total = 0.0
        for t in range(len(a)):
            total += a[t] * b[t]
        values[k] = total
    return values


def rounding_margin(length: int, precision: Any) -> float:
    """Bound the error in a product of two vectors of norm at most 1, stored in `precision` and summed in float32.

    By Cauchy–Schwarz, rounding the vectors costs one epsilon in all, and each addition one of float32 even if it
    truncates, as tensor cores do. The other epsilons cover the rounding of the result, of partial sums of it, and of
    the cut. The last term is for numbers too small to be normal.
    """
    stored = np.finfo(precision)
    return 5 * float(stored.eps) + length * 2.0**-23 + 2 * length**0.5 * float(stored.smallest_subnormal)


def _low_precision(rows: DeviceArray, precision: Any, factors: Any = 1.0) -> tuple[DeviceArray, float]:
    """Return rows times their `factors`, over the largest norm of those, in low precision; and that norm.

    Zeros pad both axes to a multiple of eight, which vector units need.
    """
    xp = namespace_of(rows)
    count, length = rows.shape
    norm = float((squared_norms(rows) * factors**2).max()) ** 0.5 or 1.0
    rounded = xp.zeros((count + -count % 8, length + -length % 8), precision)
    xp.multiply(rows, xp.asarray(factors / norm).reshape(-1, 1), out=rounded[:count, :length], casting="same_kind")
    return rounded, norm


def _shortened(left: Array, right: Array, least: float) -> tuple[int, Any, Any]:
    """Say how many coordinates a screen needs, and by what factors the vectors make up for the rest.

    If two vectors' last coordinates have norms r and s, their first ones must give at least least − rs, and so at
    least √((least − r²)(least − s²)). Coordinates are dropped while that bound stays above nearly all products.
    """
    length = left.shape[1]
    if min(len(left), len(right)) >= 1024:  # on fewer, this search costs more than it saves
        some, others = left[:: len(left) // 32], right[1 :: len(right) // 256]
        slack = least - _MEDIANS * float(np.median(np.abs(some @ others.T)))
        typical = max(squared_norms(some).mean(), squared_norms(others).mean(), least, 1e-300)
        for share in (1, 0.7, 0.4):
            kept = 8 * int(np.ceil(length * (1 - share * slack / typical) / 8))
            if kept < 0.97 * length:
                tails = [squared_norms(side[:, kept:]) / least for side in (left, right)]
                if max(tail.max() for tail in tails) < 0.9:
                    return kept, (1 - tails[0]) ** -0.5, (1 - tails[1]) ** -0.5
    return length, 1.0, 1.0


def squared_norms(rows: DeviceArray) -> DeviceArray:
    """Return the sum of the squares in each row."""
    return np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(axis=1)


@cache
def _lane_test(xp: Any) -> Any:
    def any_lane_above(words: DeviceArray, magnitudes: Any, offset: Any, signs: Any, none: Any) -> DeviceArray:
        return (((words & magnitudes) + offset) & signs) != none

    return any_lane_above if xp is np else xp.fuse(any_lane_above)


def _reaching(tile: DeviceArray, cut: float) -> DeviceArray:
    """Return the flat positions of the entries of size `cut` or more. The tile is overwritten."""
    xp, flat = namespace_of(tile), tile.ravel()
    if tile.dtype != np.float16:
        return xp.flatnonzero(xp.abs(flat, out=flat) >= cut)
    # Without their signs, floats are ordered as their bits are. So four are tested at once: adding the distance from
    # the cut to the sign bit carries into that bit in just the lanes that reach the cut.
    bits = int(np.float16(cut).view(np.uint16))
    in_lanes = (np.uint64(value * 0x0001_0001_0001_0001) for value in (0x7FFF, 0x8000 - bits, 0x8000, 0))
    words = xp.flatnonzero(_lane_test(xp)(flat.view(np.uint64), *in_lanes))
    lanes = (4 * words[:, None] + xp.arange(4)).ravel()
    return lanes[flat.view(np.uint16)[lanes] & 0x7FFF >= bits]


def large_products(left: Vectors, right: Vectors, least: float, width: int = 1024) -> Iterator[Entries]:
    """Yield every nonzero product of size `least` or more, in batches. Of vectors with themselves, only i < j."""
    xp = namespace_of(left.rows)
    for pool in _pooled(_screened(left, right, least, width), _POOLED * width**2):
        i, j = pool[0] if len(pool) == 1 else map(xp.concatenate, zip(*pool, strict=True))
        wanted = xp.flatnonzero((j < len(right)) & (i < (j if left is right else len(left))))
        i, j = i[wanted], j[wanted]
        values = left.products(right, i, j)
        kept = xp.flatnonzero((xp.abs(values) >= least) & (values != 0))
        yield i[kept], j[kept], values[kept]


def _pooled(batches: Iterator[Places], most: float) -> Iterator[list[Places]]:
    """Group small batches up to a size, since each costs a GPU many calls and waits however small it is."""
    pool: list[Places] = []
    count = 0
    for batch in batches:
        if pool and count + len(batch[0]) > most:
            yield pool
            pool, count = [], 0
        pool.append(batch)
        count += len(batch[0])
    if pool:
        yield pool


def _screened(left: Vectors, right: Vectors, least: float, width: int) -> Iterator[Places]:
    """Yield, for each tile, the places where a product may reach `least`. Some lie in the padding."""
    same = left is right
    xp = namespace_of(left.rows)
    precision = np.float16 if on_gpu() else np.float32
    whole = on_gpu() or left.masks is not None
    length, a_factors, b_factors = (None, 1.0, 1.0) if whole else _shortened(left.rows, right.rows, least)
    a, a_norm = _low_precision(left.rows[:, :length], precision, a_factors)
    b, b_norm = (a, a_norm) if same else _low_precision(right.rows[:, :length], precision, b_factors)
    cut = least / a_norm / b_norm
    if left.masks is not None:
        a_masks, a_norm = _low_precision(left.masks, precision)
        b_masks, b_norm = (a_masks, a_norm) if same else _low_precision(right.masks, precision)
        cut = min(cut * a_norm * b_norm, 1e30)
    elif cut > 1.001:
        return
    margin = rounding_margin(a.shape[1], precision)
    space = xp.empty(min(width, len(a)) * min(width, len(b)), precision)
    for top in range(0, len(left), width):
        for first in range(top if same else 0, len(right), width):
            checkpoint()
            down, across = slice(top, top + width), slice(first, first + width)
            shape = len(a[down]), len(b[across])
            tile = xp.dot(a[down], b[across].T, out=space[: shape[0] * shape[1]].reshape(shape))
            if left.masks is None:
                found = _reaching(tile, max(cut - margin, 0.0))
            else:
                needed = (a_masks[down] @ b_masks[across].T).astype(np.float32, copy=False)
                needed *= cut
                needed -= margin * (1 + cut)
                found = xp.flatnonzero(xp.abs(tile, out=tile) >= needed)
            if len(found):
                yield top + found // shape[1], first + found % shape[1]


def concatenate_entries(batches: Any) -> Entries:
    """Return batches of entries as one, in main memory."""
    parts = [tuple(map(to_host, batch)) for batch in batches]
    nothing = np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0)
    i, j, values = map(np.concatenate, zip(nothing, *parts, strict=True))
    return i, j, values
