"""The public names of covtide, for the API reference and for the test of the docstrings."""

import inspect
import re
import sys
from collections.abc import Iterator
from functools import cached_property

import covtide


def exported() -> Iterator[tuple[str, object]]:
    """Yield the classes, functions and constants of `covtide` and of the modules that it exports."""
    for name in covtide.__all__:
        value = getattr(covtide, name)
        if not inspect.ismodule(value):
            yield f"covtide.{name}", value
            continue
        defined = [key for key, item in vars(value).items() if getattr(item, "__module__", "") == value.__name__]
        for key in getattr(value, "__all__", defined):
            if not key.startswith("_"):
                yield f"covtide.{name}.{key}", getattr(value, key)


def methods(cls: type) -> dict[str, object]:
    """Return the public methods of a class that covtide defines, inherited ones included."""
    found = inspect.getmembers(cls, inspect.isroutine)
    return {
        name: method for name, method in found if name not in properties(cls) and name[0] != "_" and is_ours(method)
    }


def properties(cls: type) -> list[str]:
    """Return the names of the public properties of a class that covtide defines, inherited ones included."""
    found = {name: value for base in reversed(cls.__mro__) if is_ours(base) for name, value in vars(base).items()}
    return [name for name, value in found.items() if name[0] != "_" and isinstance(value, property | cached_property)]


def is_ours(value: object) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("covtide")


def returned(value: object) -> Iterator[type]:
    """Yield the classes of covtide that a function, or a method of a class, is annotated to return."""
    for function in methods(value).values() if inspect.isclass(value) else [value]:
        namespace = vars(sys.modules[function.__module__])
        for word in re.findall(r"\w+", str(inspect.signature(function).return_annotation)):
            if inspect.isclass(namespace.get(word)) and is_ours(namespace[word]) and not word.startswith("_"):
                yield namespace[word]


def results() -> dict[str, object]:
    """Return the classes that are not exported, but that exported names return."""
    public = [value for _, value in exported() if callable(value)]
    return {f"{cls.__module__}.{cls.__name__}": cls for value in public for cls in returned(value) if cls not in public}
