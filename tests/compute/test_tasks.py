import signal
import threading
import time
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.compute import tasks
from covtide.compute.memory import budget
from covtide.compute.settings import current
from covtide.compute.tasks import checkpoint, run, stream


@pytest.fixture(autouse=True)
def always_on_threads(monkeypatch):
    monkeypatch.setattr(tasks, "_WORTH_THREADS", 0)


def spin(ended):
    """Loop until cancelled, or for far longer than any test should take."""
    try:
        for _ in range(20_000):
            checkpoint()
            time.sleep(0.001)
    except tasks.Cancelled:
        ended.set()
        raise


@given(st.lists(st.integers(0, 3), max_size=20), st.integers(1, 4))
def test_results_come_in_order(items, threads):
    def task(item, offset):
        time.sleep(item / 5000)
        return item + offset

    with ct.config(threads=threads):
        assert run(task, items, 10) == list(stream(task, items, 10)) == [item + 10 for item in items]


def test_tasks_run_side_by_side_under_the_settings_of_the_caller():
    barrier = threading.Barrier(3, timeout=20)
    with ct.config(threads=3, memory_limit=1234):
        assert sorted(run(lambda _: (barrier.wait(), budget()), range(3))) == [(0, 1234), (1, 1234), (2, 1234)]


def test_nested_runs_share_the_threads():
    with ct.config(threads=4):
        assert run(lambda _: (tasks.workers(), run(lambda _: tasks.workers(), "ab")), "ab") == [(2, [1, 1])] * 2


def test_tasks_that_were_quick_stay_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(tasks, "_WORTH_THREADS", 60)
    with ct.config(threads=2, client=None):
        first, second = (set(run(lambda _: threading.get_ident(), range(4))) for _ in range(2))
    assert threading.get_ident() not in first and second == {threading.get_ident()}


def test_a_stream_runs_only_a_little_ahead():
    started = count()
    with ct.config(threads=2):
        for position, rank in enumerate(stream(lambda _: next(started), range(100))):
            assert rank < position + 8
            if position == 10:
                time.sleep(0.05)
                assert next(started) <= 17
                break


def test_an_error_cancels_running_and_waiting_tasks():
    began, ended, seen = threading.Event(), threading.Event(), []

    def task(item):
        seen.append(item)
        if item == 1:
            began.wait(20)
            raise KeyError("mine")
        began.set()
        spin(ended)

    with ct.config(threads=2), pytest.raises(KeyError, match="mine"):
        run(task, range(100))
    assert ended.is_set() and len(seen) <= 3


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_ends_nested_tasks():
    ended, barrier = [threading.Event() for _ in range(4)], threading.Barrier(4, timeout=20)

    def inner(event):
        if barrier.wait() == 0:
            signal.raise_signal(signal.SIGINT)
        spin(event)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ct.config(threads=4), pytest.raises(KeyboardInterrupt):
            run(lambda events: run(inner, events), [ended[:2], ended[2:]])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert all(event.wait(20) for event in ended)


@pytest.mark.parametrize("threads", [1, 2])
def test_progress_counts_the_outermost_run(threads):
    calls = []
    with ct.config(threads=threads, progress=lambda *call: calls.append(call)):
        run(lambda _: run(abs, range(2), label="inner"), range(3), label="outer")
    assert calls == [("outer", done, 3) for done in range(4)]


@pytest.mark.parametrize("threads", [1, 3])
def test_the_pool_runs_each_kernel_call_once_and_keeps_the_order(threads):
    seen = []

    def call(number):
        seen.append((number, threading.get_ident()))
        time.sleep(0.001)
        return -number

    with tasks.ThreadPool(2, current()) as pool:
        assert pool.map(call, [(number,) for number in range(30)], threads) == [-number for number in range(30)]
    assert sorted(number for number, _ in seen) == list(range(30))
    assert len({thread for _, thread in seen}) <= threads


def test_a_worker_stops_repeating_once_the_pool_is_left():
    caller, started = threading.get_ident(), threading.Event()

    def call(part):
        if threading.get_ident() == caller:
            return "solved" if started.wait(10) else "alone"
        started.set()
        return "paused"

    with tasks.ThreadPool(1, current()) as pool:
        assert pool.repeat(call, 2, "paused", 2) == "solved"
    pool.executor.shutdown()  # would never return if the worker went on
