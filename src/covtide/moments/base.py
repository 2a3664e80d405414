"""Weighted second moments, in whichever form a method needs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import namespace, on_gpu, require_on_device, to_device, to_host
from covtide.compute.memory import require
from covtide.matrices.base import symmetrized
from covtide.matrices.products import Vectors
from covtide.matrices.repair import keep_variances
from covtide.moments.columns import Index

T = TypeVar("T")
_REPAIR_FLOOR = 0.1  # over √rows: the least eigenvalue after a repair is a tenth of a correlation's standard error


class lazy(Generic[T]):
    """A cached property. Python 3.11's own holds one lock for all instances, which would serialise the folds."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


class lazy_unless_tall(lazy[T]):
    """A cached property that tall moments compute at each use, since a copy for each fold would fill the memory."""

    def __get__(self, instance: Any, owner: type) -> T:
        return self.compute(instance) if instance is not None and instance.tall else super().__get__(instance, owner)


class Moments(ABC):
    """The matrix S = Σ wₜ(xₜ − μ)(xₜ − μ)ᵀ, with Σ wₜ = 1. Each form is computed on first use."""

    size: int  # variables
    n_rows: float  # 1 / Σ wₜ²
    variance_inflation: float  # rows that are worth one independent row
    location: Array  # μ
    variances: Array  # the diagonal of S, positive
    indefinite: bool  # pairwise or negatively weighted moments may be
    floored: bool = False  # the variances may exceed the diagonal of ZᵀZ
    weights: Array | None = None  # of the rows of `block`, where those are the rows of the data
    tall: bool = False  # Z is never kept, and is best read by `strips`

    @property
    def n_effective(self) -> float:
        """The number of independent rows that would estimate S as well."""
        return self.n_rows / self.variance_inflation

    @abstractmethod
    def block(self, columns: Index) -> Array:
        """Return some columns of a matrix Z with ZᵀZ = S: the weighted rows, where there are rows."""

    def strips(self) -> Iterator[Array]:
        """Yield the rows of Z in order: a few at a time if the moments are tall, and else all at once."""
        yield self.rows

    def times(self, matrix: Array) -> Array:
        """Return Z @ matrix."""
        if not self.tall:
            return self.rows @ matrix
        assert self.weights is not None
        result, top = np.empty((len(self.weights), *matrix.shape[1:])), 0
        for strip in self.strips():
            np.matmul(strip, matrix, out=result[top : top + len(strip)])
            top += len(strip)
        return result

    def tile(self, left: Index, right: Index) -> Array:
        """Return S[left][:, right]."""
        if self.tall:
            return self._products[left][:, right].copy()
        return self.block(left).T @ self.block(right)

    def vectors(self, columns: Index = slice(None)) -> Vectors:
        """Return some variables, on the configured device, as new vectors whose products are the entries of S."""
        if not self.tall:
            return Vectors(to_device(np.array(self.block(columns).T, order="C")))
        assert self.weights is not None
        result, top = np.empty((len(self.variances[columns]), len(self.weights))), 0
        for strip in self.strips():
            result[:, top : top + len(strip)] = strip[:, columns].T
            top += len(strip)
        return Vectors(result)

    def part(self, columns: Index) -> "Moments":
        """Return the moments of some variables. They travel to a cluster without the data of the others."""
        return GivenMoments(self.tile(columns, columns), self.location[columns], self.n_rows, self.variance_inflation)

    def _dense(self) -> Array:
        return self._products.copy() if self.tall else self.rows.T @ self.rows

    @lazy
    def _products(self) -> Array:
        """ZᵀZ, for tall moments."""
        return sum((strip.T @ strip for strip in self.strips()), np.zeros((self.size, self.size)))

    @lazy_unless_tall
    def rows(self) -> Array:
        """All of Z."""
        return self.block(slice(None))

    @lazy
    def dense(self) -> Array:
        """All of S, exactly symmetric."""
        require(16 * self.size**2, f"The moments of {self.size:,} variables", "Choose a sparse or low-rank method.")
        values = self._dense()
        np.fill_diagonal(values, self.variances)
        return values

    @lazy
    def scale(self) -> Array:
        """The standard deviations."""
        return np.sqrt(self.variances)

    @lazy
    def standardized(self) -> "Moments":
        """The moments of the variables divided by their standard deviations."""
        scale = self.scale  # cached before the copy, which avoids a cycle of references that would keep arrays alive
        return Standardized(copy.copy(self), scale)

    @lazy
    def definite(self) -> "Moments":
        """Indefinite moments, repaired so that a solver may see them. Variances are kept."""
        values = keep_variances(self.dense, _REPAIR_FLOOR / self.n_rows**0.5)
        return GivenMoments(values, self.location, self.n_rows, self.variance_inflation)

    @lazy
    def spectrum(self) -> tuple[Array, Array]:
        """The nonzero eigenvalues of S, descending, and their eigenvectors as columns. Costs O(np·min(n, p))."""
        xp, wide = namespace(), self._wide()
        side = len(self.rows) if wide else self.size
        require_on_device(8 * side * (2 * self.size + 4 * side), f"The spectrum of {self.size:,} variables")
        held = to_device(self.rows if wide else self.dense)
        values, vectors = xp.linalg.eigh(held @ held.T if wide else held)
        keep = xp.flatnonzero(values > 1e-13 * values[-1])[::-1]
        values, vectors = values[keep], vectors[:, keep]
        return to_host(values), to_host(held.T @ (vectors / xp.sqrt(values)) if wide else vectors)

    @lazy
    def root(self) -> Array:
        """A matrix Z with ZᵀZ = S and at most p rows."""
        if self._wide():
            return self.rows
        values, vectors = self.spectrum
        return np.ascontiguousarray((vectors * np.sqrt(values)).T)

    def _wide(self) -> bool:
        """Whether there are rows, and fewer of them than variables."""
        return self.weights is not None and len(self.weights) < self.size

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, remembered under `key`, so that the steps of a path share their work."""
        known = self.__dict__.setdefault("_memo", {})
        if key not in known:
            known[key] = compute()
        return known[key]


class GivenMoments(Moments):
    """Moments that exist only as a matrix: repaired, completed, or kept up to date as rows stream in."""

    def __init__(
        self, values: Array, location: Array, n_rows: float, variance_inflation: float = 1.0, indefinite: bool = False
    ) -> None:
        self._values, self.location, self.variances = values, location, values.diagonal().copy()
        self.size, self.n_rows = len(values), n_rows
        self.variance_inflation, self.indefinite = variance_inflation, indefinite

    def _dense(self) -> Array:
        return self._values

    def block(self, columns: Index) -> Array:
        return self.root[:, columns]

    def tile(self, left: Index, right: Index) -> Array:
        return self._values[left][:, right]


class Standardized(Moments):
    """Other moments, on the scale of correlations."""

    def __init__(self, source: Moments, divisor: Array) -> None:
        self.source, self._divisor, self.variance_inflation = source, divisor, source.variance_inflation
        self.size, self.n_rows, self.weights = source.size, source.n_rows, source.weights
        self.indefinite, self.floored, self.tall = source.indefinite, source.floored, source.tall
        self.variances = np.ones(self.size)

    @lazy
    def location(self) -> Array:
        return self.source.location / self._divisor

    def _dense(self) -> Array:
        if not (self.weights is None or self.indefinite or on_gpu() or "dense" in vars(self.source)):
            return super()._dense()  # scaling the rows is cheaper than a second matrix
        units = np.outer(self._divisor, self._divisor)
        return np.divide(self.source.dense, units, out=units)

    @lazy
    def _products(self) -> Array:
        return self.tile(slice(None), slice(None))

    def strips(self) -> Iterator[Array]:
        return (strip / self._divisor for strip in self.source.strips()) if self.tall else super().strips()

    def block(self, columns: Index) -> Array:
        block = self.source.block(columns)
        return np.divide(block, self._divisor[columns], out=block if self.tall else None)

    def tile(self, left: Index, right: Index) -> Array:
        return self.source.tile(left, right) / np.outer(self._divisor[left], self._divisor[right])

    def vectors(self, columns: Index = slice(None)) -> Vectors:
        vectors = self.source.vectors(columns)
        namespace().multiply(vectors.rows, to_device(1 / self._divisor[columns, None]), out=vectors.rows)
        return vectors

    def part(self, columns: Index) -> Moments:
        return Standardized(self.source.part(columns), self._divisor[columns])


class Mapped(Moments):
    """The moments of tall, centred rows times a matrix. They take no pass over the rows, and no copy of them."""

    tall, indefinite, floored = True, False, True

    def __init__(self, source: Moments, matrix: Array, floor: Array) -> None:
        self.source, self._matrix = copy.copy(source), matrix
        self.source.__dict__.pop("_memo", None)  # which may come to hold these moments
        self.size, self.n_rows, self.weights = matrix.shape[1], source.n_rows, source.weights
        self.location, self.variance_inflation = np.zeros(self.size), source.variance_inflation
        self.variances = np.maximum(self._products.diagonal(), floor)

    @lazy
    def _products(self) -> Array:
        return symmetrized(self._matrix.T @ self.source.tile(slice(None), slice(None)) @ self._matrix)

    def strips(self) -> Iterator[Array]:
        return (strip @ self._matrix for strip in self.source.strips())

    def block(self, columns: Index) -> Array:
        return self.source.times(self._matrix[:, columns])

    def part(self, columns: Index) -> Moments:
        return Mapped(self.source, self._matrix[:, columns], self.variances[columns])
