"""How a solver says that it has no answer."""


class ConvergenceError(RuntimeError):
    """A solver could not certify its result."""


class UnboundedError(ConvergenceError, ValueError):
    """The problem has no minimum."""
