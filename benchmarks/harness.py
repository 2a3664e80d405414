"""Timing and printing, shared by every benchmark."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
missed: list[str] = []  # the targets missed so far, which the runner lists at the end


def timed(call: Callable[[], T], repeats: int = 3, patience: float = 2.0) -> tuple[float, T]:
    """Return the best time in seconds and the result. Repeats stop once they have taken `patience` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(list(values))


def row(label: str, **figures: float | str) -> None:
    """Print one line of figures."""
    cells = (
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in figures.items()
    )
    print(f"{label:<34}", *cells, flush=True)


def target(label: str, value: float, *, at_least: float = -float("inf"), at_most: float = float("inf")) -> None:
    """Print a figure beside its target, and record a miss."""
    bounds = [f"{sign} {bound:g}" for sign, bound in (("≥", at_least), ("≤", at_most)) if abs(bound) < float("inf")]
    line, met = f"{label} = {value:.4g} (target {', '.join(bounds)})", at_least <= value <= at_most
    print(f"{'met' if met else 'MISSED'}: {line}", flush=True)
    if not met:
        missed.append(line)


def data_folder() -> Path:
    """Return the folder of real data sets."""
    if "COVTIDE_TEST_DATA" not in os.environ:
        raise ModuleNotFoundError("COVTIDE_TEST_DATA does not name the folder of real data")
    return Path(os.environ["COVTIDE_TEST_DATA"])
