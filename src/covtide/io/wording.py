"""Naming things in messages, files and pages."""

from collections.abc import Iterable

from covtide.data.naming import first_few

IN_BLOCKS = "Store the data as .npy, NetCDF or Zarr, which are read in blocks."


def listing(names: Iterable[object], most: int = 6) -> str:
    """Quote the first few names, and count the rest."""
    return first_few(list(names), most, lambda name: repr(str(name)[:60]))


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def flat(label: object) -> object:
    """Return a label of several levels, such as the two ends of an edge, as one piece of text."""
    return " ~ ".join(map(str, label)) if isinstance(label, tuple) else label


def format_time(time: object) -> str:
    """Return a time in full, be it a date or a number."""
    return f"{time:.10g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")


def brief(value: object) -> str:
    """Return a number or some settings in a few words."""
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {brief(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(brief, value))
    if getattr(value, "ndim", 0):
        return "a matrix"
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"
    return str(value)
