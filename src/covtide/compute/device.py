"""The array namespace of the configured device, and moving arrays to and from it.

Device code is written once against `namespace()`. That is NumPy on the CPU, CuPy on a GPU, and NumPy again under
Numba's CUDA simulator (NUMBA_ENABLE_CUDASIM=1), where the real kernels run on the host.
"""

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError, budget
from covtide.compute.settings import current

DeviceArray = Any  # an array of `namespace()`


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
            'device="cuda" needs an NVIDIA GPU, CuPy and numba-cuda. Run pip install "covtide[cuda]", or use device="cpu".'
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
