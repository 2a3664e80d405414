"""The moments of many small regressions, in tasks that each read a few megabytes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.moments.base import Moments
from covtide.solvers.vecchia.regressions import LANES, gathered, multiplied, predicted, regressions

MOST_GATHERED = 1500  # variables; up to here, all of S is cheaper than each regression's own products
_TASK_CELLS, _CACHED_CELLS = 2**20, 2**17  # of the rows that one task reads, and of the moments solved at once


class Neighborhoods(NamedTuple):
    """Some regressions, with all that a worker needs: S, or else (`from_rows`) the rows of their members alone."""

    moments: Moments
    scale: Array  # the unit of each variable
    exposures: Array  # what the nugget is multiplied by, for each variable
    members: Array
    from_rows: bool


def _reads_rows(moments: Moments) -> bool:
    return moments.weights is not None and moments.size > MOST_GATHERED


def in_tasks(moments: Moments, variables: Array) -> list[Array]:
    """Split some variables, or their rows of a table, among tasks."""
    if not _reads_rows(moments):
        return [variables]
    step = max(8 * LANES, _TASK_CELLS // max(round(moments.n_rows), 128))
    return [variables[start : start + step] for start in range(0, len(variables), step)]


def neighborhoods(moments: Moments, scale: Array, exposures: Array, members: Array) -> Neighborhoods:
    """Return the regressions among `members`, with the variables in units of `scale`."""
    if not _reads_rows(moments):
        return Neighborhoods(moments, scale, exposures, members, False)
    used = np.zeros(moments.size + 1, bool)
    used[members] = True
    columns, numbers = np.flatnonzero(used[:-1]), np.empty(len(used), np.int32)
    numbers[columns], numbers[-1] = np.arange(len(columns)), -1
    return Neighborhoods(moments.part(columns), scale[columns], exposures[columns], numbers[members], True)


def local_moments(part: Neighborhoods) -> Iterator[tuple[Array, Array]]:
    """Yield the moments of a few groups of regressions at a time, and the exposures of their members."""
    moments, scale, exposures, members, from_rows = part
    if from_rows:
        block = moments.block(slice(None))
        values = np.zeros((len(scale) + 1, len(block)))
        np.divide(block.T, scale[:, None], out=values[:-1])
    else:
        values = moments.memo(("in units", scale.tobytes()), lambda: moments.dense / np.outer(scale, scale))
    step = LANES * max(1, _CACHED_CELLS // (LANES * members.shape[1] ** 2))
    for start in range(0, len(members), step):
        checkpoint()
        local = (multiplied if from_rows else gathered)(values, some := members[start : start + step])
        padded = np.zeros((len(local) * LANES, some.shape[1]))
        padded[: len(some)] = exposures[some]
        yield local, np.ascontiguousarray(padded.reshape(len(local), LANES, -1).transpose(0, 2, 1))


def regress(part: Neighborhoods, *settings: Any) -> tuple[Array, Array]:
    """Return a row of slopes and a column of variances for each regression, under the `settings` of `regressions`."""
    slopes, variances = zip(*(regressions(*group, *settings) for group in local_moments(part)), strict=True)
    by_row, count = np.concatenate(slopes).transpose(0, 2, 1), len(part.members)
    return by_row.reshape(LANES * len(by_row), by_row.shape[2])[:count], np.hstack(variances)[:, :count]


def held_out(train: Neighborhoods, test: Neighborhoods, recipes: Sequence[tuple[Any, ...]]) -> Array:
    """Return, for each recipe's settings, the variances of `regressions` followed by those of `predicted`."""
    results = []
    for (fitted, exposures), (unseen, _) in zip(local_moments(train), local_moments(test), strict=True):
        fits = (regressions(fitted, exposures, *settings) for settings in recipes)
        results.append([np.concatenate((variances, predicted(unseen, slopes))) for slopes, variances in fits])
    return np.concatenate(results, axis=2)[:, :, : len(train.members)]
