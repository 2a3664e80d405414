"""Bickel (2007): sample eigenvalues spread out as p/n grows, although every true one is 1."""

import numpy as np
import pandas as pd

from covtide import simulate, theory
from covtide.studies.drawing import Results, panels

FILES = ("eigenvalue-spreading.png", "eigenvalue-edges.csv")
N, SIZES = 100, (10, 50, 100, 200)


def study(quick: bool = False) -> Results:
    """Compare the eigenvalues of white noise with the law of Marchenko and Pastur."""
    figure, row = panels(1, len(SIZES), height=2.6)
    records = []
    for axes, p in zip(row, SIZES, strict=True):
        samples = [simulate.innovations(N, p, random_state=seed) for seed in range(5 if quick else 100)]
        values = np.linalg.svd(samples, compute_uv=False) ** 2 / N  # the nonzero eigenvalues, falling
        law = theory.MarchenkoPastur(p / N)
        counts, bins = np.histogram(values, 30)
        heights = counts / (len(samples) * p * np.diff(bins))
        grid = np.linspace(*law.edges, 400)[1:]
        axes.stairs(heights, bins, fill=True, alpha=0.5, label="nonzero sample eigenvalues")
        axes.plot(grid, law.density(grid), "k", label="Marchenko–Pastur density")
        axes.axvline(1, color="C3", linestyle=":", label="true eigenvalue")
        axes.set(title=f"p = {p}, n = {N}", xlim=(0, 6.2), ylim=(0, 1.15 * heights.max()))
        records.append((p, values[:, -1].mean(), law.edges[0], values[:, 0].mean(), law.edges[1]))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    table = pd.DataFrame(records, columns=["p", "least_nonzero", "lower_edge", "largest", "upper_edge"])
    return [figure, table]
