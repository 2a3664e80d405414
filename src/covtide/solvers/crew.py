"""Threads for kernel calls that are too short for `compute.tasks`, often well under a millisecond."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from covtide.compute.settings import current
from covtide.compute.tasks import checkpoint


class Crew:
    """The calling thread and its helpers, `most` at most in all. Close it to stop the helpers."""

    def __init__(self, most: int) -> None:
        self.size = min(current().threads, most)
        self.pool, self.closed = ThreadPoolExecutor(self.size, "covtide"), False

    def close(self) -> None:
        self.closed = True
        self.pool.shutdown(wait=False)

    def _helpers(self, work: Callable[[], Any]) -> list[Future]:
        return [self.pool.submit(work) for _ in range(self.size - 1)]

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

        helpers = self._helpers(work)
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

    def share(self, call: Callable[[], int], paused: int) -> int:
        """Have every thread repeat `call`, which divides its own work, for as long as it returns `paused`."""

        def work() -> int:
            while (status := call()) == paused and not self.closed:
                checkpoint()
                time.sleep(0)  # a thread that is waited for may need this processor
            return status

        self._helpers(work)
        return work()
