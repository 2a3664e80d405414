"""What a family of regularisers offers to the search, and to the families that combine others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.moments.base import Moments
from covtide.moments.filling import filled


@dataclass(frozen=True, eq=False)
class Estimate:
    """A matrix, what was found on the way to it, and whatever lets a nearby problem start warm."""

    matrix: Matrix
    details: dict[str, Any] = field(default_factory=dict)
    state: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Family(ABC):
    """A regulariser. With its main setting `value` filled in, it is a complete recipe from moments to an estimate."""

    value: Any = None
    standardize: bool = True

    name: ClassVar[str]
    setting: ClassVar[str]  # what users call `value`
    reported: ClassVar[tuple[str, ...]] = ()  # other settings or details that become attributes of the estimator
    loss: ClassVar[str] = "likelihood"  # the loss that suits it
    rate: ClassVar[float] = 0.0  # the best value goes as (number of rows) ** -rate
    patience: ClassVar[int] = 2  # a path stops after this many steps without a gain
    steady: ClassVar[bool] = True  # gains along a path shrink smoothly, so its first steps foretell its best
    dear_beyond: ClassVar[int] = 1500  # variables, where the step past the optimum can cost more than all before it
    from_empty_graph: ClassVar[bool] = False  # its path starts with no edges, and any pair may gain by chance
    spectral: ClassVar[bool] = False  # it reads the modes of the rows, and not single entries
    takes_indefinite: ClassVar[bool] = False  # pairwise moments need no repair first
    # What the last step restores: "nothing", the "variances", also the first mode within the "graph", or "any" modes.
    restores: ClassVar[str] = "any"

    @abstractmethod
    def grid(self, moments: Moments) -> Sequence[Any]:
        """Return every value worth trying, from the most regularised down. A search goes only as far as it gains."""

    @abstractmethod
    def formula(self, moments: Moments) -> Any:
        """Return the value to use when the rows are too few to validate."""

    @abstractmethod
    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        """Regularise moments that are already standardised and repaired as needed."""

    def view(self, moments: Moments) -> Moments:
        """Return the moments as `grid`, `formula` and `_estimate` see them."""
        if moments.indefinite and not self.takes_indefinite and moments.size <= cutoffs.MOST_PAIRWISE:
            moments = moments.definite
        elif self.spectral:
            moments = filled(moments)
        return moments.standardized if self.standardize else moments

    def estimate(self, moments: Moments, start: Estimate | None = None) -> Estimate:
        """Return the estimate in the units of the moments. `start` is this family's estimate of a nearby problem."""
        return self.in_units(self._estimate(self.view(moments), start), moments)

    def estimate_together(self, jobs: Sequence[tuple[Self, Moments, Estimate | None]]) -> list[Estimate]:
        """Run like recipes on many moments. A family overrides this where a GPU can take them as one stack."""
        return [recipe.estimate(moments, start) for recipe, moments, start in jobs]

    def in_units(self, estimate: Estimate, moments: Moments) -> Estimate:
        """Scale an estimate made on the `view` back to the moments."""
        return replace(estimate, matrix=estimate.matrix.scaled(moments.scale)) if self.standardize else estimate

    @property
    def is_fixed(self) -> bool:
        """Whether nothing is left to choose."""
        return self.value is not None

    @property
    def fixed_by_user(self) -> bool:
        """Whether the user fixed the main setting, and so asked for the textbook estimate."""
        return self.is_fixed

    @property
    def is_pilot(self) -> bool:
        """Whether this is only a step towards its followers, and may not be chosen itself."""
        return False

    def path(self, moments: Moments) -> list[Self]:
        """Return the recipes to validate, in order."""
        return [self] if self.is_fixed else [replace(self, value=value) for value in self.grid(self.view(moments))]

    def followers(self, moments: Moments) -> list["Family"]:
        """Return what to search next, given that this recipe was the best on its path: a refit, another rule."""
        return []

    def by_formula(self, moments: Moments) -> "Family":
        """Return a complete recipe without validating."""
        return self if self.is_fixed else replace(self, value=self.formula(self.view(moments)))

    def for_share(self, share: float) -> Self:
        """Return the matching recipe for `share` times as many rows, such as a fold has."""
        return replace(self, value=self.value * share**-self.rate) if self.rate else self

    def rough(self) -> Self:
        """Return the recipe at the looser tolerance that is enough for comparing losses."""
        return self

    def survey(self, moments: Moments, loss: str) -> list[Self]:
        """Return the recipes that `curve` scores all at once under the named loss; none if there is no quick way."""
        return []

    def curve(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        """Return the held-out loss of each recipe of a `survey`."""
        raise NotImplementedError

    def pick(self, path: Sequence[Self], losses: Array, curves: Array, moments: Moments) -> tuple[Self, float]:
        """Return the recipe of a survey to go on with, and its loss. `curves` has a row of losses for each fold."""
        return path[int(losses.argmin())], losses.min()

    def settings(self) -> dict[str, Any]:
        """Return the choices that this recipe stands for, under the names users know."""
        return {self.setting: self.value}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        """Return the bytes that one estimate needs, beyond the data."""
        return 6 * 8.0 * size**2

    def advice(self) -> str:
        """Return what to change when this recipe does not fit in memory."""
        return "Tapering, thresholding and the graphical lasso with a given alpha need least."
