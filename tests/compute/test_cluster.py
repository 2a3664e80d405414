"""A real cluster of two worker processes on the loopback interface."""

import os
import time

import numpy as np
import psutil
import pytest

import covtide as ct
from covtide.compute.tasks import run, workers
from covtide.moments.columns import part

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def sent(client, monkeypatch):
    """The bytes of each parcel that leaves for the cluster."""
    from covtide.compute.cluster import Payload

    sizes, submit = [], client.submit

    def counting(function, *arguments, **options):
        sizes.extend(each.__sizeof__() for each in arguments if isinstance(each, Payload))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", counting)
    return sizes


def test_tasks_run_on_the_workers_in_order_and_are_not_taken_for_graphs(client):
    items = [(len, "a key"), {"x": [1]}, "text", None, (), (1, 2)]
    with ct.config(client=client):
        assert workers() == 2
        echoes, processes = zip(*run(lambda item: (item, os.getpid()), items), strict=True)
    assert list(echoes) == items and os.getpid() not in processes


def test_shared_and_recurring_arguments_are_sent_once(client, sent, rng):
    table, common = rng.standard_normal((101, 3000)), rng.standard_normal(100_001)
    panels = [part(table, slice(start, start + 1000)) for start in (0, 1000, 2000)]
    jobs = [(left, right) for left in panels for right in panels]

    def task(job, common):
        return float(np.vdot(job[0][:, :], job[1][:, :]) + common.sum()), common.flags.aligned

    with ct.config(client=client):
        totals, aligned = zip(*run(task, jobs, common), strict=True)
    assert all(aligned) and totals == pytest.approx([task(job, common)[0] for job in jobs])
    assert sum(sent) < 1.05 * (table.nbytes + common.nbytes)


def test_an_error_comes_back_and_the_cluster_is_left_empty(client):
    with ct.config(client=client), pytest.raises(ZeroDivisionError):
        run(lambda item, _: 1 / item, range(-3, 50), np.ones(10))
    for _ in range(100):
        if not (left := client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))):
            break
        time.sleep(0.05)
    assert not left


def test_work_too_large_for_a_worker_stays_here_and_its_own_tasks_spread(client):
    def outer(_, table):
        return os.getpid(), run(lambda _: time.sleep(0.03) or os.getpid(), "ab")

    with ct.config(client=client):
        results = run(outer, "ab", np.zeros(10**8))
    assert all(here == os.getpid() and here not in inner for here, inner in results)


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [(ct.ThresholdedCovariance(0.5), (100, 6000)), (ct.TaperedCovariance(5), (100, 30_000))],
    ids=["threshold", "taper"],
)
def test_no_task_needs_the_whole_data(client, sent, estimator, shape):
    rows = ct.simulate.wide_chain(shape[1], shape[0], 50, random_state=0)
    here = estimator.fit(rows).sparse_covariance_
    with ct.config(client=client):
        there = estimator.fit(rows).sparse_covariance_
    np.testing.assert_array_equal(here.indices, there.indices)
    np.testing.assert_allclose(here.data, there.data, rtol=1e-12, atol=1e-15)
    assert max(sent) < rows.nbytes / 3 and sum(sent) > rows.nbytes


def test_regressions_on_neighbours_need_only_their_own_columns(client, sent):
    rows = ct.simulate.wide_chain(40_000, 40, 50, random_state=0)
    estimator = ct.VecchiaPrecision(6, alpha=1.0, coords=np.arange(40_000))
    here = estimator.fit(rows).matrix_.slopes
    with ct.config(client=client):
        np.testing.assert_allclose(estimator.fit(rows).matrix_.slopes, here, atol=1e-10)
    assert max(sent) < rows.nbytes / 3 and sum(sent) > rows.nbytes


def test_folds_choose_the_same_setting(client, sent):
    rows = ct.simulate.series(ct.simulate.ar1(20, 0.5), 100, 0.5, random_state=0)
    here = ct.TaperedCovariance(loss="likelihood").fit(rows)
    with ct.config(client=client):
        there = ct.TaperedCovariance(loss="likelihood").fit(rows)
    np.testing.assert_allclose(here.selection_.loss, there.selection_.loss)
    assert sent


@pytest.mark.parametrize("causal", [False, True])
def test_time_points_give_the_same_estimates(client, sent, causal, rng):
    rows = rng.standard_normal((400, 6)).cumsum(axis=1) * np.linspace(1, 3, 400)[:, None]
    fitted = ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=60, causal=causal).fit(rows)
    with ct.config(threads=1):
        here = [each.precision_ for each in fitted.path(range(50, 400))]
    with ct.config(client=client):
        there = [each.precision_ for each in fitted.path(range(50, 400))]
    np.testing.assert_allclose(here, there, atol=1e-4)
    assert sent


def test_the_result_is_the_same_when_a_worker_is_killed_midway(client):
    rows = ct.simulate.wide_chain(6000, 100, 50, random_state=0)
    here = ct.ThresholdedCovariance(0.5).fit(rows).sparse_covariance_
    victim = psutil.Process(min(client.run(os.getpid).values()))
    assert victim in psutil.Process().children(recursive=True)
    killed = []

    def kill(label, done, total):
        if done >= total / 3 and not killed:
            killed.append(done < total)
            victim.kill()

    with ct.config(client=client, progress=kill):
        there = ct.ThresholdedCovariance(0.5).fit(rows).sparse_covariance_
    assert killed == [True] and abs(here - there).max() < 1e-12


def test_a_cohort_is_the_same_on_a_cluster(client):
    scans = [each.rows for each in ct.simulate.cohort(4, 50, 8, random_state=0)]
    with ct.config(client=client):
        features = ct.Cohort(ct.ShrinkageCovariance()).fit_transform(scans)
    np.testing.assert_allclose(features, ct.Cohort(ct.ShrinkageCovariance()).fit_transform(scans), atol=1e-9)
