"""The CUDA kernels against the CPU. Without a GPU, the first test runs the others in Numba's simulator, tiny."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import covtide as ct
from covtide.compute.device import DeviceError, namespace, simulated
from covtide.solvers.glasso.solver import solve, solve_many
from covtide.solvers.lasso.solver import neighborhoods

P = 7 if simulated() else 600
if simulated():
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    sys.setswitchinterval(1e-5)  # its barriers wait by spinning
    # Its threads race to allocate shared memory, and may each get their own. A kernel here has one shared array.
    allocate, allocating = FakeCUDAShared.array, threading.Lock()

    def allocate_in_turn(self, shape, dtype):
        with allocating:
            return allocate(self, shape, dtype)

    FakeCUDAShared.array = allocate_in_turn


@pytest.mark.skipif(simulated(), reason="this is the simulator")
def test_kernels_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", __file__]
    done = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed" in done.stdout
    assert "skipped" not in done.stdout


@pytest.fixture
def on_cuda():
    def call(function, *arguments, **options):
        with ct.config(device="cuda"):
            return function(*arguments, **options)

    try:
        call(namespace)
    except DeviceError:
        pytest.skip("there is no GPU")
    return call


def correlations(design, p=P, seed=0):
    rows = ct.simulate.series(ct.simulate.design(design, p, seed), p // 2 + 2, 0.0, random_state=seed)
    return np.corrcoef(rows.T)


def assert_same(ours, reference):
    assert abs(ours.objective - reference.objective) <= max(ours.gap, reference.gap) + 1e-9
    assert np.array_equal(ours.precision, ours.precision.T)
    assert ours.log_det == pytest.approx(np.linalg.slogdet(ours.precision)[1])
    disputed = (ours.precision != 0) != (reference.precision != 0)
    assert abs(ours.precision - reference.precision)[disputed].max(initial=0) < 1e-3
    assert reference.sparse_precision.nnz > len(ours.precision)


@pytest.mark.gpu
@pytest.mark.parametrize("design", ["factor"] if simulated() else ["chain", "er", "factor", "spatial"])
def test_graphical_lasso_matches_the_cpu(on_cuda, design):
    S = correlations(design)
    assert_same(on_cuda(ct.graphical_lasso, S, 0.1, tol=1e-8), ct.graphical_lasso(S, 0.1, tol=1e-8))


@pytest.mark.gpu
def test_columns_updated_at_once_with_little_room(on_cuda, monkeypatch):
    from covtide.solvers.glasso import cuda_sweeps
    from covtide.solvers.lasso import coefficients

    monkeypatch.setattr(cuda_sweeps, "_SHARE", 3)
    monkeypatch.setattr(cuda_sweeps, "_ROOM", 2)
    monkeypatch.setattr(coefficients, "_ROOM", 1)
    S = correlations("chain")
    assert_same(on_cuda(ct.graphical_lasso, S, 0.2, tol=1e-7), ct.graphical_lasso(S, 0.2, tol=1e-7))


@pytest.mark.gpu
def test_momentum_on_duplicate_columns(on_cuda):
    twins = np.arange(6 if simulated() else 20) // 2
    S = 0.5 ** abs(twins - twins[:, None])
    penalty = np.where(abs(twins - twins[:, None]) < 2, 0.003, np.inf)
    np.fill_diagonal(penalty, 0)
    ours = on_cuda(solve, S, penalty, tol=1e-7)
    assert ours.n_iter > 16
    assert_same(ours, solve(S, penalty, tol=1e-8))


@pytest.mark.gpu
def test_a_stack_of_problems_with_starts_and_forced_zeros(on_cuda):
    p = min(P, 100) - 2
    covariances = [correlations("factor", p, seed) for seed in range(3)]
    banded = np.where(abs(np.subtract.outer(range(p), range(p))) < 3, 0.05, np.inf)
    penalties = [0.1, 0.2, banded]
    starts = [None, on_cuda(solve, covariances[0], 0.3, tol=1e-3), solve(covariances[2], 0.1, tol=1e-3)]
    stacked = on_cuda(solve_many, covariances, penalties, starts, tol=1e-7)
    for ours, reference in zip(stacked, solve_many(covariances, penalties, tol=1e-7), strict=True):
        assert_same(ours, reference)


@pytest.mark.gpu
@pytest.mark.parametrize("predecessors", [False, True])
def test_neighborhoods_match_the_cpu(on_cuda, predecessors):
    S = correlations("factor")
    ours = on_cuda(neighborhoods, S, 0.02, start=neighborhoods(S, 0.2), predecessors=predecessors)
    assert ours.nnz > P
    assert abs(ours - neighborhoods(S, 0.02, predecessors=predecessors)).max() < 1e-7


@pytest.mark.gpu
def test_neighborhoods_without_a_warm_start_match_the_cpu(on_cuda):
    S = correlations("spatial")
    assert abs(on_cuda(neighborhoods, S, 0.05) - neighborhoods(S, 0.05)).max() < 1e-7


@pytest.mark.gpu
def test_an_unbounded_problem_is_refused(on_cuda):
    with pytest.raises(ValueError, match=r"indefinite.*unbounded"):
        on_cuda(ct.graphical_lasso, [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], 0.05)


@pytest.mark.gpu
def test_a_problem_too_large_for_the_device_is_refused(on_cuda, monkeypatch):
    monkeypatch.setattr("covtide.compute.device.free_memory", lambda: 100)
    with pytest.raises(MemoryError, match="on the GPU"):
        on_cuda(ct.graphical_lasso, correlations("factor"), 0.1)
