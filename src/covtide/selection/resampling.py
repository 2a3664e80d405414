"""Random halves of a series that keep its dependence, by taking whole blocks of time."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.series import Series


def block_length(series: Series) -> int:
    """Return a length well beyond the decorrelation lag, that still leaves eight blocks."""
    n = series.shape[0]
    return 1 if series.independent else max(1, min(max(round(n ** (1 / 3)), 3 * series.decorrelation_lag), n // 8))


def block_halves(n_rows: int, length: int, count: int, rng: np.random.Generator) -> list[Array]:
    """Return `count` masks, each of half the blocks. They come in complementary pairs (Shah and Samworth 2013)."""
    blocks = 2 * max(1, round(n_rows / length / 2))
    masks: list[Array] = []
    while len(masks) < count:
        chosen = rng.permutation(blocks) < blocks // 2
        # The shift moves the ends of the blocks, so that no two rows always go together.
        mask = np.roll(chosen[np.arange(n_rows) * blocks // n_rows], rng.integers(length))
        masks += [mask, ~mask]
    return masks[:count]
