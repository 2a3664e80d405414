"""Tables that are read a block of columns at a time, so that a large one is never copied whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceTable, fits_on_device, namespace, to_device
from covtide.compute.memory import budget
from covtide.compute.tasks import checkpoint, stream

Index = slice | Array
_BLOCK_CELLS, _EAGER_CELLS = 2**21, 2**24  # read at a time; and in a derived table that is computed at once
_LEAST_WIDTH = 8  # columns of a block: one cache line of each row
_STRIP_CELLS = 2**16  # of a strip of rows, which stays in cache
_TALL_CELLS, _TALL_RATIO = 2**20, 16  # the least cells of a tall table, and its least rows for each column
LEAST_SAMPLED = 64  # columns, however long they are
MOST_SAMPLED = 600  # columns on which dependence and tails are measured; pooled over so many, they are precise


class Columns(Protocol):
    """An n × p table: an array, a memory map, or anything else whose `[:, columns]` gives an array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any) -> Any: ...


def read(table: Columns, columns: Index = slice(None)) -> Array:
    """Return some columns as float64. The result may be a view, so it must not be changed."""
    return np.asarray(stored(table, columns), dtype=float)


def stored(table: Columns, columns: Index = slice(None)) -> Array:
    """Like `read`, but in the type that the table has."""
    checkpoint()
    if type(table) is np.ndarray and table.flags.c_contiguous and not isinstance(columns, slice):
        return table.take(columns, axis=1)  # row by row, which is several times quicker than indexing
    return np.asarray(table[:, columns])


def blocks(shape: tuple[int, ...], least: int = _LEAST_WIDTH) -> list[slice]:
    """Split the columns of a table into blocks of a few megabytes, and of at `least` so many columns."""
    width = max(least, _BLOCK_CELLS // shape[0])
    return [slice(start, min(start + width, shape[1])) for start in range(0, shape[1], width)]


def is_tall(shape: tuple[int, ...]) -> bool:
    """Whether copies of a table's rows would take far more memory than its p × p matrices."""
    n, p = shape
    return n * p > _TALL_CELLS and n > _TALL_RATIO * p


def strips(shape: tuple[int, ...]) -> list[slice]:
    """Split the rows of a tall table into strips. Any other table is one strip."""
    n, p = shape
    height = max(4 * p, _STRIP_CELLS // p) if is_tall(shape) else max(n, 1)
    return [slice(start, start + height) for start in range(0, max(n, 1), height)]


def sample(shape: tuple[int, ...], most: int = MOST_SAMPLED) -> Index:
    """Choose the columns from which properties of the whole table are measured: all, unless there are many."""
    n, p = shape
    count = min(most, max(LEAST_SAMPLED, _BLOCK_CELLS // n))
    return slice(None) if p <= count else np.sort(np.random.default_rng(0).choice(p, count, replace=False))


def mean_observed(values: Array, axis: int = 0) -> Array:
    """Return the mean of the observed cells, and zero where there is none."""
    if not np.isnan(sums := values.sum(axis)).any():
        return sums / max(values.shape[axis], 1)
    observed = ~np.isnan(values)
    return np.where(observed, values, 0).sum(axis) / np.maximum(observed.sum(axis), 1)


def over_root_mean_square(values: Array) -> Array:
    """Return each column over the root mean square of its observed cells: z-scores, if it is centred."""
    return values / np.sqrt(np.maximum(mean_observed(values**2), np.finfo(float).tiny))


def quantiles(block: Array, *levels: float) -> list[Array]:
    """Return order statistics of each column, ignoring NaN; many times quicker than `nanquantile`."""
    ordered = np.array(block.T, order="C")
    ordered.sort(axis=1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0)
    each = np.arange(len(ordered))
    around = [(np.floor(level * last).astype(int), np.ceil(level * last).astype(int)) for level in levels]
    return [(ordered[each, below] + ordered[each, above]) / 2 for below, above in around]


@dataclass(frozen=True)
class Derived:
    """A table whose columns are computed when read, as `function(source, columns)`."""

    source: Columns
    function: Callable[[Columns, Index], Array]
    shape: tuple[int, ...]

    def __getitem__(self, key: tuple[slice, Index]) -> Array:
        return self.function(self.source, key[1])[key[0]]


def loaded_if_tall(table: Columns) -> Columns:
    """Return a tall table as an array, if there is room. It can then be read by strips, and is never copied again."""
    n, p = table.shape
    if isinstance(table, np.ndarray | DeviceTable) or not is_tall((n, p)) or 8 * n * p > budget() / 3:
        return table
    values = np.empty((n, p))
    for columns in blocks((n, p)):
        values[:, columns] = stored(table, columns)
    return values


def derive(source: Columns, function: Callable[[Columns, Index], Array], shape: tuple[int, ...] = ()) -> Columns:
    """Return the table of `function(source, columns)`: at once if it is small or can stay on a GPU, else on demand."""
    shape = shape or source.shape
    if is_tall(shape) and not isinstance(source, DeviceTable):
        return loaded_if_tall(Derived(source, function, shape))
    if shape[0] * shape[1] <= min(_EAGER_CELLS, max(_BLOCK_CELLS, budget() / 128)):
        return function(source, slice(None))
    if not (isinstance(source, DeviceTable) and fits_on_device(8 * shape[0] * shape[1])):
        return Derived(source, function, shape)
    # On demand, every fold and every pass would bring the source back to main memory and send the result over again.
    table, parts = namespace().empty(shape), blocks(shape)
    for columns, block in zip(parts, stream(partial(function, source), parts), strict=True):
        table[:, columns] = to_device(block)
    return DeviceTable(table)


@dataclass(frozen=True, eq=False)
class Part:
    """Some columns of a table. It is pickled as an array of these columns alone, which is all that a worker gets."""

    source: Columns
    columns: Index
    shape: tuple[int, ...]

    def __getitem__(self, key: tuple[slice, Index]) -> Array:
        rows, columns = key
        if isinstance(self.columns, slice) and isinstance(columns, slice):
            span = range(self.source.shape[1])[self.columns][columns]
            return stored(self.source, slice(span.start, span.stop, span.step))[rows]
        p = self.source.shape[1]
        own = np.arange(*self.columns.indices(p)) if isinstance(self.columns, slice) else self.columns
        return stored(self.source, own[columns])[rows]

    def __reduce__(self) -> tuple[Any, ...]:
        block = self[:, :]
        return np.asarray, (block if block.flags.forc else block.copy("K"),)


def part(table: Columns, columns: Index) -> Columns:
    """Return some columns of a table without reading them."""
    count = len(range(table.shape[1])[columns] if isinstance(columns, slice) else columns)
    return Part(table, columns, (table.shape[0], count))
