"""Threads for kernel calls that are too short for `compute.tasks`, often well under a millisecond."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from covtide.compute.settings import current
from covtide.compute.tasks import checkpoint


class Crew:
    """The calling thread and its helpers, `most` at most in all. Close it to stop the helpers."""

    def __init__(self, most: int) -> None:
        self.pool, self.closed = ThreadPoolExecutor(max(1, current().threads - 1), "covtide"), False
        self.grow(most)

    def grow(self, most: int) -> None:
        self.size = min(current().threads, most)

    def close(self) -> None:
        self.closed = True
        self.pool.shutdown(wait=False)

    def map(self, call: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return `[call(*job) for job in jobs]`."""
        results, waiting = [None] * len(jobs), list(range(len(jobs)))

        def work() -> None:
            while not self.closed:
                checkpoint()
                try:
                    at = waiting.pop()
                except IndexError:
                    return
                results[at] = call(*jobs[at])

        helpers = [self.pool.submit(work) for _ in range(1, self.size)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

    def share(self, call: Callable[[int], int], lanes: int, paused: int) -> int:
        """Have each thread repeat `call(its home lane)`, which divides its own work, while that returns `paused`."""

        def work(home: int) -> int:
            while (status := call(home)) == paused and not self.closed:
                checkpoint()
                time.sleep(0)  # a thread that is waited for may need this processor
            return status

        threads = min(self.size, lanes)
        for thread in range(1, threads):
            self.pool.submit(work, lanes * thread // threads - 1)
        return work(lanes - 1)
