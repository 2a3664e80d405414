"""The standard problems on which the estimators are tested and benchmarked."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz

from covtide.simulate import models
from covtide.simulate.noise import Seed, check_counts, innovations, spectrum, square


def _chain(p: int, rng: np.random.Generator) -> np.ndarray:
    return np.linalg.inv(1.25 * models.ma1(p, -0.4))


def _random_graph(p: int, rng: np.random.Generator) -> np.ndarray:
    return np.linalg.inv(models.sparse_graph(p, "random", 6, rng))


def _market(p: int, rng: np.random.Generator) -> np.ndarray:
    market, styles = rng.normal(1, 0.3, p), rng.normal(0, 0.4, (p, 4))
    return np.outer(market, market) + styles @ styles.T + np.diag(np.square(rng.uniform(0.9, 1.6, p)))


def _field(p: int, rng: np.random.Generator) -> np.ndarray:
    return models.gamma_exponential(np.column_stack(np.divmod(np.arange(p), 25)), scale=5)


def _banded(p: int, rng: np.random.Generator) -> np.ndarray:
    return toeplitz(np.pad([1.5, 0.75, 0.5, 0.25], (0, p))[:p])


DESIGNS = {"chain": _chain, "er": _random_graph, "factor": _market, "spatial": _field, "banded": _banded}


def design(name: str, p: int, random_state: Seed = None) -> np.ndarray:
    """Return the p × p covariance of a standard design, with unit variances.

    Parameters
    ----------
    name : {"chain", "er", "factor", "spatial", "banded"}
        "chain" has a tridiagonal precision, and "er" an Erdős–Rényi graph of mean degree 6. "factor" is a market, four
        styles and noise. "spatial" is an exponential field on a grid 25 cells wide. "banded" has three nonzero
        diagonals on each side.
    p : int
        The number of variables.
    random_state : int or numpy.random.Generator, optional
        Seeds "er" and "factor"; the others are not random.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance.

    See Also
    --------
    series : Draws rows from it.
    lifelike : Problems with the features of real data.

    Examples
    --------
    >>> from covtide.simulate import design
    >>> design("banded", 5)[0].round(2).tolist()
    [1.0, 0.5, 0.33, 0.17, 0.0]
    """
    if name not in DESIGNS:
        raise ValueError(f"unknown design {name!r}; choose one of {', '.join(DESIGNS)}")
    check_counts(p=p)
    sigma = DESIGNS[name](p, np.random.default_rng(random_state))
    deviations = np.sqrt(np.diag(sigma))
    return (sigma + sigma.T) / (2 * np.outer(deviations, deviations))


def series(
    sigma: ArrayLike, n: int, phi: float | str = 0.0, *, df: float | None = None, random_state: Seed = None
) -> np.ndarray:
    """Return a stationary time series in which each row has exactly the covariance sigma.

    Parameters
    ----------
    sigma : callable
        Maps a time t in [0, 1] to the p × p covariance Σ(t).
    n : int
        The number of rows.
    phi : float or "mixed", default=0.0
        The lag-1 autocorrelation of every series, strictly between −1 and 1. "mixed" gives 0.9 to the leading tenth of
        the principal components and leaves the others white, so that no common prewhitening filter keeps the
        covariance.
    df : float, optional
        The degrees of freedom of multivariate Student-t innovations, above 2. By default they are Gaussian.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (n, p)
        The rows, in order of time.

    See Also
    --------
    design : Standard covariances.
    var1, polynomial_memory, arch : Other kinds of dependence.

    Examples
    --------
    >>> from covtide.simulate import design, series
    >>> series(design("chain", 10), 500, phi=0.8, random_state=0).shape
    (500, 10)
    """
    values, vectors = spectrum(sigma)
    p = len(values)
    if phi == "mixed":
        autocorrelation = 0.9 * (np.arange(p) >= 0.9 * p)
    elif isinstance(phi, str) or not -1 < phi < 1:
        raise ValueError(f"phi must be 'mixed' or a number strictly between -1 and 1, got {phi!r}")
    else:
        autocorrelation = np.full(p, phi)
    components = innovations(n, p, df=df, joint=True, random_state=random_state)
    if autocorrelation.any():
        components[1:] *= np.sqrt(1 - autocorrelation**2)  # the first row keeps unit variance: a stationary start
        for before, row in pairwise(components):
            row += autocorrelation * before
    return components @ (vectors * np.sqrt(values)).T


def changing(
    kind: str,
    p: int,
    n: int,
    phi: float = 0.0,
    random_state: Seed = None,
    *,
    start: ArrayLike | None = None,
    df: float | None = None,
) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """Return a time series whose precision moves from the design "chain" to "er", and its true covariance.

    Parameters
    ----------
    kind : {"drift", "jump"}
        Move along a straight line; or all at once, two fifths of the way through.
    p : int
        The number of variables.
    n : int
        The number of rows.
    phi : float, default=0.0
        The lag-1 autocorrelation of every series, strictly between −1 and 1.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.
    start : array_like of shape (p, p), optional
        A positive definite covariance to begin from, in place of the chain.
    df : float, optional
        The degrees of freedom of multivariate Student-t innovations, above 2. By default they are Gaussian.

    Returns
    -------
    rows : ndarray of shape (n, p)
        The rows, in order of time.
    truth : callable
        Maps the number of a row to its p × p covariance.

    See Also
    --------
    modulated : Any path of covariances.
    covtide.TimeVarying : Estimates the path.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import changing
    >>> rows, truth = changing("jump", 10, 200, random_state=0)
    >>> np.allclose(truth(0), truth(79)), np.allclose(truth(79), truth(80))
    (True, False)
    """
    if kind not in ("drift", "jump"):
        raise ValueError(f"unknown kind of change {kind!r}; choose drift or jump")
    rng = np.random.default_rng(random_state)
    sigma = design("chain", p) if start is None else square(start, "start")
    if len(sigma) != p or spectrum(sigma)[0][0] < 1e-10 * sigma.max():
        raise ValueError(f"the covariance to start from must be positive definite, with p={p} variables")
    first, last = np.linalg.inv(sigma), np.linalg.inv(design("er", p, rng))

    def progress(row: int) -> float:
        return row / n if kind == "drift" else float(row >= 0.4 * n)

    def truth(row: int) -> np.ndarray:
        return np.linalg.inv((1 - progress(row)) * first + progress(row) * last)

    rows = series(np.eye(p), n, phi, df=df, random_state=rng)
    for row in range(n):
        if row == 0 or progress(row) != progress(row - 1):
            root = np.linalg.cholesky(truth(row))
        rows[row] = root @ rows[row]
    return rows, truth


def wide_chain(p: int, n: int, block: int, random_state: Seed = None) -> np.ndarray:
    """Return independent Gaussian rows without forming a p × p matrix, for benchmarks at large p.

    The variables form chains with a correlation of 0.6 between neighbours, and come in shuffled order.

    Parameters
    ----------
    p : int
        The number of variables.
    n : int
        The number of rows.
    block : int
        The number of variables in a chain.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (n, p)
        The rows.

    See Also
    --------
    series : Rows with any covariance.

    Examples
    --------
    >>> from covtide.simulate import wide_chain
    >>> wide_chain(10_000, 20, block=50, random_state=0).shape
    (20, 10000)
    """
    check_counts(p=p, n=n, block=block)
    rng = np.random.default_rng(random_state)
    variables = innovations(p, n, random_state=rng)
    for position in range(1, min(block, p)):
        links = variables[position::block]
        links *= 0.8
        links += 0.6 * variables[position - 1 :: block][: len(links)]
    rng.shuffle(variables)
    return variables.T
