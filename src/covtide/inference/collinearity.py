"""Exact linear relations among the columns, which make their partial correlations ±1 whatever the data."""

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.moments.columns import quantiles

_ROUNDING = 1e-7  # a share of variance that is rounding, in single precision or in a text file
_FEWEST_EVENTS = 10  # columns that leave their usual value in fewer rows can add up by chance
_INVOLVED = 1e-4  # the least squared weight of a column in a relation
_MOST_NAMED = 6


def refuse_constant_sum(rows: Array) -> None:
    """Raise if the columns add up to a constant, which shows however few the rows are."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    if min(rows.shape) > 2 and rows.sum(axis=1).var() < _ROUNDING * rows.var(axis=0).sum():
        raise ValueError(
            "The columns sum to zero or to another constant in every row, as after an average reference or with shares "
            "of a total. Each is then fixed by the others, and every partial correlation is −1. Use the data from "
            'before that step, subtract one column from the others and drop it, or test kind="correlation".'
        )


def refuse_relations(rows: Array, names: pd.Index) -> None:
    """Raise if some column is a combination of several others. A plain copy of one column is allowed."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < 1.5 * rows.shape[1]:
        return
    columns = np.flatnonzero((rows != quantiles(rows, 0.5)[0]).sum(axis=0) >= _FEWEST_EVENTS)
    if len(columns) < 3:
        return
    gram = np.corrcoef(rows[:, columns].T)
    distinct = ~np.triu(1 - abs(gram) < _ROUNDING, 1).any(axis=0)
    values, vectors = np.linalg.eigh(gram[np.ix_(distinct, distinct)])
    if count := np.count_nonzero(values < _ROUNDING):
        tied = names[columns[distinct][np.square(vectors[:, :count]).sum(axis=1) > _INVOLVED]]
        more = f" and {len(tied) - _MOST_NAMED} more" if len(tied) > _MOST_NAMED else ""
        listed = ", ".join(map(str, tied[:_MOST_NAMED])) + more
        raise ValueError(
            f"Columns {listed} are linearly dependent: they span only {len(tied) - count} dimensions, as with a total "
            "beside its parts or after components were removed. Their partial correlations are undefined. "
            f'Drop {count} of them, or test kind="correlation".'
        )
