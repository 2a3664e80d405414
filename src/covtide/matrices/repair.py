"""Making an indefinite matrix definite.

The automatic repair works on the off-diagonal part A of the matrix scaled to a unit diagonal. It moves the nonzero
entries of A towards the nearest for which I + A has no eigenvalue below a floor, and then shrinks them all by the
little that is still needed. So the result is definite however far the first stage got.
"""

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
from covtide.matrices.krylov import extreme_eigenvalues, lower_bound, matrix_function
from covtide.matrices.products import paired_products

REPAIRS = ("auto", "floor", None)
_ADMM_PENALTY, _RELAXATION = 10.0, 1.8  # empirical, from sea temperatures and smooth fields
_ADMM_STEPS, _FEWER_ADMM_STEPS, _PROBING_ROUNDS = 10, 6, 12  # limits on the cost; shrinkage does what is left
_OVERSHOOT = 1.5  # of each gradient step, since the probes miss some eigenvectors; a projection converges below 2
_SPAN_MARGIN = 0.03  # of the range of the spectrum, since Lanczos's method underestimates the largest eigenvalue
_MOST_WORK = 3e11  # multiply-adds in sparse products, after which a repair stops refining
_LEAST_FLOOR = 2e-4  # which keeps exact copies invertible
_PAIRWISE_ERROR = 0.2  # over √rows: about the error that scattered missing values give a correlation near 1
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
    """Limit the correlations of pairwise moments, which can reach 1 and beyond by chance."""
    rows, scale = entry_rows(values), np.sqrt(values.diagonal())
    most = scale[rows] * scale[values.indices] * (1 - _PAIRWISE_ERROR / n_rows**0.5)
    most[rows == values.indices] = np.inf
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
    off = np.where(rows == columns, 0, held.data / units)
    enough = floor / 4 if enough is None else enough
    sums = np.bincount(rows, np.abs(off), p)
    if sums.max() <= 1 - enough:  # definite by Gershgorin's theorem
        return values
    size = len(linked := np.flatnonzero(sums))
    matrix = sparse.csr_array((off, columns, held.indptr), shape=held.shape)
    floors, least = np.full(size, floor), np.full(size, enough)
    if n_rows is not None:
        strongest = np.maximum.reduceat(np.abs(off), held.indptr[:-1])[linked]
        floors = np.minimum(floors, floor_limits(strongest, n_rows))
        least = np.minimum(least, floors / 2)
    if is_decomposed(size, held.nnz - p):
        require(80 * size**2, f"Repairing {size:,} variables", "Keep fewer entries, or pass repair=None.")
        dense = _by_admm(to_device((matrix if size == p else matrix[linked][:, linked]).toarray()), floors, least)
        if dense is None:
            return values
        places = np.searchsorted(linked, np.arange(p)).clip(max=size - 1)
        entries = to_host(dense)[places[rows], places[columns]]
    elif (entries := _by_probing(matrix, rows, float(np.median(floors)), float(np.median(least)), rough)) is None:
        return values
    data = np.where(off == 0, held.data, entries * units)
    result = sparse.csr_array((data, columns, held.indptr), shape=held.shape)
    return result if sparse.issparse(values) else result.toarray()


def has_many_entries(size: int, entries: float) -> bool:
    """Whether a matrix has so many off-diagonal entries that sparse products repair it slowly and badly."""
    return entries > size * max(20, size / 100)


def is_decomposed(size: int, entries: float) -> bool:
    """Whether the repair of a matrix with so many off-diagonal entries takes eigendecompositions, at O(size³) each."""
    return size <= cutoffs.MOST_ALWAYS_DECOMPOSED or (size <= cutoffs.MOST_DENSE and has_many_entries(size, entries))


def _by_admm(off: DeviceArray, floors: Array, enough: Array) -> DeviceArray | None:
    """Alternate between the definite matrices and those with the given zeros (ADMM). None if it needs no repair."""
    if is_definite(to_host(off), enough - 1):
        return None
    xp = namespace_of(off)
    pattern, shift = off != 0, xp.diag(to_device(1 - floors))
    patterned, definite, dual = off, off, 0.0
    for _ in range(_ADMM_STEPS if len(off) <= cutoffs.MOST_CUBIC_PER_FOLD else _FEWER_ADMM_STEPS):
        checkpoint()
        target = _RELAXATION * patterned + (1 - _RELAXATION) * definite - dual
        dual = _shortfall(target + shift, 0)
        definite = target + dual
        patterned = pattern * (off + _ADMM_PENALTY * (definite + dual)) / (1 + _ADMM_PENALTY)
        if is_definite(to_host(patterned), floors / 2 - 1):
            return symmetrized(patterned)
    units = to_device((1 - floors / 2) ** -0.5)
    return symmetrized(patterned) * _shrinkage(float(xp.linalg.eigvalsh(patterned * units * units[:, None])[0]), 0)


def _shrinkage(lowest: float, floor: float) -> float:
    """Return the factor on an off-diagonal part A, of this least eigenvalue, that brings I + A to half the floor."""
    return min(1.0, (1 - floor / 2) / -lowest)


def _by_probing(off: sparse.csr_array, rows: Array, floor: float, enough: float, rough: bool) -> Array | None:
    """Return new entries for a matrix too large to decompose, from products alone. None if it needs no repair.

    A polynomial turns random vectors Y into mixtures of the eigenvectors below the floor. Each round then moves the
    entries along YYᵀ, the gradient of tr YᵀAY, a little beyond where that is high enough.
    """
    xp, p = namespace(), off.shape[0]
    matrix = sparse_to_device(off)
    i, j, nonzero = to_device(rows), to_device(off.indices, np.intp), to_device(off.data != 0)
    diagonal = xp.flatnonzero(i == j)
    most_steps = int(np.clip(_MOST_WORK / 40 / off.nnz, 60, 600))

    def root_shortfall(eigenvalues: Array) -> Array:
        return np.sqrt(np.maximum(level - eigenvalues, 0))

    def lowest(wanted: float, slack: float) -> float:
        span = low, high + _SPAN_MARGIN * (high - low)
        return low if rough else lower_bound(matrix, diagonal, span, max(low - wanted, slack), most_steps)

    low, high = extreme_eigenvalues(matrix)
    if low >= enough - 1 and lowest(0.6 * enough - 1, 0) >= enough / 2 - 1:
        return None
    i, j = xp.minimum(i, j), xp.maximum(i, j)  # so that an entry and its mirror image move exactly alike
    count = 8 * int(np.clip(off.nnz / p / 16, 1, 12))
    rng, work = np.random.default_rng(0), 0
    for _ in range(_PROBING_ROUNDS):
        if low >= floor / 2 - 1 or work > _MOST_WORK:
            break
        # The most negative eigenvalues come first: a few probes cannot separate them from many that are slightly low.
        level = min(floor - 1, low / 2 - 0.2)
        span = low - 0.2 * (level - low) - 0.002 * (high - low), high + _SPAN_MARGIN * (high - low)
        degree = int(min(3 * np.sqrt((span[1] - span[0]) / (level - span[0])), 100)) + 1
        signs = np.unpackbits(rng.integers(256, size=(p, count // 8), dtype=np.uint8), axis=1)
        probes = to_device(signs).astype(float) - 0.5
        probes = xp.ascontiguousarray(matrix_function(matrix, diagonal, root_shortfall, span, degree, probes))
        gradient = paired_products(probes, probes, i, j) * nonzero
        deficit = float((floor - 1) * (probes * probes).sum() - gradient @ matrix.data)
        matrix.data += _OVERSHOOT * max(deficit, 0.0) / float(gradient @ gradient) * gradient
        low, high = extreme_eigenvalues(matrix)
        work += degree * count * off.nnz
    return to_host(matrix.data) * _shrinkage(lowest(floor / 2 - 1, floor / 5), floor)
