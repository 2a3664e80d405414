"""Problems with the features of real data, each with its true covariance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import fft

from covtide.simulate import models
from covtide.simulate.noise import Seed, check_counts, innovations
from covtide.simulate.problems import design, series
from covtide.simulate.processes import var1

_LEAST_ROWS = 20  # with fewer, the band-pass filter and the confounds can leave nothing


@dataclass(frozen=True, eq=False)
class Problem:
    """Simulated rows and their truth.

    Attributes
    ----------
    rows : ndarray of shape (n, p)
        The data, with NaN for a missing value.
    covariance : ndarray of shape (p, p)
        The true covariance: averaged over the rows if it changes, and within runs if there are ``groups``.
    groups : ndarray of shape (n,), or None
        The run of each row, to pass to ``fit``.
    coords : ndarray of shape (p, 2), or None
        Where the variables lie, for an estimator that takes ``coords``.

    See Also
    --------
    lifelike : Returns this.

    Examples
    --------
    >>> from covtide.simulate import lifelike
    >>> lifelike("field_with_mode", random_state=0, p=50).coords.shape
    (50, 2)
    """

    rows: np.ndarray
    covariance: np.ndarray
    groups: np.ndarray | None = None
    coords: np.ndarray | None = None


def _gaussian(sigma: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """Draw independent rows by a Cholesky factor, which at large p is much quicker than ``series``."""
    return innovations(n, len(sigma), random_state=rng) @ np.linalg.cholesky(sigma).T


def _autoregression(transition: np.ndarray, noise: np.ndarray, n: int, rng: Generator) -> Problem:
    process = var1(transition, noise)
    return Problem(process.sample(n, rng), process.covariance())


def _own_dynamics(n: int, p: int, rng: Generator) -> Problem:
    return _autoregression(np.diag(rng.uniform(0, 0.9, p)), design("spatial", p), n, rng)


def _lead_lag(n: int, p: int, rng: Generator) -> Problem:
    transition = np.diag(rng.uniform(0.2, 0.7, p))
    for follower in range(1, p):
        transition[follower, rng.integers(follower)] = rng.choice([-0.3, 0.3])
    return _autoregression(transition, design("chain", p), n, rng)


def _seasonal(n: int, p: int, rng: Generator) -> Problem:
    sigma, years = design("chain", p), -(-n // 12)
    months = [series(sigma, years, 0.8, random_state=rng) for _ in range(12)]
    return Problem(np.stack(months, axis=1).reshape(-1, p)[:n], sigma)


def _sorted_sectors(n: int, p: int, rng: Generator) -> Problem:
    sectors = np.arange(p) // 5
    sigma = np.where(np.equal.outer(sectors, sectors), 2.0, 1.0) + np.eye(p) / 2
    return Problem(_gaussian(sigma, n, rng), sigma)


def _field_with_mode(n: int, p: int, rng: Generator) -> Problem:
    north, east = np.divmod(np.arange(p, dtype=float), 25)
    coords, pattern = np.column_stack([east, north]), np.cos(east / 8)
    sigma = models.matern(coords, scale=2 * np.sqrt(3), smoothness=1.5) + np.outer(pattern, pattern)
    return Problem(series(sigma, n, random_state=rng), sigma, coords=coords)


def _wide_factor(n: int, p: int, rng: Generator) -> Problem:
    sigma = models.ar1(p, 0.6) + 1
    return Problem(_gaussian(sigma, n, rng), sigma)


def _crisis(n: int, p: int, rng: Generator) -> Problem:
    usual, stressed = (np.where(np.eye(p), 1.0, correlation) for correlation in (0.1, 0.6))
    start, length = n // 2, n // 10
    rows = _gaussian(usual, n, rng)
    rows[start : start + length] = 3 * _gaussian(stressed, length, rng)
    return Problem(rows, usual + length / n * (9 * stressed - usual))


def _student(n: int, p: int, rng: Generator) -> Problem:
    sigma = design("factor", p, rng)
    return Problem(series(sigma, n, df=6, random_state=rng), sigma)


def _skewed(n: int, p: int, rng: Generator) -> Problem:
    variance = 0.8**2
    of_logs = variance * design("banded", p)
    return Problem(np.exp(_gaussian(of_logs, n, rng)), np.exp(variance + of_logs) - np.exp(variance))


def _joint_events(n: int, p: int, rng: Generator) -> Problem:
    sigma, jump = design("chain", p), np.zeros(p)
    jump[[0, -1]] = 10
    is_event = rng.permutation(n) < n // 100
    return Problem(_gaussian(sigma, n, rng) + np.outer(is_event, jump), sigma + is_event.var() * np.outer(jump, jump))


def _runs(n: int, p: int, rng: Generator) -> Problem:
    sigma, groups = design("er", p, rng), 4 * np.arange(n) // n
    baselines = rng.normal(0, 3, (4, p))
    return Problem(baselines[groups] + series(sigma, n, 0.3, random_state=rng), sigma, groups=groups)


def _filtered(n: int, p: int, rng: Generator) -> Problem:
    sigma, cycles = 0.7 * models.ar1(p, 0.6) + 0.3, fft.rfftfreq(n)
    stopped = (cycles <= 0.025) | (cycles >= 0.25)

    def band_pass(values: np.ndarray) -> np.ndarray:
        waves = fft.rfft(values, axis=0)
        waves[stopped] = 0
        return fft.irfft(waves, n, axis=0)

    rows, confounds = band_pass(_gaussian(sigma, n, rng)), band_pass(innovations(n, n // 5, random_state=rng))
    rows -= confounds @ np.linalg.lstsq(confounds, rows, rcond=None)[0]
    rank = 2 * np.count_nonzero(~stopped) - confounds.shape[1]
    rounding = rng.normal(0, 1e-5, (n, p))  # as in a text file of five digits
    return Problem(np.sqrt(n / rank) * rows + rounding, sigma)


def _near_copy(n: int, p: int, rng: Generator) -> Problem:
    root = np.linalg.cholesky(design("chain", p))
    root[-1] = root[0] + 0.03 * root[-1]
    return Problem(innovations(n, p, random_state=rng) @ root.T, root @ root.T)


def _late_starts(n: int, p: int, rng: Generator) -> Problem:
    sigma = design("factor", p, rng)
    missing = np.outer(np.arange(n) < n - 40, np.arange(p) < p // 10)
    return Problem(np.where(missing, np.nan, _gaussian(sigma, n, rng)), sigma)


# The maker of each problem, with its usual n and p.
_PROBLEMS: dict[str, tuple[Callable[[int, int, Generator], Problem], int, int]] = {
    "own_dynamics": (_own_dynamics, 400, 100),
    "lead_lag": (_lead_lag, 400, 60),
    "seasonal": (_seasonal, 480, 30),
    "sorted_sectors": (_sorted_sectors, 250, 500),
    "field_with_mode": (_field_with_mode, 120, 300),
    "wide_factor": (_wide_factor, 60, 2100),
    "crisis": (_crisis, 1000, 30),
    "student": (_student, 400, 100),
    "skewed": (_skewed, 2000, 30),
    "joint_events": (_joint_events, 3000, 20),
    "runs": (_runs, 600, 40),
    "filtered": (_filtered, 156, 94),
    "near_copy": (_near_copy, 300, 40),
    "late_starts": (_late_starts, 500, 64),
}
LIFELIKE = tuple(_PROBLEMS)


def lifelike(name: str, random_state: Seed = None, n: int | None = None, p: int | None = None) -> Problem:
    """Return rows with one feature of real data, and their true covariance.

    Parameters
    ----------
    name : str
        One of ``LIFELIKE``:

        - "own_dynamics": a field whose series have lag-1 autocorrelations from 0 to 0.9.
        - "lead_lag": an autoregression in which each series also follows one other.
        - "seasonal": autocorrelation 0.8 at lag 12, and none at shorter lags.
        - "sorted_sectors": a market factor, and sectors of five neighbouring columns.
        - "field_with_mode": a Matérn field plus a pattern as wide as the grid; has ``coords``.
        - "wide_factor": one factor over a chain, with 35 variables for each row.
        - "crisis": in one tenth of the rows, volatility triples and correlations rise from 0.1 to 0.6.
        - "student": multivariate Student-t rows with 6 degrees of freedom.
        - "skewed": log-normal variables.
        - "joint_events": the first and last series jump by ten deviations in the same 1% of rows.
        - "runs": four runs with different means; has ``groups``.
        - "filtered": band-passed rows with confounds regressed out, which leaves a rank near n / 4.
        - "near_copy": the last variable is the first plus 3% noise.
        - "late_starts": a tenth of the series are missing until the last 40 rows.
    random_state : int, Generator or None
        Seeds the rows, and the covariance where that is random.
    n, p : int, optional
        The numbers of rows (at least 20) and variables (at least 2). Each problem has its own defaults.

    Returns
    -------
    Problem
        The ``rows``, ``covariance``, ``groups`` and ``coords``.

    See Also
    --------
    design, series : Textbook covariances, and rows drawn from them.
    cell : Independent columns, for counting false positives.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import lifelike
    >>> problem = lifelike("runs", random_state=0)
    >>> problem.rows.shape, problem.covariance.shape, np.unique(problem.groups).tolist()
    ((600, 40), (40, 40), [0, 1, 2, 3])
    """
    if name not in _PROBLEMS:
        raise ValueError(f"unknown problem {name!r}; choose one of {', '.join(LIFELIKE)}")
    make, usual_n, usual_p = _PROBLEMS[name]
    n, p = usual_n if n is None else n, usual_p if p is None else p
    check_counts(n=n, p=p)
    if n < _LEAST_ROWS or p < 2:
        raise ValueError(f"a lifelike problem needs at least {_LEAST_ROWS} rows and 2 variables, got n={n} and p={p}")
    return make(n, p, np.random.default_rng(random_state))


def cohort(n_subjects: int = 30, n: int = 120, p: int = 60, random_state: Seed = None) -> list[Problem]:
    """Simulate subjects who share a random graph, under a global signal.

    Each link's strength differs between subjects by a quarter. Each subject also has a few links of its own, its own
    strength of the signal, and its own units. Rows have an autocorrelation of 0.4.

    Parameters
    ----------
    n_subjects : int, default=30
        The number of subjects.
    n : int, default=120
        The rows of each.
    p : int, default=60
        The number of variables, at least 7.
    random_state : int or Generator, optional
        The seed.

    Returns
    -------
    list of Problem
        The rows and the true covariance of each subject.

    See Also
    --------
    lifelike : Problems of one record.

    Examples
    --------
    >>> from covtide.simulate import cohort
    >>> [each.rows.shape for each in cohort(2, 50, 10, random_state=0)]
    [(50, 10), (50, 10)]
    """
    check_counts(n_subjects=n_subjects, n=n, p=p)
    rng = np.random.default_rng(random_state)
    common, subjects = np.linalg.inv(design("er", p, random_state=rng)), []
    for _ in range(n_subjects):
        upper = np.triu(common * rng.normal(1, 0.25, (p, p)) + 0.3 * rng.binomial(1, 0.3 / p, (p, p)), 1)
        precision = upper + upper.T + np.diag(common.diagonal())
        precision[np.diag_indices(p)] += max(0.1 - np.linalg.eigvalsh(precision)[0], 0)
        sigma = (np.linalg.inv(precision) + rng.uniform(0.1, 0.5)) * np.outer(*[rng.lognormal(0, 0.3, p)] * 2)
        subjects.append(Problem(series(sigma, n, 0.4, random_state=rng), sigma))
    return subjects
