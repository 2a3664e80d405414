"""The terms in which `schema` maps attributes to stored names, and the checks that keep the two in step."""

import copy
import importlib
import inspect
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, is_dataclass
from typing import Any

ABSENT = object()  # stored in place of an attribute that the object does not have


class SchemaError(Exception):
    """The code and the schema disagree. No file is at fault."""


@dataclass(frozen=True)
class Maybe:
    """An attribute that only some fits have."""

    name: str


@dataclass(frozen=True)
class Fixed:
    """An attribute that no result depends on once the fit is done. It is not stored, and is loaded as `value`."""

    value: Any


@dataclass(frozen=True)
class Optional:
    """A parameter or attribute that is stored only where it differs from its `default`, which older files get."""

    name: str
    default: Any = None


# Each attribute has a stored name, or is an object whose own fields are stored beside the others.
Fields = dict[str, "str | Maybe | Optional | Fixed | Record"]


def same(attributes: str) -> Fields:
    """Return fields that are stored under their own names, less any final underscore."""
    return {name: name.removesuffix("_") for name in attributes.split()}


def maybe(attributes: str) -> Fields:
    """Return fields like those of `same`, which only some fits have."""
    return {name: Maybe(name.removesuffix("_")) for name in attributes.split()}


def mismatch(found: Collection[str], expected: Collection[str]) -> str:
    """Say which names are unknown and which are missing. The text is empty if there are none."""
    faults = {"unknown": [n for n in found if n not in expected], "missing": [n for n in expected if n not in found]}
    return " and ".join(f"{fault} fields {names}" for fault, names in faults.items() if names)


def check_names(found: Collection[str], expected: Collection[str], owner: str) -> None:
    """Refuse a part of a file unless it has exactly the expected fields."""
    if faults := mismatch(found, expected):
        raise ValueError(f"{owner} has {faults}")


def check_constructor(kind: type, attributes: Collection[str]) -> None:
    """Refuse to build a class unless the schema gives every argument, so that none takes its default unnoticed."""
    if faults := mismatch(inspect.signature(kind).parameters, attributes):
        raise SchemaError(f"{kind.__name__} has {faults}, so covtide.io.saved.schema is out of date.")


def state_of(thing: Any) -> dict[str, Any]:
    """Return what an object holds, without what it can work out again."""
    kind = type(thing)
    if kind is dict:
        return dict(thing)
    if is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return {name: value for name, value in vars(thing).items() if name in kind.__dataclass_fields__}
    caches = {"_dense", *getattr(kind, "_caches", ())}
    return {name: value for name, value in vars(thing).items() if name not in caches}


def results_of(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return those attributes that fitting sets, which begin or end with an underscore. Any other is the user's."""
    if users := [name for name in state if name == name.strip("_")]:
        warnings.warn(f"The attributes {users} are not part of {owner}, and are left out.", stacklevel=2)
    return {name: value for name, value in state.items() if name not in users}


def stored_names(fields: Fields) -> list[str]:
    names = []
    for field in fields.values():
        if isinstance(field, Record):
            names += stored_names(field.fields)
        elif not isinstance(field, Fixed):
            names.append(field if isinstance(field, str) else field.name)
    return names


def expected_names(fields: Fields, found: Collection[str]) -> list[str]:
    """Return the stored names that a part of a file must have, given those `found` in it."""
    names = []
    for attribute, field in fields.items():
        if isinstance(field, Record):
            names += expected_names(field.fields, found)
        elif not isinstance(field, Optional) or field.name in found:
            names += stored_names({attribute: field})
    return names


def to_stored(fields: Fields, state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return an object's state under the stored names."""
    state = {name: ABSENT for name, field in fields.items() if isinstance(field, Maybe)} | state
    if faults := mismatch(state, fields):
        raise TypeError(f"This {owner} cannot be saved: it has {faults}.")
    stored: dict[str, Any] = {}
    for attribute, field in fields.items():
        if isinstance(field, Record):
            stored |= field.parts(state[attribute])
        elif isinstance(field, Optional):
            if type(value := state[attribute]) is not type(field.default) or value != field.default:
                stored[field.name] = value
        elif not isinstance(field, Fixed):
            stored[field.name if isinstance(field, Maybe) else field] = state[attribute]
    return stored


def from_stored(fields: Fields, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that stored values stand for."""
    state = {}
    for attribute, field in fields.items():
        if isinstance(field, Record):
            state[attribute] = field.build(stored)
        elif isinstance(field, Fixed):
            state[attribute] = copy.copy(field.value)
        elif isinstance(field, Optional):
            state[attribute] = stored.get(field.name, field.default)
        elif (value := stored[field.name if isinstance(field, Maybe) else field]) is not ABSENT:
            state[attribute] = value
        elif not isinstance(field, Maybe):
            raise ValueError(f"the field {field!r} has no value")
    return state


@dataclass(frozen=True, eq=False)
class Record:
    """A class that is no more than its constructor's arguments.

    `home` is its full name, imported on first use. `holds` says whether an instance is of this record's form.
    """

    home: str
    fields: Fields
    holds: Callable[[Any], bool] = lambda thing: True

    @property
    def kind(self) -> type:
        module, _, name = self.home.rpartition(".")
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise SchemaError(f"The schema of saved fits names {self.home}, which cannot be imported.") from error

    def describes(self, thing: Any) -> bool:
        return f"{type(thing).__module__}.{type(thing).__name__}" == self.home and self.holds(thing)

    def parts(self, thing: Any) -> dict[str, Any]:
        return to_stored(self.fields, state_of(thing), type(thing).__name__)

    def build(self, stored: dict[str, Any]) -> Any:
        if (kind := self.kind) is not dict:
            check_constructor(kind, self.fields)
        return kind(**from_stored(self.fields, stored))


@dataclass(frozen=True, eq=False)
class Estimator:
    """A class that covtide exports: the names of its parameters, what fitting adds, and any `Optional` parameters."""

    parameters: str
    results: Fields
    optional: tuple[Optional, ...] = ()

    @property
    def arguments(self) -> Fields:
        return same(self.parameters) | {each.name: each for each in self.optional}
