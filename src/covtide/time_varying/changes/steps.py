"""The CUSUM change point of one series, and whether a step there beats both a slow ramp and a stationary level."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from covtide.compute.arrays import Array

_SHORTEST = 8  # rows on either side of a step
_RAMP_CRITICAL = 2.0  # by how much, as a chi-square, a step must beat every ramp
_RAMP_HALF_WIDTHS, _RAMP_SHIFTS = (0.2, 0.4, 1), (-0.1, 0, 0.1)  # the ramps tried, as shares of the series
_RATIO_CRITICAL = 17.0  # likelihood ratio over an AR(1) level; the best-placed step seldom gains this by chance
_LOW_FREQUENCIES = 256  # cosine coefficients, which hold nearly all of a step
_POWER_LAWS = (0.4, 0.7, 1.0)  # slopes of the spectrum under long memory: Hurst exponents from 0.7 to 1


@dataclass(frozen=True, eq=False)
class Step:
    """The first `row` after a step in some standardised `scores`, and the sum of squares that it explains."""

    scores: Array
    row: int
    gain: float

    @classmethod
    def best(cls, scores: Array) -> "Step":
        n = len(scores)
        scores = (scores - scores.mean()) / max(scores.std(), 1e-150)
        rows = np.arange(_SHORTEST, n - _SHORTEST + 1)
        gains = np.cumsum(scores)[rows - 1] ** 2 * n / (rows * (n - rows))
        return cls(scores, int(rows[np.argmax(gains)]), float(gains.max()))

    def evidence(self, volatile: bool = True, long_memory: bool = False) -> float:
        """Return the evidence for a jump, as a multiple of the least that counts.

        More is asked where the level is known to be `volatile`, or may have `long_memory`.
        """
        ratio = self._likelihood_ratio(_POWER_LAWS if long_memory else ())
        critical = _RATIO_CRITICAL if volatile else _RATIO_CRITICAL / 2
        return min(self._gain_over_ramps() / _RAMP_CRITICAL, ratio / critical)

    def _gain_over_ramps(self) -> float:
        n = len(self.scores)
        offsets = (np.arange(n) - self.row) / n
        ramps = [np.clip(offsets - shift, -half, half) for half in _RAMP_HALF_WIDTHS for shift in _RAMP_SHIFTS]
        smooth = max((ramp @ self.scores) ** 2 / (n * ramp.var()) for ramp in ramps if ramp.var() > 0)
        return float((self.gain - smooth) / max(1 - self.gain / n, 1e-9))

    def _likelihood_ratio(self, power_laws: tuple[float, ...]) -> float:
        """Return twice the log-likelihood that the step adds to noise about an AR(1) level, such as a GARCH variance.

        The likelihood is Whittle's. The level's time scale and height are fitted on a grid, with and without the step.
        Spectra that fall by one of the `power_laws` are tried too.
        """
        after = np.arange(len(self.scores)) >= self.row
        coefficients, step = fft.dct([self.scores, after], norm="ortho")[:, 1 : _LOW_FREQUENCIES + 1]
        count = len(coefficients)
        corners, heights = np.geomspace(1, count / 2, 8), np.r_[0, np.geomspace(0.5, 2e4, 24)]
        frequencies = np.arange(1.0, count + 1)
        shapes = np.vstack([1 / (1 + (frequencies / corners[:, None]) ** 2), *(frequencies**-k for k in power_laws)])
        weights = 1 / (1 + np.multiply.outer(heights, shapes))
        total, log_det = weights @ coefficients**2, -np.log(weights).sum(axis=2)
        rest = total - (weights @ (coefficients * step)) ** 2 / (weights @ step**2)
        without, with_step = (np.min(count * np.log(np.maximum(each, 1e-300)) + log_det) for each in (total, rest))
        return float(without - with_step)
