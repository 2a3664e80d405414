"""The Fourier rows of a band: complex rows whose covariance is the band's mean cross-spectral density.

Each segment is projected on the Slepian tapers that fill the band (Thomson 1982). They are first rotated among
themselves to lie one after another in time. That leaves the multitaper estimate as it is, and makes the rows a time
series: each covers the whole band, an artefact touches few, and held-out blocks of them are blocks of time.
"""

from functools import lru_cache

import numpy as np
from scipy.signal.windows import dpss

from covtide.compute.arrays import Array
from covtide.spectral.stretches import Stretches

_SEGMENT = 48  # length × bandwidth; about three of so many tapers leak and are lost, and the cost grows with the count
_CONCENTRATION = 0.99  # the least share of a taper's energy within the band, unless it is the only one
_TAPER_COPIES = 12  # that are held while their concentrations and the basis are computed
_ROUNDING = 1e-9
_LENGTH_BITS = 6  # lengths that agree to so many bits share their tapers, and lose under 3% of their rows


@lru_cache(maxsize=8)
def _tapers(length: int, width: float) -> Array:
    """Return orthonormal columns, in order of time, for a band of this width in cycles per row."""
    product = length * width
    tapers, shares = dpss(length, product / 2, max(1, int(product)), norm=2, return_ratios=True)
    tapers = tapers[: max(1, np.count_nonzero(shares > _CONCENTRATION))].T
    turned = tapers @ np.linalg.eigh(tapers.T * np.arange(length) @ tapers)[1]
    return turned * np.sign(turned.sum(axis=0))


def _basis(length: int, low: float, high: float) -> Array:
    """Return the tapers at the band's frequency, blind to a mean and a trend: real parts, and then imaginary ones."""
    tapers, times = _tapers(length, high - low), np.arange(length)
    # This sign makes z_i·conj(z_j) the cross-spectrum of SciPy, conj(X_i)·X_j.
    angles = np.pi * (low + high) * times[:, None]
    basis = np.c_[tapers * np.cos(angles), tapers * np.sin(angles)]
    line = np.linalg.qr(np.vander(times / length, 2))[0]
    return basis - line @ (line.T @ basis)


def bytes_for_tapers(n_rows: int, width: float) -> float:
    """Return the most that making the basis of a band takes. A segment has up to 1.5 times the usual length."""
    length = min(n_rows, 1.5 * _SEGMENT / width)
    return 8 * _TAPER_COPIES * length * max(length * width, 1)


def _segments(bounds: Array, width: float) -> Array:
    """Cut stretches into segments, and return the start and length of each. One too short for the band gives none."""
    lengths = np.diff(bounds)[:, 0]
    counts = np.maximum(np.rint(lengths * width / _SEGMENT), 1).astype(int)
    lengths = lengths // counts
    if len(np.unique(lengths)) > _tapers.cache_parameters()["maxsize"]:  # type: ignore[operator]
        spare = np.maximum(np.frexp(lengths)[1] - _LENGTH_BITS, 0)
        lengths = lengths >> spare << spare
    counts[(lengths * width < 1 - _ROUNDING) | (lengths < 3)] = 0
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    lengths = np.repeat(lengths, counts)
    return np.c_[np.repeat(bounds[:, 0], counts) + within * lengths, lengths]


def _best_segments(record: Stretches, width: float) -> Array:
    """Cut at every gap, or only at empty rows (a variable then loses its gappy segments), to keep the most cells."""
    gaps = np.isnan(record.rows)
    if not gaps.any():
        return _segments(record.bounds(np.ones(len(gaps), bool)), width)

    def cells(segments: Array) -> float:
        return sum(length * np.sum(~gaps[start : start + length].any(axis=0)) for start, length in segments)

    gaps = gaps[:, ~gaps.all(axis=0)]
    return max((_segments(record.bounds(~unusable(gaps, axis=1)), width) for unusable in (np.any, np.all)), key=cells)


def fourier_rows(record: Stretches, name: object, band: tuple[float, float], rate: float) -> tuple[Array, Array]:
    """Return the rows of a band, scaled to a one-sided density, and the segment that each came from."""
    low, high = band[0] / rate, band[1] / rate
    segments = _best_segments(record, high - low)
    pieces: dict[int, Array] = {}
    for length in np.unique(segments[:, 1]).tolist():
        basis = _basis(length, low, high).T * np.sqrt(2 / rate)
        for start in segments[segments[:, 1] == length, 0]:
            real, imaginary = np.split(basis @ record.rows[start : start + length], 2)
            pieces[start] = real + 1j * imaginary
    ordered = [pieces[start] for start in segments[:, 0] if not np.isnan(pieces[start]).all()]
    if not ordered:
        raise ValueError(
            f"The band {name!r} is {band[1] - band[0]:g} wide, and so needs a stretch of at least "
            f"{max(3, np.ceil(1 / (high - low) - _ROUNDING)):,.0f} rows within one run and without a gap. "
            "There is none. Widen the band."
        )
    return np.concatenate(ordered), np.repeat(np.arange(len(ordered)), [len(piece) for piece in ordered])
