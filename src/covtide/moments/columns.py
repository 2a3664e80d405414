"""Tables that are read a block of columns at a time, so that a large one is never copied whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from covtide.compute.arrays import Array

Index = slice | Array
_BLOCK_CELLS = 2**21
_EAGER_CELLS = 2**24


class Columns(Protocol):
    """An n × p table: an array, a memory map, a Dask array, or a `Derived` table."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any) -> Any: ...


def read(table: Columns, columns: Index = slice(None)) -> Array:
    """Return some columns as float64. The result may be a view, so it must not be changed."""
    return np.asarray(table[:, columns], dtype=float)


def blocks(shape: tuple[int, ...]) -> list[slice]:
    """Split the columns of a table into blocks of a few megabytes."""
    width = max(64, _BLOCK_CELLS // shape[0])
    return [slice(start, min(start + width, shape[1])) for start in range(0, shape[1], width)]


def sample(shape: tuple[int, ...], most: int = 600) -> Index:
    """Choose the columns from which properties of the whole table are measured: all, unless there are many."""
    n, p = shape
    count = min(most, max(64, _BLOCK_CELLS // n))
    return slice(None) if p <= count else np.sort(np.random.default_rng(0).choice(p, count, replace=False))


@dataclass(frozen=True)
class Derived:
    """A table whose columns are computed when read, as `function(source, columns)`."""

    source: Columns
    function: Callable[[Columns, Index], Array]
    shape: tuple[int, ...]

    def __getitem__(self, key: tuple[slice, Index]) -> Array:
        return self.function(self.source, key[1])[key[0]]


def derive(source: Columns, function: Callable[[Columns, Index], Array], shape: tuple[int, ...] = ()) -> Columns:
    """Return the table of `function(source, columns)`: at once if it is small, else on demand."""
    shape = shape or source.shape
    return function(source, slice(None)) if shape[0] * shape[1] <= _EAGER_CELLS else Derived(source, function, shape)
