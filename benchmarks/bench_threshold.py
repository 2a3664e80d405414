"""Thresholding: accuracy, tuning, repair, and 100,000 variables."""

import numpy as np
from scipy import sparse

import covtide as ct
from benchmarks.harness import data_folder, row, target, timed
from benchmarks.processes import alone

PEERS: list[str] = []


def accuracy() -> None:
    """Squared Frobenius error over that of the best fixed threshold on the sample covariance; banded, 400 × 100."""
    sigma = ct.simulate.design("banded", 100)
    for phi in (0.0, 0.5, "mixed", 0.8):
        ours, best = [], []
        for seed in range(10):
            rows = ct.simulate.series(sigma, 400, phi, random_state=seed)
            sample = np.cov(rows.T, bias=True)
            ours.append(np.square(ct.ThresholdedCovariance().fit(rows).covariance_ - sigma).sum())
            best.append(min(np.square(sample * (abs(sample) >= u) - sigma).sum() for u in np.linspace(0, 0.7, 141)))
        row(f"dynamics {phi}", ratio=(ratio := sum(ours) / sum(best)))
    target("error at dynamics 0.8", ratio, at_most=0.5)


def grid_search(rows: np.ndarray) -> np.ndarray:
    """Five contiguous folds and twenty thresholds in plain NumPy, without repair."""
    thresholds, losses = np.linspace(0.025, 0.5, 20), np.zeros(20)
    for held in np.array_split(np.arange(len(rows)), 5):
        train, test = np.cov(np.delete(rows, held, axis=0).T, bias=True), np.cov(rows[held].T, bias=True)
        sizes = np.abs(train)
        losses += [np.square(np.where(sizes >= u, train, 0) - test).sum() for u in thresholds]
    sample = np.cov(rows.T, bias=True)
    return np.where(np.abs(sample) >= thresholds[losses.argmin()], sample, 0)


def tuning() -> None:
    """A whole tuned fit against a plain grid search; 400 × 2000."""
    ratios = []
    for design in ("banded", "chain"):
        sigma = ct.simulate.design(design, 2000)
        rows = np.random.default_rng(0).standard_normal((400, 2000)) @ np.linalg.cholesky(sigma).T
        ours, fitted = timed(lambda rows=rows: ct.ThresholdedCovariance().fit(rows), repeats=7, patience=10)
        theirs, plain = timed(lambda rows=rows: grid_search(rows), repeats=3, patience=4)
        errors = [np.square(estimate - sigma).sum() for estimate in (fitted.covariance_, plain)]
        row(design, seconds=ours, numpy=theirs, error_ratio=errors[0] / errors[1])
        ratios.append(theirs / ours)
    target("speed-up", min(ratios), at_least=5)


def repair() -> None:
    """Relative Frobenius distance to the sample correlations of HadISST anomalies, and the least eigenvalue."""
    field = ct.transform(ct.read(data_folder() / "HadISST_sst_5x5.nc"), "anomalies")

    def correlations(estimator: ct.SampleCovariance | ct.ThresholdedCovariance) -> np.ndarray:
        return estimator.fit(field).to_frame("correlation").to_numpy()

    sample, plain = correlations(ct.SampleCovariance()), correlations(ct.ThresholdedCovariance(0.3, repair=None))
    identity = np.eye(len(sample))
    estimates = {
        "0.3, unrepaired": plain,
        "0.3, shrunk until definite": identity + (plain - identity) / (1 - np.linalg.eigvalsh(plain)[0]),
        "0.3, repaired": correlations(ct.ThresholdedCovariance(0.3)),
        "tuned, repaired": correlations(ct.ThresholdedCovariance()),
    }
    for label, values in estimates.items():
        row(
            label,
            distance=np.linalg.norm(values - sample) / np.linalg.norm(sample),
            least=np.linalg.eigvalsh(values)[0],
        )


def tile_loop(rows: np.ndarray, kind: type, least: float | None) -> sparse.csr_array | None:
    """Multiply the upper tiles of the correlation matrix in plain NumPy; given `least`, keep what reaches it."""
    scores = rows - rows.mean(axis=0)
    scores = (scores / np.linalg.norm(scores, axis=0)).T.astype(kind, copy=False)
    p, width, found = len(scores), 2000, []
    for top in range(0, p, width):
        for left in range(top, p, width):
            tile = scores[top : top + width] @ scores[left : left + width].T
            if least is not None:
                i, j = np.nonzero(np.abs(tile) >= least)
                found.append((tile[i, j], i + top, j + left))
    if least is None:
        return None
    values, i, j = map(np.concatenate, zip(*found, strict=True))
    return sparse.triu(sparse.coo_array((values, (i, j)), shape=(p, p)), 1, format="csr")


def wide_fit(p: int) -> tuple[float, sparse.csr_array]:
    rows = ct.simulate.wide_chain(p, 500, 100, random_state=0)
    ct.ThresholdedCovariance(0.3).fit(rows[:, :4000])  # compiles
    return timed(lambda: ct.ThresholdedCovariance(0.3).fit(rows).sparse_covariance_, repeats=1)


def wide(p: int = 100_000) -> None:
    """A threshold of 0.3 on shuffled chains, repair included; 500 × 100,000."""
    (ours, found), peak = alone(wide_fit, p)
    rows = ct.simulate.wide_chain(p, 500, 100, random_state=0)
    bare, _ = timed(lambda: tile_loop(rows, np.float32, None), repeats=1)
    theirs, expected = timed(lambda: tile_loop(rows, np.float64, 0.3), repeats=1)
    row("wide chain", seconds=ours, float32_products=bare, float64_loop=theirs, pairs=expected.nnz)
    target("speed-up over the float64 loop", theirs / ours, at_least=2)
    target("time over the bare float32 products", ours / bare, at_most=1.25)
    target("peak memory in GB", peak, at_most=2)
    target("pairs kept by only one of the two", ((sparse.triu(found, 1) != 0) != (expected != 0)).nnz, at_most=0)


CASES = [accuracy, tuning, repair, wide]
