"""The array namespace of the configured device, and moving arrays to and from it.

Device code is written once against `namespace()`. That is NumPy on the CPU, CuPy on a GPU, and NumPy again under
Numba's CUDA simulator (NUMBA_ENABLE_CUDASIM=1), where the real kernels run on the host.
"""

import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError, budget
from covtide.compute.settings import current
from covtide.compute.tasks import run_here

DeviceArray = Any  # an array of `namespace()`
_FEWEST_RESIDENT = 2**22  # cells; a smaller table is sent whenever it is needed
_STAGED_CELLS = 2**20  # in one pinned buffer


class DeviceError(RuntimeError, ValueError):
    """The GPU that was asked for cannot be used."""


def on_gpu() -> bool:
    """Whether the CUDA path is asked for, be it real or simulated."""
    return current().device == "cuda"


def simulated() -> bool:
    """Whether CUDA kernels run under Numba's simulator."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@cache
def _cupy() -> ModuleType:
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        raise DeviceError(
            'device="cuda" needs an NVIDIA GPU and the cuda extra. Run pip install ".[cuda]" in the source folder, '
            'or use device="cpu".'
        )
    try:
        import cupy

        cupy.cuda.Device().synchronize()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f'device="cuda" found no usable NVIDIA GPU ({error}). Check the driver, or use device="cpu".'
        ) from None
    return cupy


def namespace() -> Any:
    """Return the array module of the configured device. Raises `DeviceError` rather than fall back to the CPU."""
    return _cupy() if on_gpu() and not simulated() else np


def namespace_of(values: Any) -> Any:
    """Return the array module that an array, dense or sparse, belongs to."""
    return _cupy() if type(values).__module__.startswith("cupy") else np


def to_device(values: Any, dtype: Any = None) -> DeviceArray:
    """Return the array on the configured device, without a copy if it is there already."""
    return namespace().asarray(values, dtype=dtype)


def to_host(values: DeviceArray) -> Array:
    """Return the array in main memory, without a copy if it is there already."""
    return values if namespace_of(values) is np else values.get(order="A")


def free_memory() -> int:
    """Return the bytes that a job may still take on the configured device."""
    xp = namespace()
    if xp is np:
        return budget()
    return int(xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes())


def require_on_device(size: float, what: str, remedy: str = 'Use device="cpu".') -> None:
    """Raise `TooLargeError` unless `size` bytes fit on the GPU."""
    if on_gpu() and size > (free := free_memory()):
        raise TooLargeError(
            f"{what} needs about {size / 1e9:.3g} GB on the GPU, which has {free / 1e9:.3g} GB. {remedy}"
        )


def sparse_to_device(values: sparse.csr_array) -> Any:
    """Return a copy of a CSR array on the configured device, with its entries in the same order."""
    if namespace() is np:
        return values.copy()
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(tuple(map(to_device, (values.data, values.indices, values.indptr))), shape=values.shape)


@dataclass(frozen=True, eq=False)
class DeviceTable:
    """A table stored on the GPU. Device code reads `array`; indexing gives all other code a copy in main memory."""

    array: DeviceArray
    is_local = True  # it is never sent to a cluster

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Any) -> Array:
        return to_host(self.array[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(to_host(self.array), dtype=dtype)

    def finite_and_varying(self) -> Array:
        """Say of each column whether it is surely finite and not constant."""
        table = self.array
        sums = namespace().ones(len(table), table.dtype) @ table
        return to_host(namespace().isfinite(sums) & (table[0] != table[len(table) // 2]))


def fits_on_device(size: float) -> bool:
    """Whether a table of `size` bytes may stay on the configured GPU, and leave enough for the work on it."""
    return on_gpu() and size <= free_memory() / 3


def resident(X: Any) -> Any:
    """Put input where the fit will read it: on the configured GPU if it is large and fits, else in main memory."""
    if hasattr(X, "detach"):  # a torch tensor
        X = X.detach()
    if hasattr(X, "__cuda_array_interface__"):
        X = _cupy().asarray(X)
    elif not isinstance(X, np.ndarray) or isinstance(X, np.ma.MaskedArray):
        return X
    large = X.ndim == 2 and X.dtype in (np.float32, np.float64) and X.size >= _FEWEST_RESIDENT
    if not (on_gpu() and large) or (isinstance(X, np.ndarray) and not fits_on_device(X.nbytes)):
        return to_host(X)
    staged = isinstance(X, np.ndarray) and X.flags.forc and not simulated()
    return DeviceTable(_upload(X) if staged else to_device(X))


def _upload(table: Array) -> DeviceArray:
    """Copy through pinned buffers on several threads. One thread alone fills a fraction of the bus."""
    cupy, threads = _cupy(), min(current().threads, 8)
    result = cupy.empty(table.size, table.dtype)
    cupy.cuda.Device().synchronize()  # the memory may just have been another array's
    shares = zip(np.array_split(table.ravel("K"), threads), cupy.array_split(result, threads), strict=True)
    run_here(_send, shares)
    return result.reshape(table.shape) if table.flags.c_contiguous else result.reshape(table.shape[::-1]).T


def _send(share: tuple[Array, DeviceArray]) -> None:
    from cupyx import empty_pinned

    source, target = share
    with target.device:
        buffer, stream = empty_pinned(_STAGED_CELLS, source.dtype), _cupy().cuda.Stream(non_blocking=True)
        for start in range(0, len(source), _STAGED_CELLS):
            piece = source[start : start + _STAGED_CELLS]
            buffer[: len(piece)] = piece
            target[start : start + len(piece)].set(buffer[: len(piece)], stream)
            stream.synchronize()
