"""What the innovations say about a filter's taper and inflation.

If both are right, an innovation is Gaussian with covariance HPHᵀ + R. That likelihood is taken over a few patches of
observations, so its cost does not grow with the state.
"""

from dataclasses import dataclass

import numpy as np

from covtide.applications.assimilation.analysis import Forecast
from covtide.compute.arrays import Array
from covtide.families.tapering.geometry import Geometry
from covtide.families.tapering.kernels import KERNELS

KERNEL = KERNELS["gaspari-cohn"]
_STEP = 1.3
_MOST_ENTRIES = 6e7  # of a taper
_PATCH, _PATCHES, _FARTHEST_RANK, _MOST_VARIABLES = 120, 4, 3000, 1000
_DRIFT = 0.05  # the variance that one cycle adds to the log of (true over believed forecast variance)
_SURPRISE = 6.0  # nats by which a far larger spread must win, to be taken at once
_JUMPS = np.linspace(0, 12, 49)  # logs of factors on the variance


def candidate_widths(geometry: Geometry, members: int) -> tuple[Array, Array]:
    """Return rising widths that are affordable and do not meet themselves round a ring, and their log prior odds.

    The prior favours a taper whose weights around a variable add up to somewhat more than the number of members.
    """
    spacing, farthest = geometry.extent
    widest = max(min(4 * farthest, np.min(getattr(geometry, "periods", np.inf)) / 2), spacing)
    widths = widest / _STEP ** np.arange(int(np.log(widest / spacing) / np.log(_STEP)) + 1)[::-1]
    most = max(_MOST_ENTRIES, 30 * geometry.size)
    widths = widths[: max(1, sum(geometry.least_entries(width) <= most for width in widths))]
    distances = geometry.patches[0].distances
    distances = distances[:: 1 + len(distances) // 64]
    totals = np.array([KERNEL.weights(distances, width).sum(axis=1).mean() for width in widths])
    return widths, -2 * np.abs(np.log(totals / (1.4 * members)))


@dataclass(frozen=True, eq=False)
class Sighting:
    """Neighbouring observations, in units of their noise, and the variables that they see."""

    innovation: Array
    operator: Array
    covariance: Array
    distances: Array

    def signal(self, width: float) -> Array:
        """Return HPHᵀ under a taper."""
        return self.operator @ (self.covariance * KERNEL.weights(self.distances, width)) @ self.operator.T

    def log_likelihoods(self, widths: Array, factor: float) -> Array:
        """Return the log-likelihood under each taper, with P multiplied by `factor`."""
        totals = np.array([factor * self.signal(width) for width in widths]) + np.eye(len(self.innovation))
        signs, log_dets = np.linalg.slogdet(totals)
        distances = np.linalg.solve(totals, self.innovation[:, None])[..., 0] @ self.innovation
        return np.where(signs > 0, -(distances + log_dets) / 2, -1e300)


def patches(forecast: Forecast, geometry: Geometry, rng: np.random.Generator) -> list[Sighting]:
    """Return all the observations as one patch, or of many, those around a few drawn at random."""
    operator = forecast.operator
    counts = np.diff(operator.indptr)
    local = np.flatnonzero((counts > 0) & (counts <= _MOST_VARIABLES))
    groups = [local] if len(local) else []
    if len(local) > _PATCH:
        sites = operator.indices[operator.indptr[local]]
        # Half of a patch lies further and further out, to judge the wide tapers.
        outer = np.geomspace(_PATCH // 2 + 1, min(len(local), _FARTHEST_RANK), _PATCH // 2).astype(int) - 1
        ranks = np.union1d(np.arange(_PATCH // 2), outer)
        anchors = rng.choice(sites, (min(_PATCHES, len(local) // _PATCH), 1))
        groups = [local[np.argsort(geometry.between(anchor, sites)[0], kind="stable")[ranks]] for anchor in anchors]
    return [_patch(forecast, geometry, rows) for rows in groups]


def _patch(forecast: Forecast, geometry: Geometry, rows: Array) -> Sighting:
    operator = forecast.operator[rows]
    while len(variables := np.unique(operator.indices)) > _MOST_VARIABLES:
        rows = rows[: len(rows) // 2]
        operator = forecast.operator[rows]
    scale = np.sqrt(forecast.noise[rows])
    return Sighting(
        forecast.innovation[rows] / scale,
        operator[:, variables].toarray() / scale[:, None],
        np.atleast_2d(np.cov(forecast.members[:, forecast.columns[variables]].T)),
        geometry.between(variables, variables),
    )


def spread_correction(seen: list[Sighting], width: float, factor: float) -> tuple[float, float]:
    """Return a cautious step for log `factor`, and the log of a further factor that this one cycle demands."""
    spectra = [np.linalg.eigh(factor * patch.signal(width)) for patch in seen]
    signals = np.maximum(np.concatenate([values for values, _ in spectra]), 0)
    squares = np.concatenate([patch.innovation @ vectors for patch, (_, vectors) in zip(seen, spectra, strict=True)])
    squares **= 2
    shares = signals / (1 + signals)
    slope, information = shares @ (squares / (1 + signals) - 1) / 2, shares @ shares / 2
    step = float(np.clip(_DRIFT * slope / (1 + _DRIFT * information), -0.5, 0.5))
    # A filter that has lost the truth has too little spread for small steps ever to bring it back. One wrong
    # observation must not pass for that.
    worst = max(seen, key=lambda patch: np.abs(patch.innovation).max())
    if np.square(worst.innovation).max() > squares.sum() / 2 and len(squares) > 2:
        return min(step, _DRIFT), 0.0
    totals = 1 + np.exp(_JUMPS)[:, None] * signals
    fits = -(squares / totals + np.log(totals)).sum(axis=1) / 2
    return step, float(_JUMPS[np.argmax(fits)]) if fits.max() > fits[0] + _SURPRISE else 0.0
