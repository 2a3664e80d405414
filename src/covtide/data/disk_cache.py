"""Input that is on disk or computed on demand: Zarr, NetCDF, HDF5 and Dask arrays.

A fit passes over the columns many times, while such input is usually compressed a map at a time, so that any block
of columns would cost a pass over all of it. It is therefore read once, in whole chunks, into a temporary file from
which any columns can be had cheaply.
"""

import math
import mmap
import shutil
import tempfile
import weakref
from itertools import product
from threading import Lock
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError, budget, gigabytes
from covtide.compute.tasks import checkpoint, report
from covtide.moments.columns import Columns, Index

_LOADED_BYTES = 2**26  # smaller input is simply loaded
_PIECE_BYTES = 2**25


def is_lazy(values: Any) -> bool:
    """Whether an object is a chunked array that indexing reads from."""
    return hasattr(values, "dtype") and (hasattr(values, "chunks") or hasattr(values, "chunking"))


def lazy_table(source: Any, time_axis: int = 0) -> Columns:
    """Return a lazy array of any number of dimensions as a table. A large one is not read until it is indexed."""
    if math.isnan(sum(source.shape)):
        source = source.copy().compute_chunk_sizes()
    if math.prod(source.shape) * source.dtype.itemsize > min(_LOADED_BYTES, budget() / 8):
        return DiskCache(source, time_axis)
    values = _load(source, (slice(None),) * len(source.shape), time_axis)
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _load(source: Any, box: tuple[slice, ...], time_axis: int) -> Array:
    """Read a box whose slices are given time first, and return it time first, with masked cells as NaN."""
    time, *space = box
    values = source[(*space[:time_axis], time, *space[time_axis:])]
    if hasattr(values, "compute"):
        values = values.compute()
    if isinstance(values, np.ma.MaskedArray):
        values = unmasked(values)
    return np.moveaxis(np.asarray(values), time_axis, 0)


def unmasked(values: np.ma.MaskedArray) -> Array:
    """Return a masked array as floats, with NaN where it was masked."""
    return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)


def _chunk_shape(source: Any) -> list[int]:
    chunks = source.chunking() if hasattr(source, "chunking") else source.chunks
    if chunks is None and hasattr(source, "encoding"):
        chunks = [source.encoding.get("preferred_chunks", {}).get(dim, 1) for dim in source.dims]
    if chunks is None or isinstance(chunks, str):  # contiguous
        return [1] * len(source.shape)
    return [int(np.max(lengths)) for lengths in chunks]


def piece_shape(source: Any) -> list[int]:
    """Return a box of whole chunks that is worth a read, grown along the last axes first, as files are laid out."""
    piece = [min(chunk, length) for chunk, length in zip(_chunk_shape(source), source.shape, strict=True)]
    cells = min(_PIECE_BYTES, budget() // 16) // source.dtype.itemsize
    for axis in reversed(range(len(piece))):
        piece[axis] = min(source.shape[axis], piece[axis] * max(1, cells // math.prod(piece)))
    return piece


class DiskCache:
    """A table whose pieces lie end to end in a temporary file, each as cells × times."""

    is_local = True  # tasks that hold one are not sent to a cluster

    def __init__(self, source: Any, time_axis: int) -> None:
        self._source, self._time_axis = source, time_axis
        axes = [time_axis, *(axis for axis in range(len(source.shape)) if axis != time_axis)]
        self._lengths, self._piece = (np.array(each)[axes] for each in (source.shape, piece_shape(source)))
        self.shape = int(self._lengths[0]), int(self._lengths[1:].prod())
        self._lock = Lock()
        # For each box of cells, in C order: the offset, type and times of each of its pieces.
        self._boxes: list[list[tuple[int, np.dtype, slice]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, (self._source, self._time_axis)

    def __getitem__(self, key: tuple[slice, Index]) -> Array:
        rows, columns = key
        if rows == slice(1):  # a look at the first row is no reason to copy the rest
            first = _load(self._source, (rows, *(slice(None) for _ in self._lengths[1:])), self._time_axis)
            return first.reshape(1, -1)[:, columns]
        with self._lock:
            if not self._boxes:
                self._fill()
        wanted = np.arange(*columns.indices(self.shape[1])) if isinstance(columns, slice) else columns
        boxes, places = self._locate(wanted)
        result = np.empty((self.shape[0], len(wanted)), self._dtype)
        for box in np.flatnonzero(np.bincount(boxes)):
            inside = np.flatnonzero(boxes == box)
            to, cells, count = _as_slice(inside), _as_slice(places[inside]), places[inside].max() + 1
            for offset, dtype, times in self._boxes[box]:
                result[times, to] = self._mapped(offset, dtype, (count, times.stop - times.start))[cells].T
        return result[rows]

    def _mapped(self, offset: int, dtype: np.dtype, shape: tuple[int, int]) -> Array:
        """Map one piece for one read, so that the file's pages never pile up in the memory of the process."""
        margin = offset % mmap.ALLOCATIONGRANULARITY
        length = margin + math.prod(shape) * dtype.itemsize
        pages = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=offset - margin)
        return np.ndarray(shape, dtype, pages, margin)

    def _locate(self, columns: Array) -> tuple[Array, Array]:
        """Return the box that holds each column, and its place there."""
        boxes, places = np.zeros((2, len(columns)), int)
        lengths, steps = self._lengths[1:], self._piece[1:]
        for index, length, step in zip(np.unravel_index(columns, lengths), lengths, steps, strict=True):
            box, place = np.divmod(index, step)
            boxes = boxes * -(-length // step) + box
            places = places * np.minimum(step, length - box * step) + place
        return boxes, places

    def _fill(self) -> None:
        size, folder = math.prod(self.shape) * self._source.dtype.itemsize, tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise TooLargeError(
                f"A working copy of X needs {gigabytes(size)} in {folder}, which has {gigabytes(free)} free. "
                "Set TMPDIR to a larger disk, or pass a memory-mapped .npy file, which is read where it lies."
            )
        file = tempfile.TemporaryFile()  # noqa: SIM115  it lives as long as the table
        weakref.finalize(self, file.close)
        periods, *spans = (
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(self._lengths.tolist(), self._piece.tolist(), strict=True)
        )
        pieces = list(product(periods, enumerate(product(*spans))))
        boxes: list[list[tuple[int, np.dtype, slice]]] = [[] for _ in range(len(pieces) // len(periods))]
        for done, (times, (box, cells)) in enumerate(pieces, 1):
            checkpoint()
            values = _load(self._source, (times, *cells), self._time_axis)
            boxes[box].append((file.tell(), values.dtype, times))
            file.write(np.ascontiguousarray(np.moveaxis(values, 0, -1)).data)
            report("Reading the data", done, len(pieces))
        file.flush()
        self._file, self._dtype = file, np.result_type(*{dtype for box in boxes for _, dtype, _ in box})
        self._boxes = boxes


def _as_slice(positions: Array) -> Index:
    """Return consecutive positions as a slice, which indexes without a copy."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions
