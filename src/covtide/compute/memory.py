"""Refusing work that cannot fit, before it starts."""

from functools import cache
from pathlib import Path

import psutil

from covtide.compute.settings import current

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class TooLargeError(MemoryError):
    """The job needs more memory than it may use."""


@cache
def _installed() -> int:
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def budget() -> int:
    """Return the bytes that a job may use."""
    return current().memory_limit or _installed()


def gigabytes(size: float) -> str:
    """Write a number of bytes for a message."""
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"


def require(size: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `size` bytes fit."""
    if size > budget():
        raise TooLargeError(f"{what} needs about {gigabytes(size)}, and the limit is {gigabytes(budget())}. {remedy}")
