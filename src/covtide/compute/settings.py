"""The resources that a fit may use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import psutil


@dataclass(frozen=True)
class Settings:
    """The values that `config` sets."""

    threads: int = field(default_factory=lambda: psutil.cpu_count() or 1)
    client: Any = None
    device: str = "cpu"
    memory_limit: int | None = None
    progress: bool | Callable[[str, int, int], None] = False


_DEFAULTS = Settings()
_current: ContextVar[Settings] = ContextVar("covtide_settings", default=_DEFAULTS)


def current() -> Settings:
    """Return the settings in force."""
    return _current.get()


@contextmanager
def config(**changes: Any) -> Iterator[Settings]:
    """Set `threads`, `client`, `device`, `memory_limit` or `progress` for the block."""
    token = _current.set(replace(current(), **changes))
    try:
        yield current()
    finally:
        _current.reset(token)
