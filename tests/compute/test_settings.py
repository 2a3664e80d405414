import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import covtide as ct
from covtide.compute import blas, memory, progress
from covtide.compute.settings import current
from covtide.compute.tasks import run


def blas_threads():
    """Other tests load solvers that bundle a BLAS of their own, which is built without threads."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") != "disabled"}


@pytest.fixture
def four_blas_threads():
    with blas.capped(1):  # loads every library
        pass
    with threadpool_limits(4, "blas"):
        yield


@pytest.mark.parametrize(
    ("given", "size"), [("4GB", 4e9), ("1.5 gb", 1.5e9), ("512MiB", 2**29), ("2G", 2e9), ("1e6", 1e6), (3e9, 3e9)]
)
def test_sizes(given, size):
    with ct.config(memory_limit=given):
        assert memory.budget() == size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("threads", value) for value in (0, -2, 1.5, "2", True)),
        *(("memory_limit", value) for value in (0, "lots", "4 GX", "-1GB", float("nan"), True)),
        ("device", "gpu"),
        ("client", "a scheduler"),
        ("progress", "yes"),
    ],
)
def test_bad_values_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        ct.config(**{name: value})


def test_blocks_nest_and_end_even_on_an_error():
    before = current()
    with pytest.raises(KeyError), ct.config(threads=3, memory_limit=10**6), ct.config(threads=None) as inner:
        assert (inner.threads, inner.memory_limit) == (before.threads, 10**6)
        raise KeyError
    assert current() is before


def test_other_threads_keep_their_own_settings():
    with ct.config(memory_limit=1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(memory.budget).result() > 1


@pytest.mark.usefixtures("four_blas_threads")
def test_blas_obeys_the_lowest_limit_in_whatever_order_they_end():
    first, second = ct.config(threads=1), blas.capped(2)
    first.__enter__(), second.__enter__()
    assert blas_threads() == {1}
    first.__exit__(None, None, None)
    assert blas_threads() == {2}
    second.__exit__(None, None, None)
    assert blas_threads() == {4}


@pytest.mark.usefixtures("four_blas_threads")
def test_runs_from_many_threads_leave_blas_as_it_was():
    def fit(_):
        with ct.config(threads=2):
            return run(lambda _: blas_threads(), range(2))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(8))) == [[{1}, {1}]] * 8
    assert blas_threads() == {4}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("four_blas_threads")
def test_a_forked_child_is_free_of_the_limits_of_other_threads():
    limit = blas.capped(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.__enter__).result()
        if (child := os.fork()) == 0:
            status = 1
            try:
                with ct.config(threads=4):
                    status = int(run(abs, [-1, -2], label="in a child") != [1, 2] or blas_threads() != {4})
            finally:
                os._exit(status)
        pool.submit(limit.__exit__, None, None, None).result()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_follows_cpu_affinity():
    program = (
        "import os; os.environ.pop('OMP_NUM_THREADS', None); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from covtide.compute.settings import current; print(current().threads)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


@pytest.mark.parametrize(("limit", "applies"), [("1000\n", True), ("max\n", False)])
def test_a_container_limits_the_memory(tmp_path, monkeypatch, limit, applies):
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "cgroup").write_text("0::/\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert (memory._installed.__wrapped__() == 1000) == applies


def test_a_refusal_gives_both_sizes_and_the_remedy():
    with ct.config(memory_limit="2GB"), pytest.raises(MemoryError, match=r"This needs about 3 GB.* 2 GB\. Do less\."):
        memory.require(3e9, "This", "Do less.")


def test_the_bar_draws_on_a_terminal_and_logs_to_a_file(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    for terminal, expected in (("0", "[b]Counting: 3/3"), ("1", "[b]Counting")):
        monkeypatch.setenv("TTY_COMPATIBLE", terminal)
        monkeypatch.setenv("TERM", "xterm")
        with ct.config(progress=True):
            run(abs, range(3), label="[b]Counting")
        out, err = capsys.readouterr()
        assert not out and expected in err and ("\x1b" in err) == (terminal == "1")


@pytest.mark.parametrize(("size", "threads"), [(5, 1), (300, 4)])
def test_only_a_small_fit_keeps_blas_to_one_thread(size, threads, four_blas_threads, rng):
    seen = []

    class Watched(ct.SampleCovariance):
        def _adopt(self, *arguments):
            seen.append(blas_threads())
            return super()._adopt(*arguments)

    Watched().fit(rng.standard_normal((50, size)))
    assert seen == [{threads}] and blas_threads() == {4}
