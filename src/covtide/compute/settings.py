"""The resources that a fit may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from threading import Event
from typing import Any

from covtide.compute.progress import Reporter


@dataclass(frozen=True)
class Settings:
    """The values that `config` sets, and what a task inherits from the runs that it is part of.

    Attributes
    ----------
    threads : int
        The most threads to use.
    client : dask.distributed.Client or None
        The cluster that runs tasks.
    device : {"cpu", "cuda"}
        Where the heavy steps run.
    memory_limit : int or None
        The most bytes that a job may need; None is the memory of the machine.
    progress : callable or None
        Called with a label, the tasks done, and their total.
    """

    threads: int
    client: Any = None
    device: str = "cpu"
    memory_limit: int | None = None
    progress: Reporter | None = None
    stops: tuple[Event, ...] = field(default=(), repr=False)  # one for each enclosing run; set once it is abandoned
    durations: dict[Any, float] = field(default_factory=dict, repr=False)  # seconds that each kind of task last took


_current: ContextVar[Settings | None] = ContextVar("covtide_settings", default=None)


@cache
def defaults() -> Settings:
    """Return the settings outside any `config` block."""
    import joblib  # its count allows for CPU affinity and container quotas

    # Batch systems, joblib and Dask all tell their processes their share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = joblib.cpu_count()
    return Settings(threads=min(cores, int(share) or cores) if share.isdigit() else cores)


def current() -> Settings:
    """Return the settings in force."""
    return _current.get() or defaults()


@contextmanager
def using(settings: Settings) -> Iterator[Settings]:
    """Put settings in force for this thread, as they are."""
    token = _current.set(settings)
    try:
        yield settings
    finally:
        _current.reset(token)
