"""Simulation speed, and the accuracy targets of the studies that `covtide reproduce` runs."""

import numpy as np

from benchmarks.harness import row, target, timed
from covtide import simulate
from covtide.studies import banding, validation

PEERS: list[str] = []

# From an independent implementation, for p = 10, 100 and 200: the mean oracle and chosen bands, and the mean losses
# at those bands and of the sample covariance.
BANDING = {
    "MA 0.5": [(1.0, 1.0, 0.52, 0.52, 1.20), (1.0, 1.0, 0.80, 0.80, 10.60), (1.0, 1.0, 0.90, 0.91, 20.63)],
    "AR 0.1": [(0.5, 0.0, 0.43, 0.47, 1.14), (0.2, 0.1, 0.61, 0.64, 10.37), (0.1, 0.2, 0.64, 0.67, 20.14)],
    "AR 0.5": [(3.1, 2.1, 0.97, 1.08, 1.24), (2.6, 2.4, 1.56, 1.62, 10.77), (2.6, 2.5, 1.69, 1.73, 20.58)],
    "AR 0.9": [(8.4, 9.0, 1.55, 1.55, 1.55), (21.2, 15.1, 8.28, 8.92, 13.26), (21.4, 16.3, 9.34, 9.87, 23.74)],
    "FGN 0.5": [(0.0, 0.0, 0.26, 0.26, 1.14), (0.0, 0.0, 0.40, 0.40, 10.33), (0.0, 0.0, 0.42, 0.42, 20.13)],
    "FGN 0.6": [(1.3, 0.3, 0.75, 0.84, 1.16), (0.8, 1.0, 1.91, 1.97, 10.43), (0.8, 0.9, 2.35, 2.42, 20.22)],
    "FGN 0.7": [(5.0, 2.2, 1.13, 1.33, 1.22), (4.6, 3.7, 5.40, 5.57, 10.83), (4.5, 4.7, 7.64, 7.80, 20.80)],
    "FGN 0.8": [(7.8, 7.4, 1.36, 1.47, 1.37), (43.8, 18.6, 11.46, 12.64, 12.38), (43.9, 29.2, 20.23, 21.26, 24.02)],
    "FGN 0.9": [(8.5, 9.0, 1.56, 1.56, 1.56), (83.5, 85.0, 16.50, 17.42, 16.50), (164.3, 137.9, 33.80, 38.82, 33.85)],
}


def long_memory() -> None:
    """A linear process with full-length memory and p = 100, against a direct convolution."""
    sigma, seconds = simulate.ar1(100, 0.5), {}
    for n in (12_500, 25_000, 50_000, 100_000):
        process = simulate.polynomial_memory(sigma, alpha=0.125, lags=n)
        seconds[n], rows = timed(lambda process=process, n=n: process.sample(n, random_state=0))
        row(f"n={n}", seconds=seconds[n], ns_per_n_log_n=1e9 * seconds[n] / (n * np.log2(n)))

    # The direct way is given the same shortcut: convolve each variable with scalar weights, and mix afterwards.
    first = process.coefficient(0, 0.0)
    weights = np.arange(1.0, n + 1) ** -1.125
    noise = np.ascontiguousarray(simulate.innovations(2 * n - 1, 100, random_state=0).T[:3])
    direct, columns = timed(lambda: [np.convolve(column, weights, "valid") for column in noise], repeats=1)
    error = np.abs(np.linalg.solve(first, rows.T)[:3] - columns).max()
    row("numpy.convolve, 3 of 100 variables", seconds=direct, largest_difference=error)
    target("speed-up over direct convolution", direct * 100 / 3 / seconds[n], at_least=20)
    target("growth of time over n log n", seconds[n] / seconds[12_500] / (8 * np.log(n) / np.log(12_500)), at_most=1.5)


def banding_table() -> None:
    """Bickel and Levina's rule on 27 designs, 100 samples each, against reference values."""
    band_errors, loss_errors = [], []
    for model, p, *found in banding.risks(100)[0].itertuples(index=False):
        expected = np.array(BANDING[model][banding.SIZES.index(p)])
        errors = np.abs(found - expected)
        band_errors.append(max(errors[:2] / np.maximum(0.5, 0.2 * expected[:2])))
        loss_errors.append(max(errors[2:] / expected[2:]))
        row(f"{model}, p={p}", found=str(np.round(found, 2).tolist()), reference=str(expected.tolist()))
    target("largest error in a band, over max(0.5, 20%)", max(band_errors), at_most=1)
    target("largest relative error in a loss", max(loss_errors), at_most=0.15)


def validated_threshold() -> None:
    """The squared Frobenius loss of the validated threshold over the oracle's, across memory and tails; 20 seeds."""
    for label, sigma, n in [("0.5^|i−j|", simulate.ar1(40, 0.5), 200), ("banded", simulate.design("banded", 60), 400)]:
        table = validation.compare(sigma, n, seeds=20)
        for cell in table.itertuples():
            row(
                f"{cell.setup}, {cell.tails}, {cell.memory}", blocked=cell.validated_ratio, shuffled=cell.shuffled_ratio
            )
        target(f"worst cell, {label}, p={len(sigma)}, n={n}", table["validated_ratio"].max(), at_most=1.15)


CASES = [long_memory, banding_table, validated_threshold]
