"""Refusing work that cannot fit, before it starts."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from covtide.compute.settings import current

if sys.platform != "win32":
    import resource

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class TooLargeError(MemoryError):
    """The job needs more memory than it may use."""


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limit of this process's control group and of each above it, in version 1 or 2."""
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # a container sees only some levels, and "max" is no limit
                yield int((root / level / name).read_text())


@cache
def _installed() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


@cache
def _unmapped(address_space: int) -> int:
    """Return what the libraries have left of a limit on the address space. It is measured once, to keep fits alike."""
    return max(1, address_space - psutil.Process().memory_info().vms)


def _available() -> int:
    if sys.platform != "win32" and (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        return min(_installed(), _unmapped(limit))  # ulimit -v
    return _installed()


def budget() -> int:
    """Return the bytes that a job may use."""
    return current().memory_limit or _available()


def gigabytes(size: float) -> str:
    """Write a number of bytes for a message."""
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"


def require(size: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `size` bytes fit."""
    if size > budget():
        raise TooLargeError(f"{what} needs about {gigabytes(size)}, and the limit is {gigabytes(budget())}. {remedy}")


def memory_error_message(error: MemoryError) -> str:
    """Return the message for work that was refused, or that ran out of memory all the same."""
    if isinstance(error, TooLargeError):
        return str(error)
    return f"There is not enough memory for this job; the limit is {gigabytes(budget())}. Use fewer variables or rows."
