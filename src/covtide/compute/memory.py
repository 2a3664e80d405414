"""Refusing work that cannot fit, before it starts."""

import psutil

from covtide.compute.settings import current


class TooLargeError(MemoryError):
    """The job needs more memory than it may use."""


def budget() -> int:
    """Return the bytes that a job may use."""
    return current().memory_limit or psutil.virtual_memory().total


def require(size: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `size` bytes fit."""
    if size > budget():
        raise TooLargeError(
            f"{what} needs about {size / 1e9:.3g} GB, and the limit is {budget() / 1e9:.3g} GB. {remedy}"
        )
