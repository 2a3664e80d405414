"""Naming things in messages."""

from collections.abc import Iterable


def listing(names: Iterable[object], most: int = 6) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
