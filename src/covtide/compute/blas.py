"""Limiting the threads of BLAS.

Its thread count belongs to the whole process, while limits begin and end in any order on different threads. So the
limits in force are counted, the lowest applies, and the last to end restores the original count.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import RLock, get_ident
from typing import Any

_MOST_SERIAL = 2e7  # multiply-adds to form and factorise S: about a millisecond

_lock = RLock()
_caps: dict[object, tuple[int, int]] = {}  # the limit, and the thread that holds it
_original: list[int] = []


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, and only libraries that are loaded can be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def apply() -> None:
    """Put any limit in force on a new thread, since some builds of BLAS keep a count for each thread."""
    with _lock:
        if _caps:
            _set_counts()


def _set_counts() -> None:
    """Give each library the lowest limit, or its original count if there is none."""
    with _lock:
        for library, count in zip(_libraries(), _original, strict=True):
            wanted = min([count, *(cap for cap, _ in _caps.values())])
            if library.num_threads != wanted:
                # Left alone, threadpoolctl lets only the first thread that sets OpenBLAS's count change it again.
                disown = getattr(library, "clear_controlling_thread", lambda force: None)
                disown(force=True)
                library.set_num_threads(wanted)
                disown(force=True)


@contextmanager
def capped(threads: int) -> Iterator[None]:
    """Keep BLAS to at most this many threads."""
    token, libraries = object(), _libraries()
    try:
        with _lock:
            if not _caps:
                _original[:] = [library.num_threads for library in libraries]
            _caps[token] = threads, get_ident()
            _set_counts()
        yield
    finally:
        with _lock:
            if _caps.pop(token, None):
                _set_counts()


def capped_if_small(n_rows: int, size: int) -> AbstractContextManager[None]:
    """Keep BLAS to one thread for the fit of a small table. Waking others takes longer than its products."""
    return capped(1) if (n_rows + size) * size**2 <= _MOST_SERIAL else nullcontext()


def _after_fork() -> None:
    """Only the thread that forked lives on, so end the limits of the others."""
    global _lock
    _lock = RLock()
    for token in [token for token, (_, owner) in _caps.items() if owner != get_ident()]:
        del _caps[token]
        _set_counts()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
