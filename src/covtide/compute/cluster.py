"""Sending tasks to the workers of a Dask cluster.

Arguments travel as tasks of their own and are not scattered. The scheduler then keeps them while they are needed,
and repeats whatever a dead worker lost, with no help from here.
"""

import io
import pickle
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import distributed
import numpy as np

from covtide.compute.arrays import Array

_KEPT_BYTES = 2**26  # for each worker: arguments that are left on the cluster for later tasks
_WORKER_TIMEOUT = 60  # seconds to wait for a first worker


class _LocalArgumentError(Exception):
    """An argument refers to a file or a device of this machine."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if getattr(type(value), "is_local", False):
            raise _LocalArgumentError
        return super().reducer_override(value)


class Payload:
    """A pickled value. Dask neither searches it for task keys nor misjudges its size, and arrays are not copied."""

    def __init__(self, frames: list[Array]) -> None:
        self.frames = frames

    @classmethod
    def of(cls, value: Any) -> "Payload":
        header = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _Pickler(header, protocol=5, buffer_callback=buffers.append).dump(value)
        return cls([np.frombuffer(raw, np.uint8) for raw in (header.getbuffer(), *(each.raw() for each in buffers))])

    def __sizeof__(self) -> int:
        return sum(frame.nbytes for frame in self.frames)

    def load(self) -> Any:
        # Frames arrive end to end in one buffer, and BLAS and compiled kernels need aligned arrays.
        self.frames = [frame if frame.ctypes.data % 16 == 0 else frame.copy() for frame in self.frames]
        return pickle.loads(self.frames[0].data, buffers=self.frames[1:])


def _store(payload: Payload) -> Payload:
    return payload


def _execute(common: Payload, own: Payload, *recurring: Payload) -> Payload:
    call, shared = common.load()
    item, places = own.load()
    if places:
        members = dict(zip(places, recurring, strict=True))
        item = tuple(members[place].load() if place in members else member for place, member in enumerate(item))
    return Payload.of(call(item, shared))


class ClusterRun:
    """One run of `call(item, shared)` for each item from position `first` on."""

    def __init__(self, call: Callable[..., Any], items: list[Any], first: int, shared: tuple, client: Any) -> None:
        self.common, self.items, self.first, self.client = (call, shared), items, first, client
        if not client.nthreads():
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT)
        self.workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        self.capacity = 2 * sum(worker["nthreads"] for worker in self.workers) + 1
        uses = defaultdict(list)
        for position, item in enumerate(items[first:], first):
            for key in {id(member) for member in _members(item).values()}:
                uses[key].append(position)
        self.uses = {key: deque(positions) for key, positions in uses.items() if len(positions) > 1}
        self.uses[id(self.common)] = deque(range(first, len(items)))
        self.packed: dict[int, Payload] = {}
        self.sent: dict[int, tuple[distributed.Future, int]] = {}
        self.running: dict[distributed.Future, int] = {}
        self.finished = distributed.as_completed(loop=client.loop)

    def can_send(self) -> bool:
        """Whether a worker can take the first task's arguments, with room left to work."""
        try:
            self.packed[id(self.common)] = Payload.of(self.common)
            size = self.packed[id(self.common)].__sizeof__() + Payload.of(self.items[self.first]).__sizeof__()
        except _LocalArgumentError:
            return False
        return all(3 * size * worker["nthreads"] <= (worker["memory_limit"] or np.inf) for worker in self.workers)

    def submit(self, position: int) -> None:
        item = self.items[position]
        recurring = {place: member for place, member in _members(item).items() if id(member) in self.uses}
        if recurring:
            item = tuple(None if place in recurring else member for place, member in enumerate(item))
        common, *members = (self._on_cluster(value) for value in (self.common, *recurring.values()))
        self.running[future := self._send(_execute, common, Payload.of((item, list(recurring))), *members)] = position
        self.finished.add(future)
        for key in {id(self.common), *map(id, recurring.values())}:
            self.uses[key].popleft()
        self._release(position)

    def collect(self) -> tuple[int, Any, float]:
        future = next(self.finished)
        result, seconds = future.result().load()
        return self.running.pop(future), result, seconds

    def close(self) -> None:
        """Release all futures, which cancels the tasks that have not started."""
        self.finished.clear()
        for future in (*self.running, *(future for future, _ in self.sent.values())):
            future.release()

    def _send(self, function: Callable[..., Payload], *arguments: Any) -> distributed.Future:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self.client.submit(function, *arguments, key=f"covtide{function.__name__}-{uuid4().hex}")

    def _on_cluster(self, value: Any) -> distributed.Future:
        if id(value) not in self.sent:
            payload = self.packed.pop(id(value), None) or Payload.of(value)
            self.sent[id(value)] = self._send(_store, payload), payload.__sizeof__()
        return self.sent[id(value)][0]

    def _release(self, position: int) -> None:
        """Keep on the cluster the arguments that are needed soonest, as far as there is room; others are sent again."""
        room = _KEPT_BYTES * len(self.workers)
        kept = {}
        for key in sorted((key for key in self.sent if self.uses[key]), key=lambda key: self.uses[key][0]):
            room -= self.sent[key][1]
            if room >= 0 or self.uses[key][0] <= position + self.capacity:
                kept[key] = self.sent[key]
        self.sent = kept


def _members(item: Any) -> dict[int, Any]:
    """Return the members of a tuple that may be large, by their places."""
    members = enumerate(item) if type(item) is tuple else ()
    return {place: each for place, each in members if not (each is None or np.isscalar(each) or type(each) is slice)}
