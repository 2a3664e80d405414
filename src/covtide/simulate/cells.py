"""Independent columns with every pairing of a margin and a time structure. Any edge found in them is false."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from covtide.simulate.noise import Seed, check_counts

_LEAST_ROWS = 40  # with fewer, the band-pass filter and the confounds can leave nothing
_BURN_IN = 300  # rows after which a GARCH has forgotten its start
_PASS_BAND = (0.02, 0.16)  # cycles a row: 0.01 to 0.08 Hz, in scans 2 s apart
_MOST_CONFOUNDS = 24  # as in the usual model of head motion in fMRI
_HURST = 0.8
_RUNS = 4

Shape = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Cell:
    """Simulated rows whose columns are independent.

    Attributes
    ----------
    rows : ndarray of shape (n, p)
        The data.
    groups : ndarray of shape (n,), or None
        The run of each row. The columns are then independent within runs.
    confounds : ndarray of shape (n, c), or None
        What has been regressed out of the rows already.

    See Also
    --------
    cell : Returns this.

    Examples
    --------
    >>> from covtide.simulate import cell
    >>> cell("gaussian", "filtered", 200, 10, random_state=0).confounds.shape
    (200, 10)
    """

    rows: np.ndarray
    groups: np.ndarray | None = None
    confounds: np.ndarray | None = None


def _autoregression(phi: float, noise: np.ndarray) -> np.ndarray:
    """Return a stationary AR(1) of unit variance along the first axis."""
    shocks = np.concatenate([noise[:1], np.sqrt(1 - phi**2) * noise[1:]])
    return signal.lfilter([1], [1, -phi], shocks, axis=0)


def _white(shape: Shape, rng: Generator) -> np.ndarray:
    return rng.standard_normal(shape)


def _own_ar(shape: Shape, rng: Generator) -> np.ndarray:
    return np.column_stack([_autoregression(rng.uniform(0, 0.9), noise) for noise in _white(shape, rng).T])


def _seasonal(shape: Shape, rng: Generator) -> np.ndarray:
    n, p = shape
    return _autoregression(0.8, rng.standard_normal((-(-n // 12), 12, p))).reshape(-1, p)[:n]


def _long_memory(shape: Shape, rng: Generator) -> np.ndarray:
    """Return fractional Gaussian noise, by circulant embedding (Davies and Harte 1987)."""
    n, p = shape
    autocovariances = np.diff(np.abs(np.arange(-1, n + 2)) ** (2 * _HURST), 2) / 2
    gains = np.sqrt(np.maximum(fft.dct(autocovariances, type=1), 0))
    return fft.irfft(fft.rfft(_white((2 * n, p), rng), axis=0) * gains[:, None], axis=0)[:n]


def _garch(shape: Shape, rng: Generator) -> np.ndarray:
    n, p = shape
    rows, variances = _white((n + _BURN_IN, p), rng), np.ones(p)
    for row in rows:
        row *= np.sqrt(variances)
        variances = 0.02 + 0.08 * row**2 + 0.9 * variances
    return rows[_BURN_IN:]


def _within_runs(shape: Shape, rng: Generator) -> np.ndarray:
    lengths = np.bincount(_runs(shape[0]))
    return np.concatenate([_autoregression(0.5, _white((length, shape[1]), rng)) for length in lengths])


def _runs(n: int) -> np.ndarray:
    return _RUNS * np.arange(n) // n


def _filtered(rows: np.ndarray, rng: Generator) -> Cell:
    """Band-pass the rows, and regress out confounds that were band-passed alike."""
    n, p = rows.shape
    cycles = fft.rfftfreq(n)[:, None]
    waves = fft.rfft(np.c_[rows, _white((n, min(n // 20, _MOST_CONFOUNDS)), rng)], axis=0)
    passed = fft.irfft(waves * ((cycles >= _PASS_BAND[0]) & (cycles <= _PASS_BAND[1])), n, axis=0)
    rows, confounds = passed[:, :p], passed[:, p:]
    return Cell(rows - confounds @ np.linalg.lstsq(confounds, rows, rcond=None)[0], confounds=confounds)


_MARGINS: dict[str, Callable[[Shape, Generator], np.ndarray]] = {
    "student": lambda shape, rng: rng.standard_t(4, shape),
    "lognormal": lambda shape, rng: rng.lognormal(size=shape),
    "rain": lambda shape, rng: rng.gamma(0.7, 8, shape) * (rng.random(shape) < 0.3),
    "counts": lambda shape, rng: rng.negative_binomial(1, 1 / 3, shape),
    "items": lambda shape, rng: rng.choice(np.arange(1, 6), shape, p=[0.35, 0.3, 0.2, 0.1, 0.05]),
    "rare": lambda shape, rng: rng.random(shape) < rng.uniform(0.01, 0.05, shape[1]),
}
_DYNAMICS: dict[str, Callable[[Shape, Generator], np.ndarray]] = {
    "white": _white,
    "own_ar": _own_ar,
    "seasonal": _seasonal,
    "long_memory": _long_memory,
    "garch": _garch,
    "filtered": _white,
    "runs": _within_runs,
}
MARGINS = ("gaussian", *_MARGINS)
DYNAMICS = tuple(_DYNAMICS)


def cell(margin: str, dynamics: str, n: int, p: int, random_state: Seed = None) -> Cell:
    """Return independent columns with one margin and one time structure, to check a method's false positives.

    Values drawn from the margin are put in the order of a series with the time structure.

    Parameters
    ----------
    margin : str
        One of ``MARGINS``:

        - "gaussian": the series itself.
        - "student": Student-t with 4 degrees of freedom.
        - "lognormal": the exponential of a standard normal.
        - "rain": zero in 70% of the rows, and gamma in the rest.
        - "counts": negative binomial, with mean 2 and variance 6.
        - "items": answers from 1 to 5, most of them low.
        - "rare": 0 or 1, with 1% to 5% ones. A short column can be constant.
    dynamics : str
        One of ``DYNAMICS``:

        - "white": independent rows.
        - "own_ar": each series has its own lag-1 autocorrelation, from 0 to 0.9.
        - "seasonal": autocorrelation 0.8 at lag 12, and none at shorter lags.
        - "long_memory": fractional Gaussian noise with a Hurst exponent of 0.8.
        - "garch": each series is its own GARCH(0.08, 0.90).
        - "filtered": independent rows with the margin are band-passed to 0.02 to 0.16 cycles a row. Then n / 20
          confounds, at most 24, are regressed out; has ``confounds``.
        - "runs": four runs with different means, and a lag-1 autocorrelation of 0.5; has ``groups``.
    n, p : int
        The numbers of rows (at least 40) and variables.
    random_state : int, Generator or None
        Seeds the rows.

    Returns
    -------
    Cell
        The ``rows``, ``groups`` and ``confounds``.

    See Also
    --------
    lifelike : Problems whose columns are correlated.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import cell
    >>> drawn = cell("counts", "runs", 200, 10, random_state=0)
    >>> drawn.rows.shape, np.unique(drawn.groups).tolist()
    ((200, 10), [0, 1, 2, 3])
    """
    for kind, name, names in (("margin", margin, MARGINS), ("dynamics", dynamics, DYNAMICS)):
        if name not in names:
            raise ValueError(f"unknown {kind} {name!r}; choose one of {', '.join(names)}")
    check_counts(n=n, p=p)
    if n < _LEAST_ROWS:
        raise ValueError(f"a cell needs at least {_LEAST_ROWS} rows, got n={n}")
    rng = np.random.default_rng(random_state)
    rows = _DYNAMICS[dynamics]((n, p), rng)
    if margin != "gaussian":
        np.put_along_axis(rows, rows.argsort(axis=0), np.sort(_MARGINS[margin]((n, p), rng), axis=0), axis=0)
    if dynamics == "runs":
        return Cell(rows + (rng.normal(0, 2, (_RUNS, p)) * rows.std(axis=0))[_runs(n)], _runs(n))
    return _filtered(rows, rng) if dynamics == "filtered" else Cell(rows)
