"""Thresholding rules, and the held-out Frobenius loss of any number of thresholds in one pass over the entries."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.moments.base import Moments
from covtide.moments.noise import noise_tile
from covtide.moments.pairs import dense_noise, is_dense

_SCAD = 3.7  # Fan and Li (2001)
# From `start` times the threshold u upwards, a rule maps s to slope·s − offset·u·sign(s). Below u it gives zero.
RULES: dict[str, tuple[tuple[float, float, float], ...]] = {
    "hard": ((1, 1, 0),),
    "soft": ((1, 1, 1),),
    "scad": ((1, 1, 1), (2, (_SCAD - 1) / (_SCAD - 2), _SCAD / (_SCAD - 2)), (_SCAD, 1, 0)),
}
_TILE = 1500  # variables on the side of a tile
# A sample has so many pairs for each variable, which is about the count of nonzero entries seen for each neighbour
# that a variable has; and at least so many variables.
_SAMPLED_PAIRS, _LEAST_SAMPLED = 300, 2000


def shrunk(values: Array, levels: Array | float, rule: str) -> Array:
    """Apply a rule to each value at its level."""
    result = np.zeros_like(values)
    for start, slope, offset in RULES[rule]:
        piece = slope * values - offset * levels * np.sign(values) if offset else values
        result = np.where(np.abs(values) >= start * levels, piece, result)
    return result


def frobenius_curve(
    train: Moments, units: Array, test: Moments, scale: Array, thresholds: Sequence[float], rule: str, adaptive: bool
) -> Array:
    """Return the Frobenius loss of each threshold, without repair. `train` is in `units`, and errors in `scale`.

    The rules are piecewise linear, so their squared errors follow from five sums over the entries between each two
    breaks. Where S is too large to hold, the entries are those among a random sample of the variables.
    """
    p, levels = train.size, np.asarray(thresholds, dtype=float)
    pieces = np.array(RULES[rule])
    breaks, places = np.unique(np.outer(pieces[:, 0], levels), return_inverse=True)
    sums = np.zeros((len(breaks) + 1, 6))
    importance, seen = (units / scale) ** 2, 0
    for left, right, values, noise, held_out in _tiles(train, test, adaptive):
        sides = (np.ascontiguousarray(each[side]) for each in (1 / units, importance) for side in (left, right))
        seen += _add_up(values, noise, held_out, *sides, left is right, breaks, sums)
    sums *= p * (p - 1) / seen
    # Row k + 1 of `sums` holds the entries from break k up to the next.
    beyond = np.cumsum(sums[:0:-1], axis=0)[::-1][places.reshape(len(pieces), -1)]
    beyond[:-1] -= beyond[1:].copy()
    own, shared, sizes, agreement, noises, _ = np.moveaxis(beyond, 2, 0)
    slope, offset = pieces[:, 1:2], pieces[:, 2:] * levels
    gains = slope**2 * own - 2 * slope * (shared + offset * sizes) + offset * (2 * agreement + offset * noises)
    diagonal = np.square((train.variances * units**2 - test.variances) / scale**2).sum()
    return (diagonal + sums[:, 5].sum() + gains.sum(axis=0)) / p


def _tiles(train: Moments, test: Moments, adaptive: bool) -> Iterator[tuple]:
    """Yield two sets of variables and, for their tile, the training entries, their noise and the held-out entries."""
    none = np.zeros((0, 0))
    if is_dense(train):
        everything = slice(None)
        yield everything, everything, train.dense, dense_noise(train) if adaptive else none, test.dense
        return
    count = min(train.size, max(_LEAST_SAMPLED, int(np.sqrt(2 * _SAMPLED_PAIRS * train.size))))
    chosen = np.sort(np.random.default_rng(0).choice(train.size, count, replace=False))
    for left, right in combinations_with_replacement(np.array_split(chosen, -(-count // _TILE)), 2):
        values = train.tile(left, right)
        yield left, right, values, noise_tile(train, left, right, values) if adaptive else none, test.tile(left, right)


@kernel
def _add_up(
    values: Array,
    noise: Array,
    held_out: Array,
    row_factors: Array,
    column_factors: Array,
    row_importance: Array,
    column_importance: Array,
    upper: bool,
    breaks: Array,
    sums: Array,
) -> int:
    """Add s², st, c|s|, ct·sign(s), c² and t² to the row of `sums` where |s|/c falls. Return the entries seen."""
    # An even table gives a first guess of the row, which a search would take many steps to find.
    slots = 4096
    density = slots / max(breaks[-1], 1e-300)
    guesses = np.zeros(slots + 1, np.int64)
    for slot in range(1, slots + 1):
        k = guesses[slot - 1]
        while k < len(breaks) and breaks[k] * density < slot:
            k += 1
        guesses[slot] = k
    seen = 0
    for i in range(values.shape[0]):
        for j in range(i + 1 if upper else 0, values.shape[1]):
            s, t = values[i, j], held_out[i, j] * row_factors[i] * column_factors[j]
            c = noise[i, j] if noise.size else 1.0
            size = abs(s) / c
            k = guesses[int(min(size * density, slots))]
            while k < len(breaks) and size >= breaks[k]:
                k += 1
            weight = row_importance[i] * column_importance[j]
            sums[k, 0] += weight * s * s
            sums[k, 1] += weight * s * t
            sums[k, 2] += weight * c * abs(s)
            sums[k, 3] += weight * c * t * np.sign(s)
            sums[k, 4] += weight * c * c * (s != 0)
            sums[k, 5] += weight * t * t
            seen += 1
    return seen
