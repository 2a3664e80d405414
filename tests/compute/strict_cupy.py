"""A stand-in for CuPy that computes with NumPy, but keeps the two memories apart as a real GPU does.

Plain NumPy accepts code that forgets a transfer. Here that is a TypeError. `tally` counts the calls that reach the
device, those for which the host would have to wait, and the cells that come back.
"""

from collections import Counter
from contextlib import nullcontext
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import sparse

tally = Counter()

_VIEWS = {"T", "reshape", "ravel", "view", "empty", "array_split"}
_PROPERTIES = {"shape", "ndim", "size", "dtype", "flags", "nbytes"}
_SIZED_BY_DATA = {"flatnonzero", "nonzero", "bincount"}


def _unwrapped(value, host_allowed=False):
    if isinstance(value, tuple | list):
        return type(value)(_unwrapped(each, host_allowed) for each in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("An array in main memory was used on the device.")
    return value.cells if isinstance(value, ndarray) else value


def _wrapped(value):
    if isinstance(value, tuple | list):
        return type(value)(*map(_wrapped, value)) if hasattr(value, "_fields") else type(value)(map(_wrapped, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _launch(function, *args, **options):
    tally["calls"] += function.__name__ not in _VIEWS
    tally["waits"] += function.__name__ in _SIZED_BY_DATA
    return _wrapped(function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in options.items()}))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __cuda_array_interface__ = None
    device = nullcontext()

    def __init__(self, cells):
        self.cells = cells

    def __array__(self, dtype=None, copy=None):
        raise TypeError("An array on the device was used in main memory.")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _launch(getattr(ufunc, method), *args, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.cells, name)
        if name in _PROPERTIES:
            return found
        return partial(_launch, found) if callable(found) else _wrapped(found)

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, key):
        key = _unwrapped(key, host_allowed=True)
        arrays = [part for part in (key if isinstance(key, tuple) else (key,)) if isinstance(part, np.ndarray)]
        tally["calls"] += bool(arrays)
        tally["waits"] += any(part.dtype == bool for part in arrays)
        return _wrapped(self.cells[key])

    def __setitem__(self, key, value):
        tally["calls"] += 1
        self.cells[_unwrapped(key, host_allowed=True)] = _unwrapped(value)

    def get(self, order="C"):
        tally["waits"] += 1
        tally["cells fetched"] += self.cells.size
        return self.cells.copy(order)

    def set(self, source, stream=None):
        self.cells[...] = source

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


class csr_matrix:
    __module__ = "cupyx.scipy.sparse"

    def __init__(self, parts, shape):
        self.data, self.indices, self.indptr = parts
        self.shape = shape

    def __matmul__(self, other):
        held = sparse.csr_array(_unwrapped((self.data, self.indices, self.indptr)), shape=self.shape)
        assert held.has_canonical_format, "CuPy would put the entries in another order."
        return _launch(held.__matmul__, other)


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype, copy=False) if dtype else values
    tally["calls"] += 1
    return ndarray(np.array(values, dtype))


def _module(name, like=None, **members):
    module = ModuleType(name)
    vars(module).update(members)
    if like:
        module.__getattr__ = lambda member: partial(_launch, getattr(like, member))
    return module


def modules():
    """Return the entries for `sys.modules`."""
    queue = SimpleNamespace(synchronize=lambda: None)
    runtime = SimpleNamespace(memGetInfo=lambda: (80 * 10**9,) * 2)
    cupy = _module(
        "cupy",
        np,
        inf=np.inf,
        asarray=_asarray,
        fuse=lambda function: partial(_launch, function),
        linalg=_module("cupy.linalg", np.linalg),
        cuda=SimpleNamespace(Device=lambda: queue, Stream=lambda non_blocking: queue, runtime=runtime),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    )
    others = _module("cupyx", empty_pinned=np.empty), _module("cupyx.scipy.sparse", csr_matrix=csr_matrix)
    return {module.__name__: module for module in (cupy, *others)}
