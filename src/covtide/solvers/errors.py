"""How a solver says that it has no answer."""


class ConvergenceError(RuntimeError):
    """A solver could not certify its result."""


class UnboundedError(ConvergenceError, ValueError):
    """The problem has no minimum."""

    @classmethod
    def of(cls, fault: str) -> "UnboundedError":
        return cls(
            f"S is {fault} and no positive definite matrix lies within alpha of it, so the problem is unbounded. "
            "Use a larger alpha, or repair S first."
        )
