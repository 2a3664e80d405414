"""Measuring the peak memory of a whole process, on Linux."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def peak_gigabytes() -> float:
    """Return the most memory that this process has held. `getrusage` would count its parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return function(*arguments), peak_gigabytes()


def alone(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call a module-level function in a new process, and return its result and that process's peak gigabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()
