"""The saved form of values that are not covtide's own: collections, sparse arrays, generators, splitters and code."""

import datetime
import inspect
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator

from covtide.compute.arrays import Array
from covtide.io.saved import labels
from covtide.io.saved.fields import ABSENT
from covtide.selection.losses import LOSSES

_SPLITTERS = (model_selection.BaseCrossValidator, model_selection.BaseShuffleSplit)
_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def encode(thing: Any) -> tuple[str, dict[str, Any]]:
    """Return the type's name in the format, and the value's parts."""
    if thing is ABSENT:
        return "absent", {}
    if isinstance(thing, np.ndarray):
        return "objects", {"items": list(thing.ravel()), "shape": list(thing.shape)}
    if isinstance(thing, np.generic):
        return "scalar", {"array": np.array(thing)}
    if isinstance(thing, dict):
        return "dict", {"keys": list(thing), "values": list(thing.values())}
    if type(thing) in (tuple, set, frozenset):
        return type(thing).__name__, {"items": list(thing)}
    if isinstance(thing, deque):
        return "deque", {"items": list(thing), "maxlen": thing.maxlen}
    if isinstance(thing, slice | range):
        return type(thing).__name__, {"bounds": [thing.start, thing.stop, thing.step]}
    if sparse.issparse(thing):
        rows = thing.tocsr()
        arrays = [rows.data, rows.indices, rows.indptr]
        return "sparse", {"csr": arrays, "shape": list(thing.shape), "format": thing.format}
    if isinstance(thing, np.random.Generator):
        return "generator", {"state": thing.bit_generator.state}
    if isinstance(thing, np.random.RandomState):
        return "random-state", {"state": thing.get_state()}
    if isinstance(thing, _SPLITTERS) and getattr(model_selection, type(thing).__name__, None) is type(thing):
        return "splitter", {"name": type(thing).__name__, "state": vars(thing)}
    if isinstance(thing, datetime.datetime | datetime.timedelta | pd.Period) or thing is pd.NaT:
        return "label", {"index": pd.Index([thing])}
    if (labelled := labels.encode(thing)) is not None:
        return labelled
    return _code(thing)


def _code(thing: Any) -> tuple[str, dict[str, Any]]:
    """Name a function, or a splitter of the user's. Either only guided the fit, which is whole without it."""
    if name := next((name for name, loss in LOSSES.items() if loss is thing), None):
        return "loss", {"name": name}
    if isinstance(thing, BaseEstimator) or not (
        callable(thing) or hasattr(thing, "split") or inspect.isgenerator(thing)
    ):
        raise TypeError(f"An object of type {type(thing).__name__} cannot be saved: it is not covtide's own.")
    name = getattr(thing, "__name__", type(thing).__name__)
    warnings.warn(f"{name} is code, which is not saved. Set it again before refitting what is loaded.", stacklevel=2)
    return "code", {"name": name}


def _sparse(csr: list[Array], shape: list[int], format: str) -> Any:
    matrix = sparse.csr_array(tuple(csr), shape=tuple(shape))
    matrix.check_format(full_check=True)  # compiled code trusts the indices
    return matrix.asformat(format)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    bits = getattr(np.random, _GENERATORS[_GENERATORS.index(state["bit_generator"])])()
    bits.state = state
    return np.random.Generator(bits)


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _splitter(name: str, state: dict[str, Any]) -> Any:
    if not issubclass(kind := getattr(model_selection, name), _SPLITTERS):
        raise ValueError(f"{name!r} is not a splitter")
    splitter = object.__new__(kind)
    vars(splitter).update(state)
    return splitter


DECODERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda items: tuple(items),
    "set": lambda items: set(items),
    "frozenset": lambda items: frozenset(items),
    **labels.DECODERS,
    "absent": lambda: ABSENT,
    "float": lambda value: float(value),
    "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    "scalar": lambda array: array[()],
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "deque": lambda items, maxlen: deque(items, maxlen),
    "slice": lambda bounds: slice(*bounds),
    "range": lambda bounds: range(*bounds),
    "sparse": _sparse,
    "generator": _generator,
    "random-state": _random_state,
    "splitter": _splitter,
    "label": lambda index: index[0],
    "loss": lambda name: LOSSES[name],
    "code": lambda name: f"{name} (not saved)",
}
# A type's stored fields are the arguments of its decoder.
FIELDS = {name: list(inspect.signature(decoder).parameters) for name, decoder in DECODERS.items()}
