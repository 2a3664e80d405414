"""Graph estimators against their peers, and the level and power of the edge tests."""

import multiprocessing
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, signal, stats
from sklearn.covariance import GraphicalLassoCV

import covtide as ct
from benchmarks.harness import data_folder, geometric_mean, row, target, timed
from benchmarks.processes import alone
from covtide import simulate
from covtide.simulate import cells

PEERS = ["pyhuge", "causal-learn"]
DESIGNS = ("chain", "er", "factor", "spatial")
PC_LIMIT = 20  # seconds


def draw(design: str, p: int, n: int) -> np.ndarray:
    return simulate.series(simulate.design(design, p, 0), n, random_state=1)


def _highs(S: np.ndarray, alpha: float) -> float:
    split = np.block([[S, -S], [-S, S]])
    return sum(optimize.linprog(np.ones(len(split)), split, np.r_[alpha + e, alpha - e]).fun for e in np.eye(len(S)))


def clime() -> None:
    """CLIME at p = 200, n = 400, alpha = 0.1, against SciPy's HiGHS column by column."""
    ratios = []
    for design in DESIGNS:
        S = np.corrcoef(draw(design, 200, 400).T)
        ours, solution = timed(partial(ct.clime, S, 0.1), repeats=5, patience=20)
        theirs, optimum = timed(partial(_highs, S, 0.1), repeats=1)
        ratios.append(theirs / ours)
        row(design, ours=ours, highs=theirs, ratio=ratios[-1], difference=abs(solution.objective / optimum - 1))
    target("least speed-up over HiGHS", min(ratios), at_least=100)


def _excess(rows: np.ndarray, path: list[ct.NeighborhoodSelection]) -> float:
    """Return how far any of the regressions is from the conditions for a minimum."""
    S, scale, worst = np.corrcoef(rows.T), rows.std(axis=0), 0.0
    for fitted in path:
        beta = fitted.coef_.toarray() * scale / scale[:, None]
        gradient = (S - beta @ S) * (1 - np.eye(len(S)))
        off = np.where(beta, abs(gradient - fitted.alpha_ * np.sign(beta)), abs(gradient) - fitted.alpha_)
        worst = max(worst, float(off.max()))
    return worst


def neighborhood_path() -> None:
    """pyhuge's own 10 penalties at p = 1000, n = 500, from the rows to the graphs."""
    import pyhuge

    def graphs(rows: np.ndarray, alphas: np.ndarray) -> list:
        return [fitted.adjacency_ for fitted in ct.NeighborhoodSelection(rule="or").path(rows, alphas)]

    ratios = []
    for design in DESIGNS:
        rows = draw(design, 1000, 500)
        theirs, peer = timed(partial(pyhuge.huge, rows, method="mb", nlambda=10, sym="or", verbose=False))
        ours, path = timed(partial(graphs, rows, peer.lambda_path), repeats=5, patience=20)
        differing = sum((graph != (other != 0)).nnz // 2 for graph, other in zip(path, peer.path, strict=True))
        ratios.append(theirs / ours)
        edges = sum(graph.nnz // 2 for graph in path)
        excess = _excess(rows, ct.NeighborhoodSelection().path(rows, peer.lambda_path))
        row(design, ours=ours, pyhuge=theirs, ratio=ratios[-1], edges=edges, differing=differing, excess=excess)
    target("speed-up over pyhuge", geometric_mean(ratios), at_least=3)


def _wide(p: int) -> dict[str, float]:
    rows = simulate.wide_chain(p, 500, p, random_state=0)
    ct.NeighborhoodSelection(0.3).fit(rows[:, :7000])
    thresholding, _ = timed(lambda: ct.ThresholdedCovariance(0.3).fit(rows).settings_, repeats=1)
    seconds, fitted = timed(lambda: ct.NeighborhoodSelection(0.3).fit(rows), repeats=1)
    # The conditions for a minimum, checked here in float64 for a sample of the regressions.
    rows -= rows.mean(axis=0)
    scale, sample = np.sqrt(np.einsum("ij,ij->j", rows, rows)), np.arange(0, p, p // 200)
    residuals = rows.T[sample] - fitted.coef_[sample] @ rows.T
    gradients = residuals @ rows / np.outer(scale[sample], scale)
    gradients[np.arange(len(sample)), sample] = 0
    excess = abs(gradients).max() - 0.3
    return {"seconds": seconds, "thresholding": thresholding, "edges": len(fitted.edges()), "excess": float(excess)}


def neighborhood_wide() -> None:
    """One chain of p = 100,000, n = 500, alpha = 0.3: time beside thresholding, and the whole process's memory."""
    figures, peak = alone(_wide, 100_000)
    row("p=100,000", **figures)
    target("time over that of thresholding", figures["seconds"] / figures["thresholding"], at_most=4)
    target("peak GB", peak, at_most=4)


def _causal_learn(rows: np.ndarray) -> tuple[float, np.ndarray]:
    from causallearn.search.ConstraintBased.PC import pc

    seconds, found = timed(lambda: pc(rows, 0.01, stable=True, show_progress=False), repeats=1)
    return seconds, found.G.graph != 0


def pc() -> None:
    """PC at level 0.01 on 500 independent rows, against causal-learn's PC-stable, which gets 20 seconds."""
    _causal_learn(draw("chain", 5, 50))  # so that its imports are not timed
    ratios, late = [], []
    for p, design in [(100, "chain"), (100, "er"), (100, "factor"), (100, "spatial"), (500, "chain")]:
        rows = draw(design, p, 500)
        ours, fitted = timed(lambda rows=rows: ct.PCAlgorithm().fit(rows), patience=20)
        skeleton = (fitted.adjacency_ + fitted.adjacency_.T).toarray()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                theirs, graph = pool.apply_async(_causal_learn, [rows]).get(PC_LIMIT)
            except multiprocessing.TimeoutError:
                late.append(PC_LIMIT / ours)
                row(f"{design}, p={p}", ours=ours, causal_learn=f">{PC_LIMIT}", ratio=f">{late[-1]:.0f}")
                continue
        ratios.append(theirs / ours)
        differing = int((skeleton != graph).sum()) // 2
        row(f"{design}, p={p}", ours=ours, causal_learn=theirs, ratio=ratios[-1], differing=differing)
    for design in DESIGNS[1:]:
        rows = draw(design, 500, 500)
        row(f"{design}, p=500", ours=timed(lambda rows=rows: ct.PCAlgorithm().fit(rows), repeats=1)[0])
    target("least speed-up over causal-learn", min(ratios + late), at_least=50)


GRAPHS = (ct.GraphicalLasso, ct.Clime, ct.NeighborhoodSelection)


def _edge_shares(margin: str, dynamics: str, n: int, p: int, seed: int) -> dict[str, float]:
    cell = cells.cell(margin, dynamics, n, p, np.random.default_rng([seed, 2027]))
    with warnings.catch_warnings(action="ignore"):
        fits = [
            method().fit(cell.rows, groups=cell.groups, confounds=cell.confounds)
            for method in (*GRAPHS, ct.PCAlgorithm)
        ]
    return {type(fitted).__name__: len(fitted.edges()) / (p * (p - 1) / 2) for fitted in fits}


def false_edges(sizes: tuple = ((200, 15, 20), (200, 250, 1), (2000, 15, 20), (50_000, 15, 10))) -> None:
    """The share of pairs that get an edge among independent columns of every kind. `sizes` has n, p and the draws."""
    for n, p, draws in sizes:
        means = []
        for margin, dynamics in product(cells.MARGINS, cells.DYNAMICS):
            means.append(pd.DataFrame(_edge_shares(margin, dynamics, n, p, seed) for seed in range(draws)).mean())
            row(f"{margin}, {dynamics}, {n} × {p}", **means[-1])
        for name, worst in pd.DataFrame(means).max().items():
            target(f"{name}, the worst cell at {n} × {p}", worst, at_most=0.02)


def lifelike_graphs(draws: int = 5) -> None:
    """Mean edge F1 beside a near copy, and under a seasonal autoregression."""
    for name, method in product(("near_copy", "seasonal"), GRAPHS):
        scores = []
        for seed in range(draws):
            problem = simulate.lifelike(name, np.random.default_rng([seed, 2027]))
            true, edges = abs(np.triu(np.linalg.inv(problem.covariance), 1)) > 1e-6, method().fit(problem.rows).edges()
            scores.append(2 * true[edges.source, edges.target].sum() / (len(edges) + true.sum()))
        target(f"{method.__name__} on {name}", float(np.mean(scores)), at_least=0.9)


def sachs() -> None:
    """F1 against the consensus skeleton of Sachs et al. (2005), on the logs of all 7,466 cells."""
    table = np.log(pd.read_csv(data_folder() / "sachs.2005.continuous.txt", sep="\t"))
    lines = (data_folder() / "sachs.2005.ground.truth.graph.txt").read_text().splitlines()
    truth = {frozenset(line.split()[1::2]) for line in lines if "-->" in line}

    def f1(label: str, sources: pd.Series, targets: pd.Series) -> float:
        found = set(map(frozenset, zip(sources, targets, strict=True)))
        score = 2 * len(found & truth) / (len(found) + len(truth))
        row(label, edges=len(found), true=len(found & truth), f1=score)
        return score

    def of_matrix(label: str, matrix: np.ndarray) -> float:
        return f1(label, *(table.columns[end] for end in np.nonzero(np.triu(matrix, 1))))

    def of_edges(label: str, edges: pd.DataFrame) -> float:
        return f1(label, edges["source"], edges["target"])

    peer = of_matrix("causal-learn", _causal_learn(table.to_numpy())[1])
    target("PC's F1", of_edges("PCAlgorithm", ct.PCAlgorithm(independent=True).fit(table).edges()), at_least=peer)
    with warnings.catch_warnings(action="ignore"):
        peer = of_matrix("GraphicalLassoCV", GraphicalLassoCV().fit(stats.zscore(table)).precision_)
    scores = [
        of_edges(method.__name__, method(independent=True).fit(table).edges())
        for method in (ct.GraphicalLasso, ct.Clime, ct.NeighborhoodSelection)
    ]
    scores.append(of_edges("edge_test, q ≤ 0.1", ct.edge_test(table, independent=True).query("q_value <= 0.1")))
    target("least F1 of the undirected methods", min(scores), at_least=peer)


AUTOREGRESSIONS = {"φ=0": [0.0], "φ=0.5": [0.5], "φ=0.8": [0.8], "AR(2)": [0.5, 0.3]}
DYNAMICS = (*AUTOREGRESSIONS, "t5 cells", "t5 rows", "own φ")


def dependent_rows(sigma: np.ndarray, dynamics: str, rng: np.random.Generator, n: int = 300) -> np.ndarray:
    """The Student-t cases have φ = 0.5, and "own φ" draws each series' from 0 to 0.9."""
    p, burn = len(sigma), 200
    noise = rng.standard_normal((n + burn, p))
    if dynamics.startswith("t5"):
        noise /= np.sqrt(rng.chisquare(5, (n + burn, p if dynamics == "t5 cells" else 1)))
    if dynamics == "own φ":
        memory = rng.uniform(0, 0.9, p)
        for t in range(1, len(noise)):
            noise[t] = memory * noise[t - 1] + np.sqrt(1 - memory**2) * noise[t]
    else:
        noise = signal.lfilter([1], np.r_[1, -np.array(AUTOREGRESSIONS.get(dynamics, [0.5]))], noise, axis=0)
    return noise[burn:] @ np.linalg.cholesky(sigma).T


def _rates(sigma: np.ndarray, dynamics: str, kind: str, draws: int) -> tuple[float, float, float]:
    """Return the rejection rate of absent edges at 5%, the false discovery rate at q = 0.1, and the power at 5%."""
    rng = np.random.default_rng(0)
    absent = abs(sigma if kind == "correlation" else np.linalg.inv(sigma))[np.triu_indices(len(sigma), 1)] < 1e-9
    rates = []
    for _ in range(draws):
        tests = ct.edge_test(dependent_rows(sigma, dynamics, rng), kind)
        rejected, found = tests["p_value"].to_numpy() < 0.05, tests["q_value"].to_numpy() <= 0.1
        power = rejected[~absent].sum() / max(1, (~absent).sum())
        rates.append((rejected[absent].mean(), found[absent].sum() / max(1, found.sum()), power))
    return tuple(np.mean(rates, axis=0).tolist())


def edge_level() -> None:
    """Level and false discovery rate at n = 300: 400 draws a cell at p = 30; at p = 300, 100 if empty and 20 if not."""
    levels, discoveries = [], []
    cells = [("empty", "partial-correlation"), ("chain", "partial-correlation"), ("empty", "correlation")]
    for p in (30, 300):
        for graph, kind in cells:
            sigma = np.eye(p) if graph == "empty" else simulate.design(graph, p)
            for dynamics in DYNAMICS:
                start = time.process_time()
                draws = 400 if p == 30 else 100 if graph == "empty" else 20
                level, false, _ = _rates(sigma, dynamics, kind, draws)
                levels.append(level)
                discoveries.append(false)
                seconds = (time.process_time() - start) / draws
                row(f"{kind[:7]} {graph} p={p} {dynamics}", level=level, fdr=false, cpu_seconds=seconds)
    target("lowest level", min(levels), at_least=0.035)
    target("highest level", max(levels), at_most=0.065)
    target("highest false discovery rate", max(discoveries), at_most=0.13)


def edge_incomplete() -> None:
    """Partial correlations on a chain of p = 30, n = 300, with mixed dynamics or missing values: 30 draws each."""
    sigma, rng = simulate.design("chain", 30), np.random.default_rng(0)
    for name, phi in [("mixed dynamics", "mixed"), ("20% missing", 0.8), ("half start late", 0.8)]:
        tables = []
        for _ in range(30):
            rows = simulate.series(sigma, 300, phi, random_state=rng)
            if name == "20% missing":
                rows[rng.random(rows.shape) < 0.2] = np.nan
            if name == "half start late":
                rows[:150, rng.permutation(30)[:15]] = np.nan
            tables.append(ct.edge_test(rows).assign(absent=lambda tests: tests["target"] - tests["source"] > 1))
        level = pd.concat(tables).query("absent")["p_value"].lt(0.05).mean()
        row(name, level=level, fdr=np.mean([tests.query("q_value <= 0.1")["absent"].mean() for tests in tables]))


def edge_power() -> None:
    """Power at 5% on a chain with partial correlations of 0.14, beside the exact t-test on independent rows."""
    ratios = []
    for p, draws in ((30, 100), (300, 10)):
        sigma = np.linalg.inv(simulate.ma1(p, -0.14))
        # The exact test conditions on all the others where it can, and otherwise on the two true neighbours.
        freedom = 300 - (p if p == 30 else 4)
        exact = stats.nct.sf(stats.t.isf(0.025, freedom), freedom, 0.14 * np.sqrt((freedom + 1) / (1 - 0.14**2)))
        powers = {name: _rates(sigma, name, "partial-correlation", draws)[2] for name in AUTOREGRESSIONS}
        ratios += [power / max(exact, powers["φ=0"]) for power in powers.values()]
        row(f"p={p}", exact=float(exact), **powers)
    target("least power over that on independent rows", min(ratios), at_least=0.9)


CASES = [
    clime,
    neighborhood_path,
    neighborhood_wide,
    pc,
    false_edges,
    lifelike_graphs,
    sachs,
    edge_level,
    edge_incomplete,
    edge_power,
]
