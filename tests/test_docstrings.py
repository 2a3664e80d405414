"""Every public class, function and method has a full numpydoc docstring."""

import dataclasses
import inspect
import runpy
from pathlib import Path

from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

NAMES = runpy.run_path(str(Path(__file__).parent.parent / "docs" / "public_names.py"))
# https://numpydoc.readthedocs.io/en/latest/validation.html#built-in-validation-checks
CHECKS = {
    *("GL06", "GL07", "GL08", "SS01"),  # a summary, and known sections in their order
    *("PR01", "PR02", "PR03", "PR04", "PR07", "PR10"),  # the signature's parameters, each with a type and a meaning
    *("RT01", "RT03", "YD01"),  # what is returned or yielded
}
EXAMPLE = "EX01"


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.repr]
    return getattr(cls, "_fields", [])


def faults(value, checks):
    doc, found = get_doc_object(value), []
    if fields(value) and not doc["Parameters"]:  # a result lists its fields as Attributes
        listed = {name for entry in doc["Attributes"] for name in entry.name.split(", ")}
        found += [f"{name} is not documented" for name in fields(value) if name not in listed and name[0] != "_"]
        checks = checks - {"PR01"}
    if inspect.isfunction(value) and inspect.getfullargspec(value).varkw:  # it may list the keywords that it takes
        checks = checks - {"PR02"}
    found += [message for code, message in validate(doc)["errors"] if code in checks]
    if "see the manual" in " ".join((inspect.getdoc(value) or "").lower().split()):
        found.append("It refers to the manual.")
    return [f"{value.__qualname__}: {message}" for message in found]


def test_public_docstrings_are_complete():
    exported = [value for _, value in NAMES["exported"]() if callable(value)]
    results = list(NAMES["results"]().values())
    classes = [value for value in exported + results if inspect.isclass(value)]
    methods = list(dict.fromkeys(method for cls in classes for method in NAMES["methods"](cls).values()))
    assert exported and results and methods

    found = [fault for value in exported for fault in faults(value, CHECKS | {EXAMPLE})]
    found += [fault for value in results + methods for fault in faults(value, CHECKS)]
    assert not found, "\n".join(found)


def test_an_incomplete_docstring_is_found():
    def scale(rows):
        """Scale the rows; see the manual."""
        return 2 * rows

    @dataclasses.dataclass
    class Result:
        """A result."""

        gap: float

    found = "\n".join(faults(scale, CHECKS | {EXAMPLE}))
    for fault in ("{'rows'} not documented", "No Returns section", "No examples section", "refers to the manual"):
        assert fault in found
    assert faults(Result, CHECKS) == [f"{Result.__qualname__}: gap is not documented"]
