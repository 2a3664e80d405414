"""Tapering: speed and memory on large grids, many tiny fits, and the accuracy of the chosen width."""

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

import covtide as ct
from benchmarks.harness import geometric_mean, row, target, timed
from benchmarks.processes import alone
from covtide.families.tapering.geometry import Points

PEERS: list[str] = []
MEMBERS, WIDTH = 40, 2.5  # on a unit grid, 20 neighbours


def _grid(side: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(0).standard_normal((MEMBERS, side**2))
    return rows, np.indices((side, side), dtype=float).reshape(2, -1).T


def _covtide(rows: np.ndarray, coords: np.ndarray) -> sparse.csr_array:
    return ct.TaperedCovariance(WIDTH, coords=coords).fit(rows).sparse_covariance_


def _scipy(rows: np.ndarray, coords: np.ndarray) -> sparse.csr_array:
    """A k-d tree's pairs, each computed once, in batches that stay in the cache."""
    n, p = rows.shape
    series = np.ascontiguousarray((rows - rows.mean(axis=0)).T)
    tree = cKDTree(coords, balanced_tree=False)
    i, j = tree.query_pairs(WIDTH, output_type="ndarray").T.astype(np.int32, order="C")
    values = np.empty(len(i))
    for start in range(0, len(i), 4096):
        a, b = i[start : start + 4096], j[start : start + 4096]
        offsets = tree.data.take(a, 0) - tree.data.take(b, 0)
        x = 2 / WIDTH * np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        near = 1 + x * x * (-5 / 3 + x * (5 / 8 + x * (1 / 2 - x / 4)))
        far = 4 + x * (-5 + x * (5 / 3 + x * (5 / 8 + x * (x / 12 - 1 / 2)))) - 2 / (3 * x)
        products = np.einsum("ij,ij->i", series.take(a, 0), series.take(b, 0))
        values[start : start + 4096] = np.where(x <= 1, near, far) * products / n
    own, variances = np.arange(p, dtype=np.int32), np.einsum("ij,ij->i", series, series) / n
    return sparse.csr_array((np.r_[values, variances, values], (np.r_[j, own, i], np.r_[i, own, j])), shape=(p, p))


def million() -> None:
    """A grid of p = 1,000,000 with 40 rows and 20 neighbours each, against vectorised NumPy and SciPy."""
    rows, coords = _grid(1000)
    _covtide(*_grid(100))
    shuffled = np.random.default_rng(0).permutation(coords)
    for name, places in {"in order": coords, "shuffled": shuffled}.items():
        ours, found = timed(lambda places=places: _covtide(rows, places), patience=3)
        peer, expected = timed(lambda places=places: _scipy(rows, places), repeats=2, patience=4)
        row(name, covtide=ours, scipy=peer, speed_up=peer / ours, largest_difference=abs(found - expected).max())
        if name == "in order":
            target("speed-up over NumPy and SciPy", peer / ours, at_least=5)
    seconds, fitted = timed(lambda: ct.TaperedCovariance(coords=coords, independent=True).fit(rows), repeats=1)
    row("choosing the width too", seconds=seconds, widths=len(fitted.selection_))


def _seconds(side: int) -> float:
    _covtide(*_grid(100))
    rows, coords = _grid(side)
    return timed(lambda: _covtide(rows, coords).nnz, repeats=1)[0]


def growth() -> None:
    """The same from p = 100,000 to 10,000,000: the first fit of a new process, and that process's peak memory."""
    each = []
    for side in (316, 1000, 3163):
        seconds, peak = alone(_seconds, side)
        each.append(1e6 * seconds / side**2)
        row(f"p={side**2:,}", seconds=seconds, microseconds_a_variable=each[-1], peak_gb=peak)
    target("peak GB at p = 10,000,000", peak, at_most=12)
    target("time for each variable, largest over smallest size", each[-1] / each[0], at_most=2)


def tiny() -> None:
    """One fit of 10 members on a ring of 40 variables, as a Kalman filter makes at each step."""
    rows = np.random.default_rng(0).standard_normal((10, 40))
    for name, options in {"period=40": {"period": 40}, "shared geometry": {"coords": Points.at(range(40), 40)}}.items():
        estimator = ct.TaperedCovariance(16, independent=True, **options)
        row(name, milliseconds=1e3 * timed(lambda estimator=estimator: estimator.fit(rows), repeats=200)[0])


def accuracy() -> None:
    """Frobenius loss of the chosen width, over that of the best width in hindsight and of the sample covariance."""
    models = {
        "autoregression 0.5": ct.simulate.ar1(100, 0.5),
        "autoregression 0.9": ct.simulate.ar1(100, 0.9),
        "fractional noise 0.8": ct.simulate.fractional_gaussian_noise(100, 0.8),
    }
    for name, truth in models.items():
        for phi in (0, 0.8):
            ratios = []
            for seed in range(10):
                rows = ct.simulate.series(truth, 200, phi, random_state=seed)
                fitted = ct.TaperedCovariance().fit(rows)
                same = {step: fitted.settings_[step] for step in ("prewhiten", "robust")}
                others = [ct.TaperedCovariance(width, **same) for width in fitted.selection_.width]
                loss, raw, *rest = (
                    ct.norms.frobenius_loss(each.fit(rows), truth) for each in (fitted, ct.SampleCovariance(), *others)
                )
                ratios.append((loss / min(rest), loss / raw))
            over_best, over_sample = map(geometric_mean, zip(*ratios, strict=True))
            row(f"{name}, phi={phi}", over_best=over_best, over_sample=over_sample)


CASES = [million, growth, tiny, accuracy]
