"""Listing names in a message."""

from collections.abc import Callable
from itertools import islice
from typing import Any


def first_few(names: Any, most: int, show: Callable[[Any], str] = str) -> str:
    """Show the first `most` of a collection of names, and count the rest."""
    rest = len(names) - most
    return ", ".join(map(show, islice(names, most))) + f" and {rest:,} more" * (rest > 0)
