"""Taking filled values, and their errors, from transformed rows back to the units that came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.transforms import CHANGES, Plan, plan_of

_REACH = 1.96  # standard deviations: a curved transform keeps the width of the 95% interval


def check_invertible(kinds: Sequence[str]) -> None:
    """Refuse transforms after which the errors of filled values would be wrong."""
    if sum(kind in CHANGES for kind in kinds) > 1:
        raise ValueError(f"Filled values can be taken back through only one of {', '.join(CHANGES)}.")


def untransformed(
    filled: Array,
    std: Array,
    given: Array,
    kinds: Sequence[str],
    index: pd.Index | None,
    groups: Any,
    period: int | None,
) -> tuple[Array, Array]:
    """Return the table `given` with its gaps filled, and their standard deviations, from those of its transform."""
    kinds = [kind for kind in kinds if kind != "none"]
    if not kinds:
        return filled, std
    plan = plan_of(kinds[0], groups, period, index, len(given))
    if kinds[1:]:
        later = None if index is None else index[plan.rows]
        filled, std = untransformed(filled, std, plan.apply(given), kinds[1:], later, groups, period)
    values, std = _undone(plan, filled, std, given.astype(float))
    gaps = np.isnan(given)
    return np.where(gaps, values, given), np.where(gaps, np.where(np.isnan(values), np.nan, std), 0)


def _undone(plan: Plan, filled: Array, std: Array, given: Array) -> tuple[Array, Array]:
    if plan.kind == "log":
        return _exponential(filled, std)
    if plan.kind == "anomalies":
        return filled + plan.climatology(given), std
    values, errors = np.empty(given.shape), np.empty(given.shape)
    if plan.before is not None:
        steps, variances = np.zeros(given.shape), np.zeros(given.shape)
        steps[plan.rows] = np.log1p(filled) if plan.kind == "returns" else filled
        variances[plan.rows] = np.square(std / (1 + filled) if plan.kind == "returns" else std)
        levels = given if plan.kind == "diff" else np.log(given)
        for rows in _chains(plan):
            values[rows], errors[rows] = _bridged(levels[rows], steps[rows[1:]], variances[rows[1:]])
        return (values, errors) if plan.kind == "diff" else _exponential(values, errors)
    for rows in plan.runs:
        if plan.times is not None:
            values[rows], errors[rows] = filled[rows] + _line(plan.times[rows, None], given[rows])[0], std[rows]
        elif plan.kind == "standardize":
            values[rows], slopes = _line(filled[rows], given[rows])
            errors[rows] = slopes * std[rows]
        else:
            values[rows], errors[rows] = _quantiles(filled[rows], std[rows], given[rows])
    return values, errors


def _exponential(logs: Array, std: Array) -> tuple[Array, Array]:
    return np.exp(logs), np.exp(logs) * np.sinh(_REACH * std) / _REACH


def _chains(plan: Plan) -> list[Array]:
    """Return the rows of each run of changes, in order of time."""
    assert plan.before is not None
    following = dict(zip(plan.before.tolist(), plan.rows.tolist(), strict=True))
    chains = [[row] for row in (plan.rows[plan.before < 0] if -1 in following else plan.before[:1])]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return [np.array(chain) for chain in chains]


def _bridged(levels: Array, steps: Array, variances: Array) -> tuple[Array, Array]:
    """Add up the steps across each gap, and share what they miss its far end by in proportion to their variances."""
    n, seen = len(levels), ~np.isnan(levels)
    parts = np.nan_to_num(steps), np.nan_to_num(variances), np.isnan(steps)
    total, spread, unknown = (np.pad(np.cumsum(part, axis=0), ((1, 0), (0, 0))) for part in parts)
    rows, columns = np.arange(n)[:, None], np.arange(levels.shape[1])
    before = np.maximum.accumulate(np.where(seen, rows, -1))
    after = np.minimum.accumulate(np.where(seen, rows, n)[::-1])[::-1]
    # At either end of the record, one side stands for both.
    before, after = np.where(before < 0, after, before) % n, np.where(after == n, before, after) % n
    first, last = (before, columns), (after, columns)
    width, travelled = spread[last] - spread[first], np.abs(spread - spread[first])
    share = np.divide(travelled, width, out=np.zeros(levels.shape), where=width > 0)
    offsets = levels - total
    values = total + (1 - share) * offsets[first] + share * offsets[last]
    values[(unknown != unknown[first]) | (unknown != unknown[last])] = np.nan
    return values, np.sqrt(travelled * (1 - share))


def _line(x: Array, y: Array) -> tuple[Array, Array]:
    """Return each column's least-squares line at every x, and its slope."""
    seen = ~np.isnan(y)

    def mean(values: Array) -> Array:
        return np.where(seen, values, 0).sum(axis=0) / np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)

    x = x - mean(x)
    slopes = mean(x * (y - mean(y))) / np.where(mean(x**2) > 0, mean(x**2), np.inf)
    return mean(y) + slopes * x, slopes


def _quantiles(scores: Array, std: Array, given: Array) -> tuple[Array, Array]:
    """Map normal scores to values as the observed cells do."""
    result = np.full((3, *given.shape), np.nan)
    for j in np.flatnonzero(~np.isnan(given).all(axis=0)):
        seen = ~np.isnan(given[:, j])
        points = scores[:, j] + np.outer([0, -_REACH, _REACH], std[:, j])
        result[:, :, j] = np.interp(points, np.sort(scores[seen, j]), np.sort(given[seen, j]))
    return result[0], (result[2] - result[1]) / (2 * _REACH)
