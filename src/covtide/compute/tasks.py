"""Running independent tasks side by side, on threads or on a cluster."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, TypeVar

from covtide.compute import blas
from covtide.compute.settings import Settings, current, using

T = TypeVar("T")
Outcome = tuple[int, Any, float]  # which task, its result, and the seconds it took

# Seconds. Quick tasks mostly hold the GIL, and take longer on two threads than on one. Six folds gain from about 5 ms
# each; a long list is usually the blocks of a compiled loop, which gain sooner.
_WORTH_THREADS = 0.03
_WORTH_SENDING = 0.02
_GRACE = 0.5  # seconds that Ctrl-C waits for running tasks


class Cancelled(BaseException):
    """Ends a task whose result nobody waits for. It never reaches the caller of `run`."""


def checkpoint() -> None:
    """Call this in a long loop, so that a task ends soon after Ctrl-C or an error in another task."""
    for stop in current().stops:
        if stop.is_set():
            raise Cancelled


def workers() -> int:
    """Return how many tasks can run at once."""
    settings = current()
    return max(1, sum(settings.client.nthreads().values())) if _on_cluster(settings) else settings.threads


def run(task: Callable[..., T], items: Iterable[Any], *shared: Any, label: str | None = None) -> list[T]:
    """Return `[task(item, *shared) for item in items]`, spread over the configured workers.

    `task` is a module-level function that leaves its arguments unchanged, so that it can travel to a cluster. There,
    `shared` is sent once, and so is any member of a tuple that recurs among the items. `label` names the work in a
    progress bar. The first error cancels the other tasks and is raised.
    """
    items = list(items)
    return list(_in_order(task, items, shared, label, len(items)))


def run_here(task: Callable[..., T], items: Iterable[Any], *shared: Any, label: str | None = None) -> list[T]:
    """Like `run`, but on this machine: for tasks that write into shared arrays, or are lighter than their input."""
    with using(replace(current(), client=None)):
        return run(task, items, *shared, label=label)


def stream(task: Callable[..., T], items: Iterable[Any], *shared: Any, label: str | None = None) -> Iterator[T]:
    """Like `run`, but yield the results in order, and never hold more than a few for each worker."""
    return _in_order(task, list(items), shared, label, 3 * workers())


def report(label: str | None, done: int, total: int) -> None:
    """Tell the progress bar, if there is one."""
    if label and (progress := current().progress):
        progress(label, done, total)


def _on_cluster(settings: Settings) -> bool:
    return settings.client is not None and settings.device == "cpu"


def _in_order(task: Callable[..., T], items: list[Any], shared: tuple, label: str | None, window: int) -> Iterator[T]:
    """Yield the results in order. No task starts more than `window` places ahead of the result that is due."""
    settings, kind = current(), (getattr(task, "__qualname__", None), label)
    checkpoint()
    report(label if items else None, 0, len(items))
    ready: dict[int, T] = {}
    due, spent = 0, 0.0
    outcomes = _outcomes(task, items, shared, settings, settings.durations.get(kind, math.inf), lambda: due + window)
    with closing(outcomes):
        for done, (position, result, seconds) in enumerate(outcomes, 1):
            ready[position] = result
            spent += seconds
            settings.durations[kind] = spent / done
            report(label, done, len(items))
            while due in ready:
                yield ready.pop(due)
                due += 1


def _outcomes(
    task: Callable[..., Any],
    items: list[Any],
    shared: tuple,
    settings: Settings,
    expected: float,
    horizon: Callable[[], int],
) -> Generator[Outcome, None, None]:
    """Choose where the tasks run. `expected` is how long such a task took last time; it never changes a result."""
    spreads = _on_cluster(settings) and len(items) > 1
    lanes = max(1, min(settings.threads, len(items)))
    # A lone task keeps the bar, since only it can tell how far it has come.
    inner = settings if len(items) == 1 else replace(settings, threads=settings.threads // lanes, progress=None)
    worth = _WORTH_SENDING if spreads else _WORTH_THREADS / min(max(len(items), 6), 60) if lanes > 1 else math.inf
    first = 0
    with blas.capped(1) if lanes > 1 else nullcontext():
        while expected <= worth and first < len(items):
            result, seconds = _timed(task, items[first], shared, inner)
            yield first, result, seconds
            first, expected = first + 1, (3 * expected + seconds) / 4
        if first == len(items):
            return
        if spreads:
            from covtide.compute.cluster import ClusterRun

            dispatch = ClusterRun(
                partial(_on_worker, task, settings.memory_limit), items, first, shared, settings.client
            )
            if dispatch.can_send():
                with closing(dispatch):
                    yield from _pump(dispatch, range(first, len(items)), horizon)
                return
        # Tasks that are too large to send keep the client, so that their own tasks can spread.
        with _threads(task, items, shared, replace(inner, stops=(*inner.stops, Event())), lanes) as pool:
            yield from _pump(pool, range(first, len(items)), horizon)


def _timed(task: Callable[..., T], item: Any, shared: Sequence[Any], settings: Settings) -> tuple[T, float]:
    """Run one task under some settings, and return its result and duration."""
    with using(settings):
        checkpoint()
        start = time.perf_counter()
        return task(item, *shared), time.perf_counter() - start


def _on_worker(task: Callable[..., T], memory_limit: int | None, item: Any, shared: tuple) -> tuple[T, float]:
    with blas.capped(1):
        return _timed(task, item, shared, Settings(threads=1, memory_limit=memory_limit))


def _pump(engine: Any, positions: range, horizon: Callable[[], int]) -> Iterator[Outcome]:
    """Keep an engine busy, and yield outcomes as they come."""
    following, running = positions.start, 0
    for _ in positions:
        while following < min(positions.stop, horizon()) and running < engine.capacity:
            engine.submit(following)
            following, running = following + 1, running + 1
        yield engine.collect()
        running -= 1


class _Pool:
    """Threads made for one run, so that nested runs cannot starve each other and a fork inherits none."""

    def __init__(self, start: Callable[[int], tuple[Any, float]], lanes: int) -> None:
        self.start, self.capacity = start, 4 * lanes
        self.executor = futures.ThreadPoolExecutor(lanes, "covtide", blas.apply)
        self.running: dict[futures.Future, int] = {}
        self.finished: SimpleQueue[futures.Future] = SimpleQueue()

    def submit(self, position: int) -> None:
        future = self.executor.submit(self.start, position)
        self.running[future] = position
        future.add_done_callback(self.finished.put)

    def collect(self) -> Outcome:
        while True:
            # The wait is cut into short ones, since a signal that lands on another thread does not end it.
            with suppress(Empty):
                future = self.finished.get(timeout=0.1)
                break
        result, seconds = future.result()
        return self.running.pop(future), result, seconds


@contextmanager
def _threads(task: Callable[..., Any], items: list[Any], shared: tuple, inner: Settings, lanes: int) -> Iterator[_Pool]:
    pool = _Pool(lambda position: _timed(task, items[position], shared, inner), lanes)
    patience = None
    try:
        yield pool
    except KeyboardInterrupt:
        patience = _GRACE
        raise
    finally:
        inner.stops[-1].set()
        pool.executor.shutdown(wait=False)
        futures.wait(pool.running, patience)
