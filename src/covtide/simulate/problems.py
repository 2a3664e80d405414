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

    "chain" has a tridiagonal precision, and "er" a random graph of mean degree 6. "factor" is a market, four styles
    and noise. "spatial" is a smooth field on a grid 25 cells wide. "banded" has three nonzero diagonals a side.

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
    """Return n × p rows, each with covariance exactly sigma.

    A number `phi` is the lag-1 autocorrelation of every series. "mixed" gives 0.9 to the leading tenth of the
    principal components and leaves the others white, so that no common filter keeps the covariance.
    `df` gives multivariate Student-t innovations.

    >>> series(design("chain", 10), 500, phi=0.8, random_state=0).shape
    (500, 10)
    """
    values, vectors = spectrum(sigma)
    p = len(values)
    if phi == "mixed":
        memory = 0.9 * (np.arange(p) >= 0.9 * p)
    elif isinstance(phi, str) or not -1 < phi < 1:
        raise ValueError(f"phi must be 'mixed' or a number strictly between -1 and 1, got {phi!r}")
    else:
        memory = np.full(p, phi)
    components = innovations(n, p, df=df, joint=True, random_state=random_state)
    if memory.any():
        components[1:] *= np.sqrt(1 - memory**2)  # the first row keeps unit variance: a stationary start
        for before, row in pairwise(components):
            row += memory * before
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
    """Return n × p rows whose precision moves from "chain" to "er", and the covariance as a function of the row number.

    "drift" moves along a straight line, and "jump" all at once, two fifths of the way through.
    `start` is a covariance to begin from in place of the chain, and `phi` and `df` are as in `series`.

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
            colour = np.linalg.cholesky(truth(row))
        rows[row] = colour @ rows[row]
    return rows, truth


def wide_chain(p: int, n: int, block: int, random_state: Seed = None) -> np.ndarray:
    """Return n × p independent rows without forming a p × p matrix, for benchmarks at large p.

    The variables form chains `block` long with neighbour correlation 0.6, and come in shuffled order.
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
