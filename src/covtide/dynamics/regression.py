"""Regressions of each row on those before it. Every series has its own lags; the rest is sparse, shrunk or low-rank.

All work on standardised, complete rows. Each path runs from the most regularised fit to the least.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import count

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.dynamics.kernels import add_own_lags, products_with_present
from covtide.dynamics.transition import Transition, lagged
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.lasso.solver import lassos

_OWN_RIDGE = 1e-10  # keeps the own lags of a periodic or locally constant series solvable
_LEAST_EIGENVALUE = 1e-11  # of the largest; a component of the past below this is rounding error
_RIDGES = 10 ** np.arange(
    3, -9.1, -1 / 3
)  # for each predictor: the noise variance over the variance that the past explains
_RANKS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128)
_FIRST_PENALTY, _PENALTY_STEP = 5.0, 0.8  # in standard errors of a correlation; chance alone seldom reaches the first
_OWN_PENALTY = 0.1  # as a share of the others': own lags give way to the links, but keep their pooling otherwise
_UNPENALIZED_FROM = 2.0  # times the penalty: the size at which a link is refitted with no penalty at all
_MOST_LINKS = 60  # for each target on average; a denser lasso is slow, and the ridge does as well
_LEAST_PENALTY = 0.2  # in standard errors; the lasso is then close to least squares
_BLOCK_CELLS = 2**22  # of lagged rows that are held at a time

# A setting, and a call that returns its fit. Each call must be made before the path goes on, or not at all.
Path = Iterator[tuple[float, Callable[[], Transition]]]


@dataclass(eq=False)
class Rows:
    """Some `rows` of a table, each with `depth` earlier ones in its run, and the sums of their lagged products.

    Where they are the first of `parts` less the second, their sums are found by subtraction.
    """

    values: Array
    rows: Array
    depth: int
    parts: "tuple[Rows, Rows] | None" = None
    _products: dict[tuple[int, int], Array] = field(default_factory=dict)
    _gram: dict[int, Array] = field(default_factory=dict)
    _components: dict[tuple[int, int], tuple[Array, Array]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @cached_property
    def own_products(self) -> Array:
        """The products among lags 0 to `depth` of each series, as p × (depth + 1) × (depth + 1)."""
        if self.parts:
            return self.parts[0].own_products - self.parts[1].own_products
        found = np.empty((self.size, self.depth + 1, self.depth + 1))
        found[:, 0] = found[:, :, 0] = products_with_present(self.values, self.rows, self.depth).T
        # One lag further back on both sides, a sum gains the row before each stretch of rows, and loses its last.
        breaks = np.flatnonzero(np.diff(self.rows) != 1)
        change = self._among_lags(self.rows[np.r_[0, breaks + 1]] - 1) - self._among_lags(self.rows[np.r_[breaks, -1]])
        for lag in range(self.depth):
            found[:, lag + 1, 1:] = found[:, lag, :-1] + change[:, lag]
        return found

    def _among_lags(self, rows: Array) -> Array:
        """Return the products among lags 0 to `depth` − 1 of each series, over some rows."""
        total = np.zeros((self.size, self.depth, self.depth))
        for some in np.array_split(rows, 1 + len(rows) * self.depth * self.size // _BLOCK_CELLS):
            stacked = np.ascontiguousarray(self.values[some - np.arange(self.depth)[:, None]].transpose(2, 0, 1))
            total += stacked @ stacked.transpose(0, 2, 1)
        return total

    def products(self, cross_lags: int, lags: int) -> Array:
        """Return the products of lags 1 to `cross_lags` of all series with their lags 0 to `lags`."""
        p = self.size
        for (cross, own), held in self._products.items():
            if cross >= cross_lags and own >= lags:
                return held[: cross_lags * p, : (lags + 1) * p]
        if self.parts:
            return self.parts[0].products(cross_lags, lags) - self.parts[1].products(cross_lags, lags)
        total = np.zeros((cross_lags * p, (lags + 1) * p))
        for rows in np.array_split(self.rows, 1 + len(self.rows) * total.shape[1] // _BLOCK_CELLS):
            stacked = lagged(self.values, rows, range(lags + 1))
            total += stacked[:, p : (cross_lags + 1) * p].T @ stacked
        self._products = {(cross_lags, lags): total}
        return total

    def gram(self, cross_lags: int) -> Array:
        """Return the mean products among lags 1 to `cross_lags` of all series, with a tiny ridge."""
        if cross_lags not in self._gram:
            self._gram, n = {}, len(self.rows)
            if self.is_tall(cross_lags):
                gram = self.products(cross_lags, cross_lags)[:, self.size :] / n
            else:
                past = lagged(self.values, self.rows, range(1, cross_lags + 1)) / np.sqrt(n)
                gram = past.T @ past
            gram.flat[:: len(gram) + 1] += _OWN_RIDGE
            self._gram = {cross_lags: gram}
        return self._gram[cross_lags]

    @cached_property
    def patterns(self) -> Array:
        """The leading EOFs, as orthonormal rows."""
        values, products = self._decomposed(1, 1)
        return (products[:, 1] / np.sqrt(values[:, None]))[: _RANKS[-1]]

    def is_tall(self, cross_lags: int) -> bool:
        return len(self.rows) > cross_lags * self.size

    def components(self, cross_lags: int, lags: int) -> tuple[Array, Array]:
        """Return the eigenvalues of the past, largest first, and the products of its unit scores with lags 0 to `lags`.

        The products are components × (lags + 1) × p.
        """
        if (cross_lags, lags) not in self._components:
            self._components = {(cross_lags, lags): self._decomposed(cross_lags, lags)}
        return self._components[cross_lags, lags]

    def _decomposed(self, cross_lags: int, lags: int) -> tuple[Array, Array]:
        p, tall = self.size, self.is_tall(cross_lags)
        table = self.products(cross_lags, lags) if tall else lagged(self.values, self.rows, range(lags + 1))
        past = table[:, p : (cross_lags + 1) * p]
        values, vectors = np.linalg.eigh(past if tall else past @ past.T)
        kept = np.flatnonzero(values > _LEAST_EIGENVALUE * values[-1])[::-1]
        products = (vectors[:, kept] / (np.sqrt(values[kept]) if tall else 1)).T @ table
        return values[kept], products.reshape(len(kept), lags + 1, p)


def _solve_own(products: Array, pooling: float, n_rows: int) -> Array:
    """Return each series' own coefficients, from its products mixed with a share `pooling` of those of all series."""
    ridge = _OWN_RIDGE * n_rows * np.eye(products.shape[1] - 1)
    mixed = (1 - pooling) * products + pooling * products.mean(axis=0)
    return np.ascontiguousarray(np.linalg.solve(mixed[:, 1:, 1:] + ridge, mixed[:, 1:, :1])[..., 0].T)


def _own(train: Rows, lags: int, pooling: float) -> Array:
    return _solve_own(train.own_products[:, : lags + 1, : lags + 1], pooling, len(train.rows))


def separate_path(train: Rows, cross_lags: int, lags: int, pooling: float) -> Path:
    """Yield the one fit in which each series depends on its own past alone."""
    yield 0.0, lambda: Transition.of(_own(train, lags, pooling))


def _filtered(train: Rows, cross_lags: int, lags: int, pooling: float, shares: Array) -> Transition:
    """Fit the own lags together with the leading components of the past, each shrunk to its share.

    The components are eliminated first (Frisch and Waugh), which leaves a small system for each series.
    """
    values, products = (each[: len(shares)] for each in train.components(cross_lags, lags))
    explained = np.ascontiguousarray((products * np.sqrt(shares)[:, None, None]).transpose(2, 1, 0))
    left = train.own_products[:, : lags + 1, : lags + 1] - explained @ explained.transpose(0, 2, 1)
    own = _solve_own(left, pooling, len(train.rows))
    loadings = (products[:, 0] - np.einsum("rkj,kj->rj", products[:, 1:], own)).T * (shares / values)
    return Transition.of(own, factors=(loadings, products[:, 1 : cross_lags + 1].reshape(len(values), -1)))


def shrunk_path(train: Rows, cross_lags: int, lags: int, pooling: float) -> Path:
    """Yield ridge regressions. The setting is the penalty on the sum of squared coefficients, for each predictor."""
    values = train.components(cross_lags, lags)[0]
    for ridge in _RIDGES:
        shares = values / (values + ridge * cross_lags * train.size)
        yield ridge, partial(_filtered, train, cross_lags, lags, pooling, shares)


def low_rank_path(train: Rows, cross_lags: int, lags: int, pooling: float) -> Path:
    """Yield regressions on the leading components of the past. The setting is their number."""
    most = min(len(train.components(cross_lags, lags)[0]) - lags, len(train.rows) // 2)
    for rank in (rank for rank in _RANKS if rank <= most):
        yield rank, partial(_filtered, train, cross_lags, lags, pooling, np.ones(rank))


def factor_path(train: Rows, cross_lags: int, lags: int, pooling: float) -> Path:
    """Yield autoregressions of the leading EOFs, with own lags for what they leave. The setting is their number.

    Both parts reach `cross_lags` rows back.
    """
    most = min(len(train.patterns) - 1, len(train.rows) // (2 * cross_lags))
    for rank in (rank for rank in _RANKS if rank <= most):
        yield rank, partial(_factor_fit, train, cross_lags, pooling, train.patterns[:rank])


def _factor_fit(train: Rows, lags: int, pooling: float, patterns: Array) -> Transition:
    n, rank = len(train.rows), len(patterns)
    scores = train.values @ patterns.T
    products = Rows(scores, train.rows, lags).products(lags, lags)
    slopes = np.linalg.solve(products[:, rank:] + _OWN_RIDGE * n * np.eye(lags * rank), products[:, :rank])
    left = scores @ patterns
    own = _own(Rows(np.subtract(train.values, left, out=left), train.rows, lags), lags, pooling)
    loadings = patterns.T @ slopes.T - np.hstack(list(own[:, :, None] * patterns.T))
    return Transition.of(own, factors=(loadings, np.kron(np.eye(lags), patterns)))


def _left_by_own(train: Rows, own: Array, cross_lags: int) -> tuple[Array, Array]:
    """Return the covariances of the past with the errors of the own lags, at unit scale, and that scale."""
    (lags, p), n = own.shape, len(train.rows)
    errors = train.values[train.rows]
    add_own_lags(train.values, train.rows, -own, errors)
    noise = np.maximum(np.sqrt(np.einsum("tj,tj->j", errors, errors) / n), 1e-12)
    if not train.is_tall(cross_lags):
        return (errors / (n * noise)).T @ lagged(train.values, train.rows, range(1, cross_lags + 1)), noise
    products = train.products(cross_lags, lags).reshape(cross_lags * p, lags + 1, p)
    left = products[:, 0] - np.einsum("rkj,kj->rj", products[:, 1:], own)
    return np.ascontiguousarray((left / (n * noise)).T), noise


def sparse_path(train: Rows, cross_lags: int, lags: int, pooling: float, refit: bool = False) -> Path:
    """Yield lassos on what the own lags leave. The setting is the penalty, in standard errors of a correlation.

    With `refit`, each lasso is solved again with less penalty on its large links (one step of Zhang's MCP).
    """
    p, n, own = train.size, len(train.rows), _own(train, lags, pooling)
    parts = np.array_split(np.arange(p), 1 + cross_lags * p * p // _BLOCK_CELLS)
    plain, second = ([Coefficients.empty((len(part), cross_lags * p)) for part in parts] for _ in range(2))
    problem = cache(partial(_left_by_own, train, own, cross_lags))  # a walk may need none of these fits

    def links_of(part: Array, first: Coefficients, again: Coefficients, alpha: float) -> sparse.csr_array:
        gram, targets = train.gram(cross_lags), problem()[0][part[0] : part[-1] + 1]
        penalty = np.full(targets.shape, alpha)
        penalty.reshape(len(part), cross_lags, p)[np.arange(len(part)), :, part] *= _OWN_PENALTY
        links = lassos(gram, targets, penalty, first)
        if not refit:
            return links
        found = links.tocoo()
        penalty[found.row, found.col] *= np.maximum(1 - abs(found.data) / (_UNPENALIZED_FROM * alpha), 1e-3)
        return lassos(gram, targets, penalty, again)

    def fit(alpha: float) -> Transition:
        links = sparse.vstack([links_of(*each, alpha) for each in zip(parts, plain, second, strict=True)], "csr")
        return Transition.of(own, sparse.csr_array(sparse.diags_array(problem()[1]) @ links))

    for step in count():
        setting = _FIRST_PENALTY * _PENALTY_STEP**step
        if setting < _LEAST_PENALTY or sum(each.count.sum() for each in plain) > _MOST_LINKS * p:
            return
        yield setting, partial(fit, setting / np.sqrt(n))


PATHS: dict[str, Callable[[Rows, int, int, float], Path]] = {
    "separate": separate_path,
    "sparse": sparse_path,
    "refitted sparse": partial(sparse_path, refit=True),
    "low-rank": low_rank_path,
    "factor": factor_path,
    "shrunk": shrunk_path,
}
