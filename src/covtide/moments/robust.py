"""Wild cells and heavy-tailed rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special

from covtide.compute.arrays import Array
from covtide.moments.columns import Columns, Index, blocks, derive, read, sample
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

_RARE = 0.03  # more than this share of a column, or of the rows, is the nature of the data


@dataclass(frozen=True, eq=False)
class WildCells:
    """Cells far beyond the tails of the rest, and the ordinary value that stands in for each."""

    rows: Array
    columns: Array
    values: Array
    stand_ins: Array

    def removed_from(self, table: Columns) -> Columns:
        return derive(table, partial(_replace, self)) if len(self.rows) else table


def _replace(wild: WildCells, table: Columns, columns: Index) -> Array:
    block = read(table, columns).copy()
    wanted = np.arange(*columns.indices(table.shape[1])) if isinstance(columns, slice) else columns
    order = np.argsort(wanted)
    cells = np.flatnonzero(np.isin(wild.columns, wanted))
    block[wild.rows[cells], order[np.searchsorted(wanted, wild.columns[cells], sorter=order)]] = wild.stand_ins[cells]
    return block


def _quantiles(block: Array, *levels: float) -> list[Array]:
    """Return order statistics of each column, passing over gaps; many times quicker than `nanquantile`."""
    ordered = np.sort(np.ascontiguousarray(block.T), axis=1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0)
    each = np.arange(len(ordered))
    around = [(np.floor(level * last).astype(int), np.ceil(level * last).astype(int)) for level in levels]
    return [(ordered[each, below] + ordered[each, above]) / 2 for below, above in around]


def _median(sizes: Array, weights: Array) -> float:
    """Return the weighted median, passing over gaps."""
    seen = ~np.isnan(sizes)
    below, above = np.quantile([sizes[seen], -sizes[seen]], 0.5, axis=1, weights=weights[seen], method="inverted_cdf")
    return float(below - above) / 2


def _largest_usual(sizes: Array, weights: Array) -> float:
    """Return the largest size but for rare rows: two of them, or 3% of the weight."""
    falling = np.argsort(-sizes)
    rare = np.searchsorted(np.cumsum(weights[falling]), _RARE * weights.sum())
    return float(sizes[falling[min(max(2, int(rare)), len(sizes) - 1)]])


def _robust_scores(block: Array) -> tuple[Array, Array]:
    """Return absolute z-scores that wild cells cannot mask, and the medians. Mostly tied columns score zero."""
    (medians,) = _quantiles(block, 0.5)
    distances = np.abs(block - medians)
    typical, high = _quantiles(distances, 0.6, 0.9)
    return distances / np.where(typical > 0, high / 1.645, np.inf), medians


def wild_cells(series: Series, eager: bool = False) -> WildCells:
    """Find the cells that the tails of the table cannot explain. `eager` cuts at six robust standard deviations."""
    n = series.shape[0]
    probe, centres = _robust_scores(read(series.values, sample(series.shape)))
    # A row that is large throughout is a heavy-tailed row, and is weighted instead.
    storm = np.maximum(1, np.nan_to_num(_quantiles(probe.T, 0.5)[0]) / 0.8) if probe.shape[1] >= 8 else np.ones(n)
    calm = (probe / storm[:, None])[probe > 0]
    # Unless no tail could give it, as with a code for a missing record.
    storm[storm > max(15, 5 * _largest_usual(storm, series.weights))] = 1
    # Extend the tail from the 90th and 98th percentiles as a power law. Short columns have noisy scales.
    growth = np.divide(*np.quantile(calm, [0.98, 0.9])) if len(calm) else 1.0
    cut = (6.0 if eager else max(6.5, 1.645 * growth**3.5)) * (1 + 10 / n)

    found = []
    for part in blocks(series.shape):
        block = read(series.values, part)
        scores, medians = (probe, centres) if block.shape == probe.shape == series.shape else _robust_scores(block)
        wild = scores > cut * storm[:, None]
        wild &= wild.sum(axis=0) <= max(2, _RARE * n)
        rows, columns = np.nonzero(wild)
        found.append((rows, columns + part.start, block[rows, columns], medians[columns]))
    return WildCells(*map(np.concatenate, zip(*found, strict=True)))


def _mostly_tied(block: Array) -> Array:
    """Return which columns take one value in most of their rows."""
    return (block == _quantiles(block, 0.5)[0]).sum(axis=0) > 0.6 * np.isfinite(block).sum(axis=0)


def _distances(scores: Array, weights: Array) -> tuple[Array, float, float]:
    """Return each row's squared distance from the others, under a ridge; its degrees of freedom, were the rows
    Gaussian; and the share of the variance that a row inherits from the one before."""
    observed = ~np.isnan(scores)
    moments = RowMoments(np.where(observed, scores, 0), weights)
    values, vectors = moments.spectrum
    ridge = values.sum() / moments.size * max(0.2, moments.size / moments.n_rows)
    components = moments.deviations() @ vectors
    distances = np.square(components) @ (1 / (values + ridge))
    distances /= 1 - moments.weights * distances  # as if the row had been left out
    coverage = observed.mean(axis=1)
    distances = np.where(coverage > 0, distances / np.maximum(coverage, 1e-9), np.nan)
    shares = values / (values + ridge)
    freedom = shares.sum() ** 2 / (shares @ shares) / np.mean(1 / coverage[coverage > 0])
    own, lagged = np.square(components).sum(axis=0), (components[1:] * components[:-1]).sum(axis=0)
    return distances, float(freedom), float((lagged**2 / own).sum() / own.sum())


def row_factors(series: Series, entrywise: bool = False) -> tuple[Array, float] | None:
    """Return the factors that make Student-t rows nearly Gaussian at the same covariance, and the tails' freedom.

    None means that the rows are no more unequal in size than Gaussian ones.
    """
    scores, n = series.probe(), series.n_rows
    # In a column of rare events, the large rows carry all the variance.
    scores = scores[:, ~_mostly_tied(scores)]
    if not scores.size:
        return None
    weights = np.ones(len(scores))
    for _ in range(2):
        distances, freedom, inherited = _distances(scores, series.weights * weights)
        typical = _median(distances, series.weights)
        if not typical > 0:
            return None
        distances = np.nan_to_num(distances / typical, nan=1.0)
        # The variance of a log distance is that of a chi-square plus that of the row's own scale.
        gaussian = special.polygamma(1, freedom / 2)
        spread = np.cov(np.log(np.maximum(distances, 0.02)), aweights=series.weights, bias=True)
        excess = float(spread) - gaussian * (1.2 + 6 * np.sqrt(series.memory / n))
        if excess < 0.02:
            return None
        tails = max(
            3.0, 2 * optimize.brentq(lambda half, excess=excess: special.polygamma(1, half) - excess, 1e-3, 1e3)
        )
        # Very quiet rows (holidays, closed markets) are mostly rounding and zeros, so they are not blown up.
        weights = (tails + freedom) / (tails + freedom * np.maximum(distances, 0.7))

    # A weight suits its row's own shock, but also scales what the row inherits from earlier ones. Where that would
    # bias the variances by more than their sampling error, the weights are tempered: sooner for an `entrywise` loss,
    # which the largest components rule.
    # A wholly wild row counts only as a very large one.
    capped = np.minimum(distances, max(40, 4 * _largest_usual(distances, series.weights)))
    total, earlier = series.weights @ capped, np.roll(capped, 1)
    for strength in 0.7 ** np.arange(12):
        squares = weights**strength
        squares *= total / (series.weights @ (squares * distances))  # from a scatter matrix back to the covariance
        bias = inherited * (series.weights @ (squares * earlier) / total - 1)
        if series.independent or bias < (0.2 if entrywise else 0.7) * np.sqrt(series.memory / n):
            break
    return np.sqrt(squares), float(tails)
