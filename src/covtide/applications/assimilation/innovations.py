"""What the innovations say about a filter's taper and inflation.

If both are right, an innovation is Gaussian with covariance HPHᵀ + R. That likelihood is taken over a few patches of
observations, so its cost does not grow with the state.
"""

from dataclasses import dataclass

import numpy as np

from covtide import cutoffs
from covtide.applications.assimilation.analysis import Forecast
from covtide.compute.arrays import Array
from covtide.families.tapering.geometry import Geometry
from covtide.families.tapering.kernels import KERNELS

KERNEL = KERNELS["gaspari-cohn"]
_WIDTH_RATIO = 1.3  # between candidate widths; a taper changes little over such a step
_WIDEST = 4  # times the largest distance, at which the taper is nearly flat
_MOST_ENTRIES, _LEAST_NEIGHBOURS = 6e7, 30  # of a taper, to bound memory; so many for each variable are always allowed
_PRIOR_MODE, _PRIOR_SLOPE = 1.4, 2  # a taper's total weight for each member; nats for each unit of its log (empirical)
_PATCH, _PATCHES = 120, 4  # observations in a patch, and patches in a cycle: each width costs a solve with each
_FARTHEST_RANK = 3000  # among the observations, which limits a patch's reach to bound its cost
_DRIFT = 0.05  # the variance that one cycle adds to the log of (true over estimated forecast variance)
_MOST_STEP = 0.5  # in the log of the variance, so that no single cycle dominates
_DIVERGENCE = 6.0  # nats by which a far larger spread must win, to count as filter divergence
_JUMPS = np.linspace(0, 12, 49)  # logs of the factors on the variance that are then tried


def candidate_widths(geometry: Geometry, members: int) -> tuple[Array, Array]:
    """Return rising widths that are affordable and span at most half of a periodic axis, and their log prior odds.

    The prior favours a taper whose weights around a variable add up to somewhat more than the number of members.
    """
    spacing, farthest = geometry.extent
    widest = max(min(_WIDEST * farthest, np.min(getattr(geometry, "periods", np.inf)) / 2), spacing)
    widths = widest / _WIDTH_RATIO ** np.arange(int(np.log(widest / spacing) / np.log(_WIDTH_RATIO)) + 1)[::-1]
    most = max(_MOST_ENTRIES, _LEAST_NEIGHBOURS * geometry.size)
    widths = widths[: max(1, sum(geometry.least_entries(width) <= most for width in widths))]
    distances = geometry.patches[0].distances
    distances = distances[:: 1 + len(distances) // 64]
    totals = np.array([KERNEL.weights(distances, width).sum(axis=1).mean() for width in widths])
    return widths, -_PRIOR_SLOPE * np.abs(np.log(totals / (_PRIOR_MODE * members)))


@dataclass(frozen=True, eq=False)
class ObservationPatch:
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


def sample_patches(forecast: Forecast, geometry: Geometry, rng: np.random.Generator) -> list[ObservationPatch]:
    """Return all the observations as one patch, or of many, those around a few drawn at random."""
    operator = forecast.operator
    counts = np.diff(operator.indptr)
    local = np.flatnonzero((counts > 0) & (counts <= cutoffs.MOST_CUBIC_PER_TRIAL))
    groups = [local] if len(local) else []
    if len(local) > _PATCH:
        sites = operator.indices[operator.indptr[local]]
        # Half of a patch lies further and further out, to judge the wide tapers.
        outer = np.geomspace(_PATCH // 2 + 1, min(len(local), _FARTHEST_RANK), _PATCH // 2).astype(int) - 1
        ranks = np.union1d(np.arange(_PATCH // 2), outer)
        anchors = rng.choice(sites, (min(_PATCHES, len(local) // _PATCH), 1))
        groups = [local[np.argsort(geometry.between(anchor, sites)[0], kind="stable")[ranks]] for anchor in anchors]
    return [_patch(forecast, geometry, rows) for rows in groups]


def _patch(forecast: Forecast, geometry: Geometry, rows: Array) -> ObservationPatch:
    operator = forecast.operator[rows]
    while len(variables := np.unique(operator.indices)) > cutoffs.MOST_CUBIC_PER_TRIAL:
        rows = rows[: len(rows) // 2]
        operator = forecast.operator[rows]
    scale = np.sqrt(forecast.noise[rows])
    return ObservationPatch(
        forecast.innovation[rows] / scale,
        operator[:, variables].toarray() / scale[:, None],
        np.atleast_2d(np.cov(forecast.members[:, forecast.columns[variables]].T)),
        geometry.between(variables, variables),
    )


def spread_correction(patches: list[ObservationPatch], width: float, factor: float) -> tuple[float, float]:
    """Return a damped scoring step for log `factor`, and the log of a further factor if the filter has diverged."""
    spectra = [np.linalg.eigh(factor * patch.signal(width)) for patch in patches]
    signals = np.maximum(np.concatenate([values for values, _ in spectra]), 0)
    squares = np.concatenate([patch.innovation @ vectors for patch, (_, vectors) in zip(patches, spectra, strict=True)])
    squares **= 2
    shares = signals / (1 + signals)
    slope, information = shares @ (squares / (1 + signals) - 1) / 2, shares @ shares / 2
    step = float(np.clip(_DRIFT * slope / (1 + _DRIFT * information), -_MOST_STEP, _MOST_STEP))
    # A diverged filter has too little spread to recover by small steps. One outlier must not count as divergence.
    worst = max(patches, key=lambda patch: np.abs(patch.innovation).max())
    if np.square(worst.innovation).max() > squares.sum() / 2 and len(squares) > 2:
        return min(step, _DRIFT), 0.0
    totals = 1 + np.exp(_JUMPS)[:, None] * signals
    fits = -(squares / totals + np.log(totals)).sum(axis=1) / 2
    return step, float(_JUMPS[np.argmax(fits)]) if fits.max() > fits[0] + _DIVERGENCE else 0.0
