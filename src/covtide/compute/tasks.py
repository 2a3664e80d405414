"""Running independent tasks side by side, on threads or on a cluster."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any, TypeVar

from covtide.compute import blas
from covtide.compute.settings import Settings, current, using

T = TypeVar("T")
Outcome = tuple[int, Any, float]  # which task, its result, and the seconds it took

# The least seconds of work that repay threads. Quick tasks mostly hold the GIL, and take longer on two threads than on
# one. Six folds gain from about 5 ms each; a long list is usually the blocks of a compiled loop, which gain sooner.
_WORTH_THREADS = 0.03
_WORTH_SENDING = 0.02  # the least seconds a task that repay sending it to a cluster
_INTERRUPT_WAIT = 0.5  # seconds that Ctrl-C waits for running tasks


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

    `task` is a module-level function that leaves its arguments unchanged, so that it can be sent to a cluster. There,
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
    distributed = _on_cluster(settings) and len(items) > 1
    threads = max(1, min(settings.threads, len(items)))
    # A single task keeps the progress bar, since only it knows its progress.
    inner = settings if len(items) == 1 else replace(settings, threads=settings.threads // threads, progress=None)
    worth = _WORTH_SENDING if distributed else _WORTH_THREADS / min(max(len(items), 6), 60) if threads > 1 else math.inf
    first = 0
    with blas.capped(1) if threads > 1 else nullcontext():
        while expected <= worth and first < len(items):
            result, seconds = _timed(task, items[first], shared, inner)
            yield first, result, seconds
            first, expected = first + 1, (3 * expected + seconds) / 4
        if not (positions := range(first, len(items))):
            return
        if distributed:
            from covtide.compute.cluster import ClusterRun

            call = partial(_on_worker, task, settings.memory_limit)
            if (cluster := ClusterRun(call, items, first, shared, settings.client)).can_send():
                with closing(cluster):
                    yield from _schedule(cluster.submit, cluster.collect, cluster.capacity, positions, horizon)
                return
        # Tasks that are too large to send keep the client, so that their own tasks can be distributed.
        with ThreadPool(threads, inner) as pool:
            yield from _schedule(
                partial(pool.submit, task, items, shared), pool.collect, 4 * threads, positions, horizon
            )


def _timed(task: Callable[..., T], item: Any, shared: Sequence[Any], settings: Settings) -> tuple[T, float]:
    """Run one task under some settings, and return its result and duration."""
    with using(settings):
        checkpoint()
        start = time.perf_counter()
        return task(item, *shared), time.perf_counter() - start


def _on_worker(task: Callable[..., T], memory_limit: int | None, item: Any, shared: tuple) -> tuple[T, float]:
    with blas.capped(1):
        return _timed(task, item, shared, Settings(threads=1, memory_limit=memory_limit))


def _schedule(
    submit: Callable[[int], None],
    collect: Callable[[], Outcome],
    capacity: int,
    todo: range,
    horizon: Callable[[], int],
) -> Iterator[Outcome]:
    """Keep up to `capacity` tasks submitted, and yield outcomes as they come."""
    following = todo.start
    for collected in todo:
        while following < min(todo.stop, horizon(), collected + capacity):
            submit(following)
            following += 1
        yield collect()


class ThreadPool:
    """Threads made for one job, so that nested jobs cannot starve each other and a fork inherits none.

    `submit` and `collect` run tasks while the caller waits. `map` and `repeat` are for kernel calls, often well under
    a millisecond long: the caller works too, and so never waits for a worker to wake. Workers start on first use, and
    their work ends at its next `checkpoint` once the ``with`` block is left.
    """

    def __init__(self, workers: int, settings: Settings) -> None:
        self.workers, self.settings = workers, settings
        self.executor: futures.ThreadPoolExecutor | None = None
        self.running: dict[futures.Future, int] = {}
        self.finished: SimpleQueue[futures.Future] = SimpleQueue()

    def __enter__(self) -> "ThreadPool":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self.executor is None:
            return
        self.settings.stops[-1].set()
        self.executor.shutdown(wait=False)
        if self.running:
            futures.wait(self.running, _INTERRUPT_WAIT if isinstance(error, KeyboardInterrupt) else None)

    def _start(self, task: Callable[..., Any], item: Any, shared: tuple = ()) -> futures.Future:
        if self.executor is None:
            self.settings = replace(self.settings, stops=(*self.settings.stops, Event()))
            self.executor = futures.ThreadPoolExecutor(max(1, self.workers), "covtide", blas.apply)
        return self.executor.submit(_timed, task, item, shared, self.settings)

    def submit(self, task: Callable[..., Any], items: list[Any], shared: tuple, position: int) -> None:
        """Start `task(items[position], *shared)`."""
        self.running[future := self._start(task, items[position], shared)] = position
        future.add_done_callback(self.finished.put)

    def collect(self) -> Outcome:
        """Wait for any submitted task, in short waits, since a signal that lands on another thread does not end one."""
        while True:
            with suppress(Empty):
                future = self.finished.get(timeout=0.1)
                break
        result, seconds = future.result()
        return self.running.pop(future), result, seconds

    def map(self, call: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], threads: int) -> list[Any]:
        """Return `[call(*job) for job in jobs]`, from up to `threads` threads, the caller included."""
        if len(jobs) == 1:
            return [call(*jobs[0])]
        results = [None] * len(jobs)

        def work(waiting: Iterator[int]) -> None:
            for at in waiting:
                checkpoint()
                results[at] = call(*jobs[at])

        waiting = iter(range(len(jobs)))  # shared, so that each job is taken once
        workers = [self._start(work, waiting) for _ in range(1, min(threads, len(jobs)))]
        work(waiting)
        for worker in workers:
            if not worker.cancel():
                worker.result()
        return results

    def repeat(self, call: Callable[[int], int], parts: int, paused: int, threads: int) -> int:
        """Have `threads` threads repeat `call(preferred part)`, which divides its own work, while it is `paused`."""

        def work(part: int) -> int:
            while (status := call(part)) == paused:
                checkpoint()
                time.sleep(0)  # a thread that is waited for may need this processor
            return status

        for thread in range(1, threads):
            self._start(work, parts * thread // threads - 1)
        return work(parts - 1)
