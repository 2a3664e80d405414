"""False positives on independent columns, for every margin crossed with every time structure."""

import itertools
import warnings

import numpy as np

import covtide as ct
from benchmarks.harness import row, target
from covtide import simulate

PEERS: list[str] = []
SIZES = [(200, 20, 40), (200, 250, 3), (2000, 20, 10), (50_000, 40, 1)]  # n, p and the draws in each cell
CONTINUOUS = ("gaussian", "student", "lognormal")


def _edge_draws(margin: str, dynamics: str, n: int, p: int, draws: int) -> dict[str, np.ndarray]:
    """Return for each kind, and each draw, the share of pairs rejected at 5% and whether any has q ≤ 0.1."""
    found: dict[str, list[tuple[float, bool]]] = {"correlation": [], "partial-correlation": []}
    rng = np.random.default_rng([n, p, simulate.MARGINS.index(margin), simulate.DYNAMICS.index(dynamics)])
    for _ in range(draws):
        drawn = simulate.cell(margin, dynamics, n, p, rng)
        for kind, results in found.items():
            with warnings.catch_warnings(action="ignore"):
                tests = ct.edge_test(drawn.rows, kind, groups=drawn.groups)
            results.append((tests["p_value"].lt(0.05).mean(), tests["q_value"].le(0.1).any()))
    return {kind: np.array(results) for kind, results in found.items()}


def edge_test() -> None:
    """Level and false discovery rate of both kinds. The confounds of filtered rows are not passed.

    A cell misses if its level is outside the target by more than three standard errors. Every discovery is false, so a
    draw gives a false discovery rate of 0 or 1, and that rate is judged over all the cells of a size.
    """
    for n, p, draws in SIZES:
        error = np.sqrt(0.05 * 0.95 / (draws * p * (p - 1) / 2))
        cells = {
            names: _edge_draws(*names, n, p, draws) for names in itertools.product(simulate.MARGINS, simulate.DYNAMICS)
        }
        for kind in ("correlation", "partial-correlation"):
            label = f"{kind[:7]} n={n} p={p}"
            rates = {names: found[kind].mean(axis=0) for names, found in cells.items()}
            for margin in simulate.MARGINS:
                each = {dynamics: rates[margin, dynamics] for dynamics in simulate.DYNAMICS}
                row(f"{label} {margin}", **{name: f"{level:.3f}/{fdr:.2f}" for name, (level, fdr) in each.items()})
            levels, false = np.transpose(list(rates.values()))
            lowest = min(level for (margin, _), (level, _) in rates.items() if margin in CONTINUOUS)
            row(label, mean_level=levels.mean(), standard_error_of_a_cell=error)
            target(f"{label}: highest level", levels.max(), at_most=0.07 + 3 * error)
            target(f"{label}: lowest level of a continuous margin", lowest, at_least=0.03 - 3 * error)
            target(f"{label}: false discovery rate", false.mean(), at_most=0.13)


CASES = [edge_test]
