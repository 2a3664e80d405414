"""Random numbers of unit variance, and the checks that every simulator shares."""

import numpy as np
from numpy.typing import ArrayLike

Seed = int | np.random.Generator | None


def innovations(
    n: int, p: int, *, df: float | None = None, joint: bool = False, random_state: Seed = None
) -> np.ndarray:
    """Return n independent rows of p uncorrelated variables with mean 0 and variance 1.

    Parameters
    ----------
    n : int
        The number of rows.
    p : int
        The number of variables.
    df : float, optional
        The degrees of freedom of Student-t tails, above 2; moments of lower order exist. By default the values are
        Gaussian.
    joint : bool, default=False
        Make each row multivariate t, whose entries are large together. Otherwise the entries are independent.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (n, p)
        The rows.

    See Also
    --------
    series : Rows with a given covariance and autocorrelation.

    Examples
    --------
    >>> from covtide.simulate import innovations
    >>> innovations(3, 2, df=5, random_state=0).shape
    (3, 2)
    """
    check_counts(n=n, p=p)
    if df is not None and not 2 < df < np.inf:
        raise ValueError(f"df must be finite and above 2 for the covariance to exist, got {df}; None is Gaussian")
    rng = np.random.default_rng(random_state)
    noise = rng.standard_normal((n, p))
    if df is not None:
        noise *= np.sqrt((df - 2) / rng.chisquare(df, (n, 1 if joint else p)))
    return noise


def check_counts(**counts: int) -> None:
    """Refuse any size that is not a positive whole number."""
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, got {count!r}")


def square(matrix: ArrayLike, name: str) -> np.ndarray:
    """Return a finite square float array."""
    array = np.asarray(matrix, dtype=float)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(f"{name} must be a square matrix, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity; give finite entries")
    return array


def spectrum(sigma: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending eigenvalues and the eigenvectors of a covariance matrix, which may be singular."""
    matrix = square(sigma, "sigma")
    rounding = 1e-8 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > rounding:
        raise ValueError("sigma is not symmetric; give a covariance matrix")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -rounding:
        raise ValueError(f"sigma has the negative eigenvalue {values[0]:.3g}; give a positive semidefinite matrix")
    return np.maximum(values, 0), vectors


def square_root(sigma: ArrayLike) -> np.ndarray:
    """Return the symmetric square root of a covariance matrix."""
    values, vectors = spectrum(sigma)
    return vectors * np.sqrt(values) @ vectors.T
