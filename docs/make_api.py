"""Write docs/api.md from the docstrings: `python docs/make_api.py`. A test checks that it is up to date."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import covtide
from covtide.estimators.base import CovarianceEstimator

INTERNAL = ("adopt", "family", "fit_table", "options")  # how estimators call each other


def signature(name: str, item: Any) -> str:
    """Return the call as it is written in the source, without its annotations."""
    if inspect.isclass(item) and issubclass(item, Warning):
        return name
    function = inspect.unwrap(item.__init__ if inspect.isclass(item) else item)
    try:
        arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    except (OSError, TypeError):  # the constructor of a dataclass or a named tuple has no source
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(item).parameters.values()]
        return f"{name}{inspect.Signature(bare)}"
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(arguments)})"


def members(kind: type, shared: tuple[type, ...]) -> Iterator[str]:
    """Describe the public methods and properties that covtide defines, except those of the `shared` classes."""
    for name, member in inspect.getmembers_static(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        described = isinstance(member, property) or inspect.isfunction(member)
        ours = owner.__module__.startswith("covtide") and owner not in shared
        if described and ours and member.__doc__ and not name.startswith(("_", "set_")) and name not in INTERNAL:
            call = name if isinstance(member, property) else signature(name, member)
            yield f"- `{call}`: {member.__doc__.splitlines()[0]}"


def entry(name: str, item: Any) -> str:
    call = textwrap.fill(signature(name, item), 116, subsequent_indent="    ")
    listed = "\n".join(members(item, CovarianceEstimator.__mro__)) if inspect.isclass(item) else ""
    return f"### {name}\n\n```text\n{call}\n\n{inspect.getdoc(item)}\n```\n\n{listed}".rstrip()


def public(module: ModuleType) -> dict[str, Any]:
    defined = [name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]
    names = getattr(module, "__all__", defined)
    items = {name: getattr(module, name) for name in sorted(names, key=str.lower) if not name.startswith("_")}
    return {name: item for name, item in items.items() if callable(item) or inspect.ismodule(item)}


def section(module: ModuleType) -> Iterator[str]:
    items = public(module)
    yield f"## {module.__name__}"
    yield from (entry(name, item) for name, item in items.items() if callable(item))
    for item in items.values():
        if inspect.ismodule(item) and module is covtide:
            yield from section(item)


def reference() -> str:
    opening = [
        "# API reference",
        "Made from the docstrings by `python docs/make_api.py`. Parameters that all estimators share are in "
        "[Estimators](estimators.md).",
        "## Every covariance estimator",
        "\n".join(members(CovarianceEstimator, ())),
    ]
    return "\n\n".join([*opening, *section(covtide)]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
