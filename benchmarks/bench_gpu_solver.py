"""The solvers on a GPU against one CPU core. Transfers are timed; compilation is not."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

import covtide as ct
from benchmarks.bench_solver import correlations
from benchmarks.harness import row, target, timed
from covtide.compute.device import namespace
from covtide.solvers.glasso.solver import solve_many
from covtide.solvers.lasso.solver import neighborhoods

PEERS: list[str] = []


def _warm_up() -> None:
    small = correlations("factor", 300)
    for device in ("cuda", "cpu"):
        with ct.config(device=device):
            ct.graphical_lasso(small, 0.2)
            neighborhoods(small, 0.2)


def _both(call: Callable) -> tuple[tuple, tuple]:
    """Return the seconds and the result on one CPU core, and on the GPU."""
    with ct.config(threads=1), threadpool_limits(1):
        cpu = timed(call)
    with ct.config(device="cuda"):
        return cpu, timed(call)


def glasso() -> None:
    """The graphical lasso at p = 5000, n = 500, alpha = 0.15, to a relative gap of 1e-6."""
    _warm_up()
    for design in ("factor", "chain", "spatial"):
        S = correlations(design, 5000)
        (cpu_s, cpu), (gpu_s, gpu) = _both(lambda S=S: ct.graphical_lasso(S, 0.15))
        disputed = (cpu.precision != 0) != (gpu.precision != 0)
        row(
            design,
            cpu_s=cpu_s,
            gpu_s=gpu_s,
            ratio=cpu_s / gpu_s,
            sweeps=f"{cpu.n_iter}/{gpu.n_iter}",
            objective_difference=abs(gpu.objective / cpu.objective - 1),
            edges_disputed=disputed.sum() / (cpu.sparse_precision.nnz - len(S)),
            largest_disputed=abs(cpu.precision - gpu.precision)[disputed].max(initial=0.0),
        )
        if design == "factor":
            target("speed-up over one core", cpu_s / gpu_s, at_least=10)


def large() -> None:
    """A connected graphical lasso at p = 30,000, n = 500, alpha = 0.15."""
    _warm_up()
    rng, p = np.random.default_rng(0), 30_000
    # The factor design, drawn from its factors, since its matrix is too large to take a root of.
    loadings = rng.normal([[1], [0], [0], [0], [0]], [[0.3], [0.4], [0.4], [0.4], [0.4]], (5, p))
    rows = rng.standard_normal((500, 5)) @ loadings + rng.standard_normal((500, p)) * rng.uniform(0.9, 1.6, p)
    rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) * np.sqrt(len(rows)))
    with ct.config(device="cuda"):
        xp = namespace()
        S = xp.asarray(rows).T @ xp.asarray(rows)
        S = ((S + S.T) / 2).get()
        seconds, fit = timed(lambda: ct.graphical_lasso(S, 0.15), repeats=1)
    linked = int((np.diff(fit.sparse_precision.indptr) > 1).sum())
    row("factor", gpu_s=seconds, sweeps=fit.n_iter, linked=linked, edges=(fit.sparse_precision.nnz - p) // 2)
    target("seconds", seconds, at_most=60)


def batches() -> None:
    """Neighbourhood selection, and many graphical lassos at once, on the factor design."""
    _warm_up()
    S = correlations("factor", 5000)
    (cpu_s, cpu), (gpu_s, gpu) = _both(lambda: neighborhoods(S, 0.05))
    row("neighbourhoods, p = 5000", cpu_s=cpu_s, gpu_s=gpu_s, ratio=cpu_s / gpu_s, difference=abs(cpu - gpu).max())
    for p in (100, 500):
        covariances = [correlations("factor", p, seed) for seed in range(50)]
        (cpu_s, cpu), (gpu_s, gpu) = _both(lambda stack=covariances: solve_many(stack, [0.1] * 50, tol=1e-6))
        difference = max(abs(a.objective - b.objective) / abs(a.objective) for a, b in zip(cpu, gpu, strict=True))
        row(f"50 problems, p = {p}", cpu_s=cpu_s, gpu_s=gpu_s, ratio=cpu_s / gpu_s, objective_difference=difference)


CASES = [glasso, large, batches]
