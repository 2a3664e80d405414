"""The memory that work on a tall table takes, and the one check of it against the limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from covtide.compute.memory import budget, require
from covtide.moments.columns import is_tall, sample
from covtide.moments.series import Series

_SCRATCH = 2**26  # bytes: a few blocks of columns, and the freed ones that the allocator keeps

_held: ContextVar[float] = ContextVar("covtide_held", default=0.0)


@contextmanager
def holding(size: float) -> Iterator[None]:
    """Count so many bytes, which the caller keeps meanwhile, in every check of a tall table within the block."""
    token = _held.set(_held.get() + size)
    try:
        yield
    finally:
        _held.reset(token)


def require_if_tall(size: float, doing: str, shape: tuple[int, ...]) -> None:
    """Refuse work of `size` bytes on a tall table unless it fits beside what is held, saying how many rows would."""
    if is_tall(shape):
        (n, p), need = shape, size + _held.get()
        most = n * max(budget() - _SCRATCH, budget() / 4) / max(need - _SCRATCH, need / 4)
        fewer = f"Raise the limit, or use up to about {int(most):,} rows."
        require(need, f"{doing} {n:,} rows of {p:,} variables", fewer)


@dataclass(frozen=True)
class Footprint:
    """What a method holds at its peak beyond its input, as `benchmarks.bench_tall` measures it in the process.

    That is `copies` of the table and more of its `sampled` columns, `vectors` with one number for each row, and further
    `gap_copies` and `gap_vectors` if values are missing.
    """

    copies: float = 0
    vectors: float = 0
    sampled: float = 0
    gap_copies: float = 0
    gap_vectors: float = 0

    def size(self, shape: tuple[int, ...], gappy: bool = False) -> float:
        """Return the bytes for a table of this shape."""
        (n, p), columns = shape, sample(shape)
        numbers = self.copies * p + self.sampled * (p if isinstance(columns, slice) else len(columns)) + self.vectors
        return 8 * n * (numbers + gappy * (self.gap_copies * p + self.gap_vectors)) + _SCRATCH

    def require(self, doing: str, *parts: Series) -> None:
        """Refuse to work on these series, side by side or alone, if they are tall and that would pass the limit."""
        shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
        require_if_tall(self.size(shape, any(part.gappy for part in parts)), doing, shape)
