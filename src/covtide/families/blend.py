"""Several recipes at once."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from covtide.families.base import Estimate, Family
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.registry import Needs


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
        """Average the members' precisions. The likelihood is concave in them, so that is no worse than its parts."""
        matrices = [parts[label].matrix for label in self.members]
        if len(matrices) == 1:
            return Estimate(matrices[0], state=parts)
        precision = sum(w * matrix.dense("precision") for w, matrix in zip(self.value, matrices, strict=True))
        return Estimate(Explicit(precision, "precision"), state=parts)

    def for_share(self, share: float) -> Self:
        return replace(self, members={label: member.for_share(share) for label, member in self.members.items()})

    def rough(self) -> Self:
        return replace(self, members={label: member.rough() for label, member in self.members.items()})

    def settings(self) -> dict[str, Any]:
        members = {label: member.settings() for label, member in self.members.items()}
        return {"weights": dict(zip(self.members, self.value, strict=True)), "members": members}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return min(member.bytes_needed(n_rows, size) for member in self.members.values())
