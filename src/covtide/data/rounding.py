"""Telling a column that varies from one that only shows the rounding error of a constant.

The error of an earlier subtraction can be large beside its result: the returns of a fixed-rate account vary by 1e-16
about 1e-4, and the anomalies of a constant by 1e-16 about zero. Size alone cannot tell that from data in tiny units.
But the error lies on a few multiples of a power of two, while measured values use all their digits.
"""

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.columns import Columns

_ULPS = 4  # a few operations leave an error of up to this many units in the last place
_DOUBLE_ERROR = 1e-12  # the most that float64, or text with 15 digits, leaves in numbers of ordinary size
_DOUBLE_SHARE = 1e-8  # of a rate, which that error stays below
_DOUBLE_STEP = 2.0**-30  # the spacing of float64 at several million
_SINGLE_ERROR = 2.0**-12  # eight steps of float32 at a few hundred, as for kelvins
_MOST_STEPS = 2**10  # a long sum can be this many steps off
_MOST_LEVELS = 16  # distinct values that the rounding of float32 takes
_SINGLE = float(np.finfo(np.float32).eps)
_EVEN = 1e-3  # how nearly equal the steps of rounding are
_NEAR = 0.05  # a rate is below this, so the logarithm of a ratio keeps the ratio's spacing this closely


def resolution(table: Columns) -> float:
    """Return the share of a value's size below which a change in it is rounding error."""
    single = getattr(table, "dtype", None) == np.float32
    return _ULPS * float(np.finfo(np.float32 if single else float).eps)


def _step(values: Array) -> Array:
    """Return the largest power of two of which each finite value is a multiple."""
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(float), exponents - 53)


def _negligible(spread: Array, size: Array, share: float) -> Array:
    return spread <= np.maximum(share * size, np.minimum(_DOUBLE_ERROR, _DOUBLE_SHARE * size))


def differ_beyond_rounding(first: Array, second: Array, share: float) -> Array:
    """Say of each pair of values whether it proves that its column varies. `share` is the table's `resolution`."""
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.abs(np.subtract(first, second, dtype=float))
        differ = spread > np.maximum(_SINGLE_ERROR, share * np.abs(first))
    if not differ.all() and len(small := np.flatnonzero(~differ & (spread > 0) & (spread <= _SINGLE_ERROR))):
        spread, size = spread[small], np.abs(first[small]).astype(float)
        stepped = (spread <= 2 * _MOST_STEPS * _step(spread)) | _like_log_ratios(spread, size)
        differ[small] = ~stepped & ~_negligible(spread, size, share)
    return differ


def _like_log_ratios(gaps: Array, size: Array) -> Array:
    """Say whether small gaps between larger values are whole steps of a float32 near 1."""
    steps = gaps / (_SINGLE / 2)
    whole = np.abs(steps - np.round(steps)) <= np.maximum(2 * size, _EVEN) * np.round(steps)  # a logarithm bends them
    return whole & (steps <= _MOST_LEVELS) & (gaps <= _NEAR * size)


def varies(block: Array, share: float) -> Array:
    """Say of each column whether its observed values differ by more than rounding error."""
    low, high = np.fmin.reduce(block), np.fmax.reduce(block)
    if block.dtype.kind != "f":
        return low < high
    result = differ_beyond_rounding(low, high, share)
    for column in np.flatnonzero(~result & (low < high)):
        values = block[:, column].astype(float)
        result[column] = not _is_rounding(values[~np.isnan(values)], share)
    return result


def rows_to_vary(values: Array) -> Array:
    """Return, for each column that ever does, the number of rows that it takes to show beyond doubt that it varies."""
    first = values[np.argmax(~np.isnan(values), axis=0), np.arange(values.shape[1])]
    cells = differ_beyond_rounding(values.ravel(), np.tile(first, len(values)), resolution(values))
    differs = cells.reshape(values.shape)
    return np.argmax(differs, axis=0)[differs.any(axis=0)] + 1


def _is_rounding(values: Array, share: float) -> bool:
    levels = np.unique(values)
    offsets, size = levels[1:] - levels[0], np.abs(levels).max()
    spread, step = offsets[-1], _step(offsets).min()
    if _negligible(spread, size, share) or (step <= _DOUBLE_STEP and size <= _MOST_STEPS * step):
        return True
    if spread > _SINGLE_ERROR or len(levels) > min(_MOST_LEVELS, len(values) / 2):
        return False
    own = _step(levels[levels != 0]).min()
    lost_digits = size * _ULPS * _SINGLE < 2 * own and spread <= _MOST_STEPS * own  # as only a subtraction does
    return bool(lost_digits or spread <= _MOST_LEVELS * step or _like_log_ratios(offsets, size).all())
