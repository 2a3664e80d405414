"""Fitted objects as JSON and arrays, and back. docs/files.md describes the format.

Decoding builds only the types listed here and covtide's own state classes, and calls none of their code.
"""

import dataclasses
import datetime
import importlib
import inspect
import math
import re
import warnings
from collections import deque
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator

import covtide
from covtide.compute.arrays import Array
from covtide.io import labels
from covtide.moments.columns import Derived, read
from covtide.selection.losses import LOSSES

# Classes of these packages may be saved. A file names a class alone, so that the class is free to move.
_PACKAGES = (
    "applications",
    "inference",
    "estimators",
    "data",
    "fitting",
    "selection",
    "families",
    "solvers",
    "moments",
    "matrices",
)
_COLLECTIONS: dict[str, Callable[..., Any]] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_SPLITTERS = (model_selection.BaseCrossValidator, model_selection.BaseShuffleSplit)
_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(tuple(f"covtide.{package}." for package in _PACKAGES)) and kind is not Derived


def _is_record(kind: type) -> bool:
    """Whether an object is just its dataclass fields. An estimator gains attributes when it is fitted."""
    return dataclasses.is_dataclass(kind) and not issubclass(kind, BaseEstimator)


def _state(thing: Any) -> dict[str, Any]:
    """Return what an object holds, without what it can work out again."""
    kind = type(thing)
    if isinstance(thing, tuple):
        return dict(zip(kind._fields, thing, strict=True))
    names = [field.name for field in dataclasses.fields(kind)] if _is_record(kind) else vars(thing)
    caches = {"_dense", *getattr(kind, "_caches", ())}
    return {
        name: getattr(thing, name)
        for name in names
        if name not in caches and not isinstance(getattr(kind, name, None), cached_property)
    }


class Encoder:
    """Call it on an object to get JSON; `arrays` collects the arrays that the JSON refers to by position."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def __call__(self, thing: Any) -> Any:
        if isinstance(thing, np.generic) and thing.dtype.kind in "biufU":
            thing = thing.item()
        if isinstance(thing, float) and not math.isfinite(thing):
            return {"type": "float", "value": str(thing)}
        if thing is None or isinstance(thing, bool | int | float | str):
            return thing
        if isinstance(thing, list):
            return [self(item) for item in thing]
        if _is_ours(type(thing)):
            return {"type": "object", "class": type(thing).__name__, "state": self._named(_state(thing))}
        name, parts = self._parts(thing)
        return {"type": name} | (parts if name == "array" else self._named(parts))

    def _named(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {name: self(part) for name, part in parts.items()}

    def _parts(self, thing: Any) -> tuple[str, dict[str, Any]]:
        if isinstance(thing, Derived):
            thing = read(thing)
        if isinstance(thing, np.ndarray) and thing.dtype.kind not in "OT":
            if self._positions.setdefault(id(thing), len(self.arrays)) == len(self.arrays):
                self.arrays.append(thing)
            return "array", {"number": self._positions[id(thing)]}
        if isinstance(thing, np.ndarray):
            return "objects", {"items": list(thing.ravel()), "shape": list(thing.shape)}
        if isinstance(thing, np.generic):
            return "scalar", {"array": np.array(thing)}
        if isinstance(thing, dict):
            return "dict", {"keys": list(thing), "values": list(thing.values())}
        if type(thing) in _COLLECTIONS.values():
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
        return self._code(thing)

    def _code(self, thing: Any) -> tuple[str, dict[str, Any]]:
        """Name a function, or a splitter of the user's. Either only guided the fit, which is whole without it."""
        if name := next((name for name, loss in LOSSES.items() if loss is thing), None):
            return "loss", {"name": name}
        if isinstance(thing, BaseEstimator) or not (
            callable(thing) or hasattr(thing, "split") or inspect.isgenerator(thing)
        ):
            raise TypeError(f"An object of type {type(thing).__name__} cannot be saved: it is not covtide's own.")
        name = getattr(thing, "__name__", type(thing).__name__)
        warnings.warn(
            f"{name} is code, which is not saved. Set it again before refitting what is loaded.", stacklevel=2
        )
        return "code", {"name": name}


@cache
def _class(name: str) -> type:
    """Return the class that a file names. Reading the sources spares importing every module."""
    root = Path(covtide.__file__).parent
    definition = re.compile(rf"^class {re.escape(name)}[(:]", re.MULTILINE)
    for file in (file for package in _PACKAGES for file in (root / package).rglob("*.py")):
        if definition.search(file.read_text(encoding="utf-8")):
            module = importlib.import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
            if _is_ours(kind := getattr(module, name)):
                return kind
    raise ValueError(f"{name!r} is not a class that this version of covtide saves")


def _defaults(kind: type) -> dict[str, Any]:
    """Return the values of any parameters or fields that were added after a file was saved."""
    if _is_record(kind):
        missing = dataclasses.MISSING
        return {
            field.name: field.default_factory() if field.default_factory is not missing else field.default
            for field in dataclasses.fields(kind)
            if field.default is not missing or field.default_factory is not missing
        }
    parameters = inspect.signature(kind).parameters if issubclass(kind, BaseEstimator) else {}
    return {name: given.default for name, given in parameters.items() if given.default is not given.empty}


def _rebuilt(kind: type, state: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**state)
    thing: Any = object.__new__(kind)
    vars(thing).update(_defaults(kind) | state)
    return thing


def _objects(items: list[Any], shape: list[int]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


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
    return _rebuilt(kind, state)


_DECODERS: dict[str, Callable[..., Any]] = {
    **{name: lambda items, kind=kind: kind(items) for name, kind in _COLLECTIONS.items()},
    **labels.DECODERS,
    "float": lambda value: float(value),
    "objects": _objects,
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


def decode(node: Any, array: Callable[[int], Array]) -> Any:
    """Rebuild what an `Encoder` took apart. `array` returns the array at a position."""
    if isinstance(node, list):
        return [decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] == "array":
        return array(node["number"])
    if node["type"] == "object":
        return _rebuilt(_class(node["class"]), {name: decode(part, array) for name, part in node["state"].items()})
    return _DECODERS[node["type"]](**{name: decode(part, array) for name, part in node.items() if name != "type"})
