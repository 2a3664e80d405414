"""Making an indefinite matrix definite.

The automatic repair works on the off-diagonal part A of the matrix scaled to a unit diagonal. It moves the nonzero
entries of A towards the nearest for which I + A has no eigenvalue below a floor, and then shrinks them all by the
little that is still needed. So the result is definite however far the first stage got.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace, namespace_of, sparse_to_device, to_device, to_host
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import entry_rows, symmetrized
from covtide.matrices.factorizations import is_definite
from covtide.matrices.krylov import extremes, filtered, lower_bound
from covtide.matrices.products import paired_products

REPAIRS = ("auto", "floor", None)
_STIFFNESS, _RELAXATION = 10.0, 1.8  # of the alternating directions; tuned on sea temperatures and smooth fields
_MOST_WORK = 3e11  # multiply-adds in sparse products, after which a repair stops refining
_LEAST_FLOOR = 2e-4  # which keeps exact copies invertible
_PAIRWISE = 0.2  # over √rows: about the error that scattered gaps give a correlation near 1
_STANDARD_ERRORS = 2.0  # by which a sample correlation may overstate the true one


def floor_eigenvalues(values: DeviceArray, floor: float) -> DeviceArray:
    """Raise every eigenvalue below `floor` to it (Chen, Xu and Wu 2013, eq. 32)."""
    return symmetrized(values + _shortfall(values, floor))


def _shortfall(values: DeviceArray, floor: float) -> DeviceArray:
    """Return the positive part of floor·I − values."""
    xp = namespace_of(values)
    eigenvalues, vectors = xp.linalg.eigh(values)
    low = int((eigenvalues < floor).sum())
    root = vectors[:, :low] * xp.sqrt(floor - eigenvalues[:low])
    return root @ root.T


def keep_variances(values: Array, floor: float) -> Array:
    """Floor the eigenvalues of the correlation matrix, then restore the variances. Zeros fill in."""
    scale = np.sqrt(values.diagonal())
    floored = floor_eigenvalues(values / np.outer(scale, scale), floor)
    scale = scale / np.sqrt(floored.diagonal())
    return floored * np.outer(scale, scale)


def lower_confidence_bounds(sizes: Array, n_rows: float) -> Array:
    """Return lower confidence bounds on correlations of these sizes from so many independent rows, by Fisher's z."""
    error = _STANDARD_ERRORS / np.sqrt(max(n_rows - 3, 1e-6))
    return np.tanh(np.arctanh(np.minimum(sizes, 1 - 1e-12)) - error).clip(0)


def floor_limits(strongest: Array, n_rows: float) -> Array:
    """Return the highest floor for each variable, from its strongest correlation: a floor f caps it at 1 − f."""
    return np.maximum(1 - strongest, (1 - lower_confidence_bounds(strongest, n_rows)) / 2).clip(_LEAST_FLOOR)


def clip_correlations(values: sparse.csr_array, n_rows: float) -> sparse.csr_array:
    """Limit the correlations of pairwise moments, which chance alone can carry to 1 and beyond."""
    rows, scale = entry_rows(values), np.sqrt(values.diagonal())
    most = np.where(rows == values.indices, np.inf, scale[rows] * scale[values.indices] * (1 - _PAIRWISE / n_rows**0.5))
    return sparse.csr_array((values.data.clip(-most, most), values.indices, values.indptr), shape=values.shape)


def model_near_copies(values: sparse.csr_array, copies: sparse.csr_array) -> sparse.csr_array:
    """Return definite correlations in which each group of near copies is one shared signal plus noise.

    `copies` holds the correlations that link them. A group is left alone unless some member is linked to all the rest.
    """
    p, sizes = values.shape[0], abs(copies)
    labels = connected_components(copies, directed=False)[1]
    order = np.lexsort((-sizes.sum(axis=1), labels))
    hubs = order[np.searchsorted(labels[order], labels)]
    hubs = np.where(np.diff(copies.indptr)[hubs] == np.bincount(labels)[labels] - 1, hubs, np.arange(p))
    grouped = np.bincount(hubs, minlength=p)[hubs] > 1
    own = np.where(grouped, np.sqrt(sizes.max(axis=1).toarray().ravel()[hubs]), 1)
    loadings = np.where(hubs == np.arange(p), own, copies[np.arange(p), hubs] / own)
    loadings = np.where(grouped, loadings.clip(_LEAST_FLOOR - 1, 1 - _LEAST_FLOOR), 1)
    members = sparse.csr_array((np.sign(loadings), (np.arange(p), hubs)), shape=(p, p))
    signals = members.T @ values @ members
    spread = sparse.diags_array(np.abs(loadings) / np.sqrt(signals.diagonal()[hubs])) @ members
    upper = sparse.triu(spread @ signals @ spread.T, 1)
    return sparse.csr_array(upper + upper.T + sparse.eye_array(p))


def repaired(
    values: Any,
    method: str | None,
    floor: float = 0.05,
    enough: float | None = None,
    rough: bool = False,
    n_rows: float | None = None,
) -> Any:
    """Return a symmetric array or CSR array with a positive diagonal, made positive definite.

    "auto" keeps the zeros, the diagonal and the kind of array. On the scale of correlations, a matrix whose least
    eigenvalue is `enough` (a quarter of `floor` unless given) comes back as it is, and any other gets at least half
    of `floor`. "floor" raises the eigenvalues to `floor`, in the units of the matrix, and gives a dense array.
    If `rough`, the least eigenvalue of a large matrix is estimated and not bounded: enough for comparing losses.
    Given the `n_rows` behind the matrix, each variable's floor is lowered to its `floor_limits`; of a large sparse
    matrix, the one floor to their median.
    """
    if method is None:
        return values
    p = values.shape[0]
    if method == "floor":
        require(40 * p**2, f'repair="floor" on {p:,} variables', 'Use repair="auto", which keeps the matrix sparse.')
        return to_host(floor_eigenvalues(to_device(values.toarray() if sparse.issparse(values) else values), floor))

    held = sparse.csr_array(values)
    held.sum_duplicates()  # a GPU would put the entries in order itself
    rows, columns = entry_rows(held), held.indices
    scale = np.sqrt(held.diagonal())
    units = scale[rows] * scale[columns]
    links = np.where(rows == columns, 0, held.data / units)
    enough = floor / 4 if enough is None else enough
    sums = np.bincount(rows, np.abs(links), p)
    if sums.max() <= 1 - enough:  # Gershgorin's circles settle it
        return values
    linked = np.flatnonzero(sums)
    matrix = sparse.csr_array((links, columns, held.indptr), shape=held.shape)
    floors, least = np.full(len(linked), floor), np.full(len(linked), enough)
    if n_rows is not None:
        strongest = np.maximum.reduceat(np.abs(links), held.indptr[:-1])[linked]
        floors = np.minimum(floors, floor_limits(strongest, n_rows))
        least = np.minimum(least, floors / 2)
    if is_decomposed(len(linked), held.nnz - p):
        require(
            80 * len(linked) ** 2, f"Repairing {len(linked):,} variables", "Keep fewer entries, or pass repair=None."
        )
        dense = _by_projection(to_device(matrix[linked][:, linked].toarray()), floors, least)
        if dense is None:
            return values
        places = np.searchsorted(linked, np.arange(p)).clip(max=len(linked) - 1)
        mended = to_host(dense)[places[rows], places[columns]]
    elif (mended := _by_probing(matrix, rows, float(np.median(floors)), float(np.median(least)), rough)) is None:
        return values
    data = np.where(links == 0, held.data, mended * units)
    result = sparse.csr_array((data, columns, held.indptr), shape=held.shape)
    return result if sparse.issparse(values) else result.toarray()


def has_many_entries(size: int, entries: float) -> bool:
    """Whether a matrix has so many off-diagonal entries that sparse products repair it slowly and badly."""
    return entries > size * max(20, size / 100)


def is_decomposed(size: int, entries: float) -> bool:
    """Whether the repair of a matrix with so many off-diagonal entries takes eigendecompositions, at O(size³) each."""
    return size <= cutoffs.MOST_ALWAYS_DECOMPOSED or (size <= cutoffs.MOST_DENSE and has_many_entries(size, entries))


def _by_projection(links: DeviceArray, floors: Array, enough: Array) -> DeviceArray | None:
    """Alternate between the definite matrices and those with the given zeros (ADMM). None if all is well."""
    if is_definite(to_host(links), enough - 1):
        return None
    xp = namespace_of(links)
    pattern, room = links != 0, xp.diag(to_device(1 - floors))
    patterned, definite, lift = links, links, 0.0
    for _ in range(10 if len(links) <= 1500 else 6):
        checkpoint()
        aim = _RELAXATION * patterned + (1 - _RELAXATION) * definite - lift
        lift = _shortfall(aim + room, 0)
        definite = aim + lift
        patterned = pattern * (links + _STIFFNESS * (definite + lift)) / (1 + _STIFFNESS)
        if is_definite(to_host(patterned), floors / 2 - 1):
            return symmetrized(patterned)
    units = to_device((1 - floors / 2) ** -0.5)
    return symmetrized(patterned) * _shrinkage(float(xp.linalg.eigvalsh(patterned * units * units[:, None])[0]), 0)


def _shrinkage(lowest: float, floor: float) -> float:
    """Return the factor on links with this least eigenvalue that brings that of I + links to half the floor."""
    return min(1.0, (1 - floor / 2) / -lowest)


def _depth(level: float, eigenvalues: Array) -> Array:
    """Weigh eigenvectors so that their outer products add up to the shortfall below a level."""
    return np.sqrt(np.maximum(level - eigenvalues, 0))


def _by_probing(links: sparse.csr_array, rows: Array, floor: float, enough: float, rough: bool) -> Array | None:
    """Return new entries for a matrix too large to decompose, from products with it alone. None if all is well.

    A polynomial turns random vectors Y into mixtures of the offending eigenvectors, wherever those lie. Each round
    then moves the entries along YYᵀ, the quickest way to raise tr YᵀAY, a little beyond where that is high enough.
    """
    xp, p = namespace(), links.shape[0]
    matrix = sparse_to_device(links)
    i, j, free = to_device(rows), to_device(links.indices, np.intp), to_device(links.data != 0)
    diagonal = xp.flatnonzero(i == j)
    most_steps = int(np.clip(_MOST_WORK / 40 / links.nnz, 60, 600))

    def lowest(wanted: float, slack: float) -> float:
        span = low, high + 0.03 * (high - low)
        return low if rough else lower_bound(matrix, diagonal, span, max(low - wanted, slack), most_steps)

    low, high = extremes(matrix)
    if low >= enough - 1 and lowest(0.6 * enough - 1, 0) >= enough / 2 - 1:
        return None
    i, j = xp.minimum(i, j), xp.maximum(i, j)  # so that an entry and its mirror image move exactly alike
    count = 8 * int(np.clip(links.nnz / p / 16, 1, 12))
    rng, work = np.random.default_rng(0), 0
    for _ in range(12):
        if low >= floor / 2 - 1 or work > _MOST_WORK:
            break
        # Deep eigenvalues come first: a few vectors cannot tell them from a crowd of shallow ones.
        level = min(floor - 1, low / 2 - 0.2)
        span = low - 0.2 * (level - low) - 0.002 * (high - low), high + 0.03 * (high - low)
        degree = int(min(3 * np.sqrt((span[1] - span[0]) / (level - span[0])), 100)) + 1
        signs = np.unpackbits(rng.integers(256, size=(p, count // 8), dtype=np.uint8), axis=1)
        probes = to_device(signs).astype(float) - 0.5
        probes = xp.ascontiguousarray(filtered(matrix, diagonal, partial(_depth, level), span, degree, probes))
        slope = paired_products(probes, probes, i, j) * free
        missing = float((floor - 1) * (probes * probes).sum() - slope @ matrix.data)
        matrix.data += 1.5 * max(missing, 0.0) / float(slope @ slope) * slope
        low, high = extremes(matrix)
        work += degree * count * links.nnz
    return to_host(matrix.data) * _shrinkage(lowest(floor / 2 - 1, floor / 5), floor)
