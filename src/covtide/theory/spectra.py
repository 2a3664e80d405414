"""What sampling does to eigenvalues and eigenvectors. `ratio` is the limit of p/n."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from covtide.simulate.noise import square


@dataclass(frozen=True)
class MarchenkoPastur:
    """The limiting law of the sample eigenvalues when every true eigenvalue is 1.

    See [1]_.

    Parameters
    ----------
    ratio : float
        The limit of p/n, positive.

    Attributes
    ----------
    edges : tuple of 2 floats
        The ends of the bulk, (1 ∓ √ratio)².
    atom : float
        The share of eigenvalues that are exactly 0.

    See Also
    --------
    spike_limits : The limits when one true eigenvalue is larger.

    References
    ----------
    .. [1] Marchenko, V. A. and Pastur, L. A. (1967). Distribution of eigenvalues for some sets of random matrices.
       Mathematics of the USSR-Sbornik 1, 457–483.

    Examples
    --------
    >>> from covtide.theory import MarchenkoPastur
    >>> MarchenkoPastur(0.25).edges
    (0.25, 2.25)
    """

    ratio: float

    def __post_init__(self) -> None:
        if not 0 < self.ratio < np.inf:
            raise ValueError(f"ratio is p/n, so it must be positive; got {self.ratio}")

    @property
    def edges(self) -> tuple[float, float]:
        """The ends of the bulk."""
        return (1 - sqrt(self.ratio)) ** 2, (1 + sqrt(self.ratio)) ** 2

    @property
    def atom(self) -> float:
        """The share of eigenvalues that are exactly 0."""
        return max(0.0, 1 - 1 / self.ratio)

    def density(self, t: ArrayLike) -> Any:
        """Return the density of the bulk, which integrates to 1 − atom.

        Parameters
        ----------
        t : float or array_like
            Eigenvalues.

        Returns
        -------
        float or ndarray
            The density at each value; 0 outside the ``edges``.
        """
        (low, high), x = self.edges, np.asarray(t, dtype=float)
        return np.sqrt(np.maximum((high - x) * (x - low), 0)) / (2 * np.pi * self.ratio * np.where(x > 0, x, 1))

    def cdf(self, t: ArrayLike) -> Any:
        """Return the share of eigenvalues that are at most t.

        Parameters
        ----------
        t : float or array_like
            Eigenvalues.

        Returns
        -------
        float or ndarray
            The distribution function at each value, with the atom at 0.
        """
        x, root = np.asarray(t, dtype=float), sqrt(self.ratio)
        angle = np.arccos(np.clip((1 + self.ratio - x) / (2 * root), -1, 1))  # the density is elementary in this angle
        turn = np.arctan2((1 + root) * np.sin(angle / 2), abs(1 - root) * np.cos(angle / 2))
        bulk = 2 * root * np.sin(angle) + (1 + self.ratio) * angle - 2 * abs(1 - self.ratio) * turn
        return np.clip(bulk / (2 * np.pi * self.ratio) + self.atom * (x >= 0), 0, 1)


class Spike(NamedTuple):
    """The limits of the top sample eigenpair in a spiked model.

    Attributes
    ----------
    eigenvalue : float
        The limit of the top sample eigenvalue.
    squared_cosine : float
        The limit of the squared cosine between its eigenvector and the true one.
    """

    eigenvalue: float
    squared_cosine: float


def spike_limits(spike: float, ratio: float) -> Spike:
    """Return the limits of the top sample eigenpair for Σ = diag(spike, 1, ..., 1).

    Up to 1 + √ratio, the spike cannot be told from the bulk. See [1]_.

    Parameters
    ----------
    spike : float
        The largest true eigenvalue.
    ratio : float
        The limit of p/n, positive.

    Returns
    -------
    eigenvalue : float
        The limit of the top sample eigenvalue.
    squared_cosine : float
        The limit of the squared cosine between its eigenvector and the true one.

    See Also
    --------
    MarchenkoPastur : The law of the other eigenvalues.

    References
    ----------
    .. [1] Paul, D. (2007). Asymptotics of sample eigenstructure for a large dimensional spiked covariance model.
       Statistica Sinica 17, 1617–1642.

    Examples
    --------
    >>> from covtide.theory import spike_limits
    >>> spike_limits(1.4, 0.25)
    Spike(eigenvalue=2.25, squared_cosine=0.0)
    """
    edge = MarchenkoPastur(ratio).edges[1]
    if spike <= 1 + sqrt(ratio):
        return Spike(edge, 0.0)
    bias = ratio / (spike - 1)
    return Spike(spike * (1 + bias), (1 - bias / (spike - 1)) / (1 + bias))


class Perturbation(NamedTuple):
    """Bounds on the change of the eigenpairs, from the largest eigenvalue down.

    Attributes
    ----------
    eigenvalue : float
        The bound on the shift of any eigenvalue.
    sine : ndarray of shape (p,)
        The bound on the sine of the angle by which each eigenvector turns.
    distance : ndarray of shape (p,)
        The bound on the distance that each eigenvector moves, with its sign aligned.
    """

    eigenvalue: float
    sine: np.ndarray
    distance: np.ndarray


def perturbation_bounds(sigma: ArrayLike, error: float) -> Perturbation:
    """Return how far the eigenpairs can move under a symmetric error whose spectral norm is ``error``.

    These bounds (Weyl; Davis and Kahan) are exact inequalities, not rates. See [1]_.

    Parameters
    ----------
    sigma : array_like of shape (p, p)
        The true symmetric matrix.
    error : float
        The spectral norm of the error.

    Returns
    -------
    eigenvalue : float
        The bound on the shift of any eigenvalue.
    sine : ndarray of shape (p,)
        The bound on the sine of the angle by which each eigenvector turns, from the largest eigenvalue down.
    distance : ndarray of shape (p,)
        The bound on the distance that each moves, with its sign aligned.

    See Also
    --------
    spectral_rate : The size of the error of thresholding.

    References
    ----------
    .. [1] Yu, Y., Wang, T. and Samworth, R. J. (2015). A useful variant of the Davis–Kahan theorem for statisticians.
       Biometrika 102, 315–323.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import perturbation_bounds
    >>> perturbation_bounds(np.diag([3.0, 1.0, 1.0]), 0.1).sine.tolist()
    [0.1, 1.0, 1.0]
    """
    if not error >= 0:
        raise ValueError(f"error is a norm, so it must not be negative; got {error}")
    steps = np.r_[np.inf, np.diff(np.linalg.eigvalsh(square(sigma, "sigma")))[::-1], np.inf]
    gaps = np.minimum(steps[:-1], steps[1:])
    sine = np.divide(2 * error, gaps, out=np.ones(len(gaps)), where=gaps > 2 * error)
    return Perturbation(error, sine, sqrt(2) * sine)
