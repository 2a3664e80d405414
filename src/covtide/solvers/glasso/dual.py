"""What the ascent asks of the dual matrix W, whether that is in main memory or on a GPU."""

from enum import IntEnum
from typing import NamedTuple, Protocol

from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray
from covtide.solvers.lasso.coefficients import Coefficients


class SweepMode(IntEnum):
    """How a sweep updates W. Only SEQUENTIAL is proven to keep W positive definite."""

    FAST = 0  # many columns at once, solved loosely and over-relaxed
    DAMPED = 1  # fewer at once, solved tightly and less over-relaxed
    SEQUENTIAL = 2  # one exact column at a time, not over-relaxed


class Sweep(NamedTuple):
    """A request to update every column. `weight` is about √θ_jj, and makes `tol` and the change free of units."""

    weight: Array
    tol: float
    relaxation: float
    mode: SweepMode


Outcome = tuple[Array, float] | None  # the residual variances 1/θ_jj and the squared change; None if W is indefinite


class Dual(Protocol):
    """W, and the regression of each variable on the others under W, on some device."""

    matrix: DeviceArray

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        """Set W to S + t(anchor − S) off the diagonal, for the largest feasible t ≤ 1; return t. None is zero."""

    def set_diagonal(self, diagonal: Array) -> None: ...

    def extrapolate(self, previous: DeviceArray, momentum: float) -> None:
        """Add `momentum`·(W − previous) to W off the diagonal, within the bounds; `previous` becomes W as it was."""

    def precision(self) -> sparse.csr_array: ...

    def gap_terms(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        """Return the first sum of the gap, tr(E) and tr(E²)."""

    def log_det(self, precision: sparse.csr_array) -> float:
        """Return log det Θ, or raise `NotDefiniteError`."""
