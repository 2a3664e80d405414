"""`config`: checking the user's settings, and putting them in force."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from covtide.compute import blas
from covtide.compute.device import namespace
from covtide.compute.progress import bar
from covtide.compute.settings import Settings, current, defaults, using

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def config(
    *, threads: Any = ..., client: Any = ..., device: Any = ..., memory_limit: Any = ..., progress: Any = ...
) -> AbstractContextManager[Settings]:
    """Set the resources of the fits within a ``with`` block, in this thread.

    A parameter that is left out keeps its present value, and None restores its default. Blocks may be nested.

    Parameters
    ----------
    threads : int, optional
        The most threads to use, those of BLAS included. By default, or if -1, the cores that this process may use, up
        to ``OMP_NUM_THREADS``.
    client : dask.distributed.Client, optional
        Spread tiles, components, columns, folds and time points over its workers. By default all work is local.
    device : {"cpu", "cuda"}, optional
        Where the heavy array work runs; "cpu" by default. "cuda" needs an NVIDIA GPU and the ``cuda`` extra, and
        never falls back to the CPU.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB" or "512MiB". Work that would need more raises a ``MemoryError`` before it
        starts. By default, the least that the machine, a container, a batch system or ``ulimit -v`` allows.
    progress : bool or callable, optional
        True shows a bar on standard error. A function is called as ``progress(label, done, total)``. By default
        nothing is shown.

    Returns
    -------
    context manager
        It yields the settings in force, which have an attribute for each parameter.

    Raises
    ------
    ValueError
        If a value is not valid, or on entering the block if the GPU that was asked for cannot be used.

    Examples
    --------
    >>> import covtide as ct
    >>> with ct.config(threads=1, memory_limit="4GB") as settings:
    ...     settings.memory_limit
    4000000000
    """
    given = {"threads": threads, "client": client, "device": device, "memory_limit": memory_limit, "progress": progress}
    return _applied({name: _CHECKS[name](value) for name, value in given.items() if value is not ...})


@contextmanager
def _applied(changes: dict[str, Any]) -> Iterator[Settings]:
    with ExitStack() as stack:
        if "threads" in changes:
            stack.enter_context(blas.capped(changes["threads"]))
        if changes.get("progress") is True:
            changes["progress"] = stack.enter_context(bar())
        if "client" in changes:
            changes["durations"] = {}
        settings = stack.enter_context(using(replace(current(), **changes)))
        if changes.get("device") == "cuda":
            namespace()  # raises now if there is no GPU
        yield settings


def _threads(value: Any) -> int:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or value == 0 or value < -1):
        raise ValueError(f"threads must be a whole number from 1, or None for all cores; got {value!r}.")
    return defaults().threads if value in (None, -1) else int(value)


def _client(value: Any) -> Any:
    if value is not None and not (hasattr(value, "submit") and hasattr(value, "nthreads")):
        raise ValueError(f"client must be a dask.distributed.Client, such as Client(address); got {value!r}.")
    return value


def _device(value: Any) -> str:
    if value not in (None, "cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda"; got {value!r}.')
    return value or "cpu"


def _bytes(value: Any) -> int | None:
    size = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if size is not None and (isinstance(size, bool) or not isinstance(size, Real) or not 1 <= float(size) < 2**63):
        raise ValueError(f'memory_limit must be a number of bytes, or a size such as "4GB"; got {value!r}.')
    return None if size is None else int(float(size))


def _progress(value: Any) -> Any:
    if not (value is None or isinstance(value, bool) or callable(value)):
        raise ValueError(f"progress must be True, False or a function of (label, done, total); got {value!r}.")
    return None if value is False else value


_CHECKS = {"threads": _threads, "client": _client, "device": _device, "memory_limit": _bytes, "progress": _progress}
