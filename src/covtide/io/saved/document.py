"""Objects as a JSON document with arrays, and back.

Decoding builds only what `schema` and `values` list, and refuses any field that they do not name.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import covtide
from covtide.compute.arrays import Array
from covtide.io.saved import values
from covtide.io.saved.fields import (
    Record,
    check_constructor,
    check_names,
    expected_names,
    from_stored,
    results_of,
    state_of,
    to_stored,
)
from covtide.io.saved.schema import ESTIMATORS, MATRICES, METHODS, RECORDS

# Types that come in several kinds, with the key that names the kind.
_TAGGED = {"matrix": ("form", MATRICES), "recipe": ("method", METHODS)}
_RECORDS = [({"type": name}, record) for name, record in RECORDS.items()] + [
    ({"type": name, key: tag}, record) for name, (key, table) in _TAGGED.items() for tag, record in table.items()
]
_OUTPUT = "_sklearn_output_config"  # where scikit-learn keeps the choice of set_output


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
        if isinstance(thing, np.ndarray) and thing.dtype.kind not in "OT":
            if self._positions.setdefault(id(thing), len(self.arrays)) == len(self.arrays):
                self.arrays.append(thing)
            return {"type": "array", "number": self._positions[id(thing)]}
        if type(thing).__module__.startswith("covtide."):
            return self._own(thing)
        name, parts = values.encode(thing)
        return {"type": name} | self._named(parts)

    def _named(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {name: self(part) for name, part in parts.items()}

    def _own(self, thing: Any) -> dict[str, Any]:
        name = type(thing).__name__
        if name in ESTIMATORS and getattr(covtide, name) is type(thing):
            return self._estimator(name, thing)
        for tags, record in _RECORDS:
            if record.describes(thing):
                return tags | self._named(record.parts(thing))
        raise TypeError(f"An object of type {name} cannot be saved: it is not in the schema of saved fits.")

    def _estimator(self, name: str, estimator: Any) -> dict[str, Any]:
        listed, state = ESTIMATORS[name], state_of(estimator)
        fields, output = listed.arguments, state.pop(_OUTPUT, {}).get("transform")
        check_constructor(type(estimator), fields)
        parameters = to_stored(fields, {key: state.pop(key) for key in fields if key in state}, name)
        state = results_of(state, name)
        results = self._named(to_stored(listed.results, state, name)) if state else None
        parts = {"class": name, "parameters": self._named(parameters), "output": output, "results": results}
        return {"type": "estimator"} | parts


class Decoder:
    """Call it on what an `Encoder` gave to rebuild the object. `array` returns the array at a position."""

    def __init__(self, array: Callable[[int], Array]) -> None:
        self._decoders = values.DECODERS | {"array": array}

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        parts = dict(node)
        name = parts.pop("type", None)
        if name == "estimator":
            return self._estimator(parts)
        if name in _TAGGED:
            key, table = _TAGGED[name]
            tag = parts.pop(key, None)
            return self._record(_listed(table, tag, key), parts, f"the {tag} {name}")
        if name in RECORDS:
            return self._record(RECORDS[name], parts, f"the {name}")
        decoder = _listed(self._decoders, name, "type")
        names = ["number"] if name == "array" else values.FIELDS[name]
        return decoder(*self._named(parts, names, f"the {name}").values())

    def _named(self, parts: dict[str, Any], names: list[str], owner: str) -> dict[str, Any]:
        check_names(parts, names, owner)
        return {name: self(parts[name]) for name in names}

    def _record(self, record: Record, parts: dict[str, Any], owner: str) -> Any:
        thing = record.build(self._named(parts, expected_names(record.fields, parts), owner))
        if not record.holds(thing):
            raise ValueError(f"{owner} holds values of another kind")
        return thing

    def _estimator(self, parts: dict[str, Any]) -> Any:
        check_names(parts, ["class", "parameters", "output", "results"], "the estimator")
        listed = _listed(ESTIMATORS, name := parts["class"], "class")
        kind, fields = getattr(covtide, name), listed.arguments
        check_constructor(kind, fields)
        names = expected_names(fields, parts["parameters"])
        estimator = kind(**from_stored(fields, self._named(parts["parameters"], names, name)))
        if parts["output"] is not None:
            estimator.set_output(transform=parts["output"])
        if parts["results"] is not None:
            names = expected_names(listed.results, parts["results"])
            results = self._named(parts["results"], names, f"the fitted {name}")
            vars(estimator).update(from_stored(listed.results, results))
        return estimator


def _listed(table: dict[str, Any], name: Any, what: str) -> Any:
    if name not in table:
        raise ValueError(f"{name!r} is not a {what} that this version of covtide saves")
    return table[name]
