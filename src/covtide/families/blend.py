"""Several recipes at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from covtide.families.base import Estimate, Family
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.registry import Needs


def mean_precision(matrices: Sequence[Matrix], weights: Sequence[float]) -> Explicit:
    """Average the precisions. The likelihood is concave in them, so that is no worse than the mean of its parts."""
    total = weights[0] * matrices[0].dense("precision")
    for weight, matrix in zip(weights[1:], matrices[1:], strict=True):
        total += weight * matrix.dense("precision")
    return Explicit(total, "precision")


@dataclass(frozen=True, eq=False, kw_only=True)
class Blend(Family):
    """Named candidates; `value` holds a weight for each once `selection.blending` has chosen among them."""

    members: dict[str, Family]
    needs: dict[str, Needs] = field(default_factory=dict)  # without which a member is skipped

    name = "best"
    setting = "weights"

    def alone(self, label: str, member: Family) -> Self:
        """Return the blend that is just one recipe."""
        return replace(self, members={label: member}, value=(1.0,))

    def path(self, moments: Moments) -> list[Self]:
        """Inside another family nothing is blended: each member is tried once, as its formula sets it."""
        if self.is_fixed:
            return [self]
        return [self.alone(label, member.by_formula(moments)) for label, member in self.members.items()]

    def by_formula(self, moments: Moments) -> Family:
        label, member = next(iter(self.members.items()))
        return self if self.is_fixed else self.alone(label, member.by_formula(moments))

    def _estimate(self, moments: Moments, start: Estimate | None = None) -> Estimate:
        starts = start.state if start else {}
        parts = {label: member.estimate(moments, starts.get(label)) for label, member in self.members.items()}
        return self.combine(parts)

    estimate = _estimate  # each member takes its own view of the moments

    def combine(self, parts: dict[str, Estimate]) -> Estimate:
        """Return the estimate of the blend from those of its members."""
        matrices = [parts[label].matrix for label in self.members]
        return Estimate(matrices[0] if len(matrices) == 1 else mean_precision(matrices, self.value), state=parts)

    def for_share(self, share: float) -> Self:
        return replace(self, members={label: member.for_share(share) for label, member in self.members.items()})

    def for_imputing(self) -> Self:
        return replace(self, members={label: member.for_imputing() for label, member in self.members.items()})

    def rough(self) -> Self:
        return replace(self, members={label: member.rough() for label, member in self.members.items()})

    def settings(self) -> dict[str, Any]:
        members = {label: member.settings() for label, member in self.members.items()}
        return {"weights": dict(zip(self.members, self.value, strict=True)), "members": members}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return min(member.bytes_needed(n_rows, size) for member in self.members.values())
