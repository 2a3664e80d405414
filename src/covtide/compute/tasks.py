"""Running independent tasks side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from covtide.compute.settings import config, current

T = TypeVar("T")


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def run(task: Callable[..., T], items: Iterable[Any], *shared: Any, label: str | None = None) -> list[T]:
    """Return `[task(item, *shared) for item in items]`, spread over the configured workers.

    `task` is a module-level function, so that it can travel to a cluster; `label` names the work in a progress bar.
    """
    items = list(items)
    workers = min(current().threads, len(items))
    if workers <= 1:
        return [task(item, *shared) for item in items]
    with config(threads=1), _pools().limit(limits=1), ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(copy_context().run, task, item, *shared) for item in items]
        return [future.result() for future in futures]


def run_here(task: Callable[..., T], items: Iterable[Any], *shared: Any, label: str | None = None) -> list[T]:
    """Like `run`, but always on this machine's threads, so that tasks may write into shared arrays."""
    with config(client=None):
        return run(task, items, *shared, label=label)
