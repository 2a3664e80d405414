"""The base classes: `Regularizer` estimates a matrix, and `Family` adds the settings to search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar, Self

from covtide import cutoffs
from covtide.families.policy import Policy
from covtide.matrices.base import Matrix
from covtide.moments.base import Moments
from covtide.moments.filling import filled


@dataclass(frozen=True, eq=False)
class Estimate:
    """A matrix, details to report, and the `state` that warm-starts a nearby problem."""

    matrix: Matrix
    details: dict[str, Any] = field(default_factory=dict)
    state: Any = None


class Restores(Enum):
    """What `families.restoration` gives back to an estimate."""

    NOTHING = auto()
    VARIANCES = auto()
    GRAPH = auto()  # the variances, and the first mode as far as the graph allows
    MODES = auto()  # the variances and every strong mode


@dataclass(frozen=True, eq=False, kw_only=True)
class Regularizer(ABC):
    """The maths: with its main setting `value` filled in, a complete recipe from moments to an estimate."""

    value: Any = None
    standardize: bool = True

    name: ClassVar[str]
    setting: ClassVar[str]  # what users call `value`
    reported: ClassVar[tuple[str, ...]] = ()  # other settings or details that become attributes of the estimator
    spectral: ClassVar[bool] = False  # it reads the eigenvectors of S, and not single entries
    takes_indefinite: ClassVar[bool] = False  # pairwise moments need no repair first
    restores: ClassVar[Restores] = Restores.MODES

    @abstractmethod
    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        """Regularise moments that are already standardised and repaired as needed."""

    def view(self, moments: Moments) -> Moments:
        """Return the moments as `grid`, `formula` and `_estimate` see them."""
        most = cutoffs.MOST_PAIRWISE if self.spectral and moments.weights is not None else cutoffs.MOST_REPAIRED
        if moments.indefinite and not self.takes_indefinite and moments.size <= most:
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

    def settings(self) -> dict[str, Any]:
        """Return the choices that this recipe stands for, under the names users know."""
        return {self.setting: self.value}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        """Return the bytes that one estimate needs, beyond the data."""
        return 6 * 8.0 * size**2

    def advice(self) -> str:
        """Return what to change when this recipe does not fit in memory."""
        return "Tapering, thresholding and the graphical lasso with a given alpha need least."


@dataclass(frozen=True, eq=False, kw_only=True)
class Family(Regularizer):
    """A regulariser with the settings that cross-validation may try. Most need only `grid` and `formula`."""

    policy: ClassVar[Policy] = Policy()
    rate: ClassVar[float] = 0.0  # the best value is proportional to (number of rows) ** -rate

    def grid(self, moments: Moments) -> Sequence[Any]:
        """Return every value worth trying, from the most regularised down. A search goes only as far as it gains."""
        return [self.formula(moments)]

    def formula(self, moments: Moments) -> Any:
        """Return the value to use when the rows are too few for cross-validation."""
        return self.value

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
        """Whether this is only the start of its `next_stages`, and may not be chosen itself."""
        return False

    @property
    def is_low_rank(self) -> bool:
        """Whether the estimate is factors on a diagonal, and so has no use for the neighbours of a missing cell."""
        return self.spectral

    def uses_em(self, size: int) -> bool:
        """Whether the missing values of so many variables are completed by EM, and not left to pairwise moments."""
        return self.policy.loss == "likelihood"

    def imputer(self, moments: Moments) -> "Family":
        """Return the recipe whose estimate predicts missing values for this one."""
        return self

    def for_imputing(self) -> Self:
        """Return the recipe as EM uses it: without any allowance for new rows, which would grow with each step."""
        return self

    def path(self, moments: Moments) -> list[Self]:
        """Return the recipes to cross-validate, in order."""
        return [self] if self.is_fixed else [replace(self, value=value) for value in self.grid(self.view(moments))]

    def likely_step(self, path: Sequence[Self], moments: Moments) -> int | None:
        """Return where on its `path` a quick search should begin, if the loss has one minimum along it."""
        return None

    def next_stages(self, moments: Moments) -> list["Family"]:
        """Return what to search next, given that this recipe was the best on its path: a refit, another rule."""
        return []

    def conditioned(self, moments: Moments) -> list[Self]:
        """Return variants that differ only in small eigenvalues, the safest first, if this one is nearly singular."""
        return []

    def by_formula(self, moments: Moments) -> "Family":
        """Return a complete recipe without cross-validation."""
        return self if self.is_fixed else replace(self, value=self.formula(self.view(moments)))

    def for_share(self, share: float) -> Self:
        """Return the matching recipe for `share` times as many rows, such as a fold has."""
        return replace(self, value=self.value * share**-self.rate) if self.rate else self

    def for_all(self, moments: Moments, sample: Moments) -> Self:
        """Return the matching recipe for all the variables of `moments`, if this one suits a `sample` of them."""
        return self

    def rough(self) -> Self:
        """Return the recipe at the looser tolerance that is enough for comparing losses."""
        return self
