"""Exact linear relations among the columns, which make their partial correlations ±1 whatever the data."""

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.inference.diagnosis import listed
from covtide.moments.columns import quantiles

_ROUNDING = 1e-7  # a share of variance that is rounding, in single precision or in a text file
_COARSEST = 1e-2  # the largest share of variance that is put down to rounding, where the values lie on a grid
_FEWEST_EVENTS = 10  # columns that leave their usual value in fewer rows can add up by chance
_INVOLVED = 1e-4  # the least squared weight of a column in a relation
_ROWS_PER_VARIABLE = 1.5  # with fewer, an eigenvalue can be near zero by chance


def refuse_constant_sum(rows: Array) -> None:
    """Raise if the columns add up to a constant, which shows however few the rows are."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    if min(rows.shape) > 2 and _is_rounding(rows.sum(axis=1).var(), rows):
        raise ValueError(
            "The columns sum to zero or to another constant in every row, as after an average reference or with shares "
            "of a total. Each is then fixed by the others, and every partial correlation is −1. Use the data from "
            'before that step, subtract one column from the others and drop it, or test kind="correlation".'
        )


def _is_rounding(variance: float, rows: Array) -> bool:
    """Whether the sum of the columns could have this variance from rounding alone, as to a few decimals."""
    total = rows.var(axis=0).sum()
    if not _ROUNDING * total <= variance < _COARSEST * total:
        return bool(variance < _ROUNDING * total)
    gaps = np.diff(np.sort(rows, axis=0), axis=0)
    steps = gaps.min(axis=0, where=gaps > _ROUNDING * np.sqrt(total), initial=np.inf)
    return bool(variance < 2 * rows.shape[1] * np.median(steps) ** 2 / 12)  # twice that of uniform errors


def refuse_relations(rows: Array, names: pd.Index) -> None:
    """Raise if some column is a combination of several others. A plain copy of one column is allowed."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < _ROWS_PER_VARIABLE * rows.shape[1]:
        return
    columns = np.flatnonzero((rows != quantiles(rows, 0.5)[0]).sum(axis=0) >= _FEWEST_EVENTS)
    if len(columns) < 3:
        return
    gram = np.corrcoef(rows[:, columns].T)
    distinct = ~np.triu(1 - abs(gram) < _ROUNDING, 1).any(axis=0)
    values, vectors = np.linalg.eigh(gram[np.ix_(distinct, distinct)])
    if count := np.count_nonzero(values < _ROUNDING):
        tied = names[columns[distinct][np.square(vectors[:, :count]).sum(axis=1) > _INVOLVED]]
        raise ValueError(
            f"Columns {listed(tied, 6)} are linearly dependent: they span only {len(tied) - count} dimensions, as with "
            "a total beside its parts or after components were removed. Their partial correlations are undefined. "
            f'Drop {count} of them, or test kind="correlation".'
        )
