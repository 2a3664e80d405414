"""Splitting a graphical lasso into independent parts, and putting their solutions together."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.matrices.base import square_csr
from covtide.solvers import scans


def group_components(labels: Array, size: int = 128) -> tuple[Array, list[Array]]:
    """Return the isolated variables, and sorted groups of the rest that are each made of whole components.

    `labels` numbers each variable's component. Small components share a group of about `size` variables, since a
    solve has a fixed cost.
    """
    sizes = np.bincount(labels)
    own = sizes[labels]
    isolated, joined = np.flatnonzero(own == 1), np.flatnonzero(own > 1)
    if len(joined) <= size:
        return isolated, [joined] if len(joined) else []
    small = np.cumsum(np.where((sizes > 1) & (sizes < size), sizes, 0))
    group = np.where(own < size, -1 - small[labels] // size, labels)
    order = joined[np.argsort(group[joined], kind="stable")]
    return isolated, np.split(order, np.flatnonzero(np.diff(group[order])) + 1)


def submatrix(matrix: Array, members: Array) -> Array:
    """Return the rows and columns of sorted `members`; no copy is made if they are all."""
    return matrix if len(members) == len(matrix) else scans.submatrix(matrix, members)


def assemble(
    isolated: Array, variances: Array, groups: Sequence[Array], precisions: Sequence[sparse.csr_array]
) -> sparse.csr_array:
    """Return the whole Θ from that of each group. An isolated variable gets the inverse of its variance."""
    p = len(variances)
    rows, columns, values = [isolated], [isolated], [1 / variances[isolated]]
    for members, precision in zip(groups, precisions, strict=True):
        rows.append(np.repeat(members, np.diff(precision.indptr)))
        columns.append(members[precision.indices])
        values.append(precision.data)
    every = np.concatenate(rows)
    order, indptr = np.argsort(every, kind="stable"), np.zeros(p + 1, np.int32)  # each row's columns rise already
    np.cumsum(np.bincount(every, minlength=p), out=indptr[1:])
    return square_csr(np.concatenate(values)[order], np.concatenate(columns, dtype=np.int32)[order], indptr)
