import numpy as np
import pytest

from covtide.selection.folds import local_blocks
from covtide.selection.search import line_search


@pytest.mark.parametrize("start", range(7))
def test_a_line_search_finds_a_single_minimum_from_anywhere(start):
    assert line_search(7, start, lambda new, old: abs(new - 4) < abs(old - 4)) == 4


@pytest.mark.parametrize(("n_flat", "expected"), [(0, 0), (3, 3)])
def test_only_flat_settings_are_passed_over(n_flat, expected):
    losses = [5, 6, 6, 1, 2, 0]
    assert line_search(6, 0, lambda new, old: losses[new] < losses[old], n_flat) == expected


@pytest.mark.parametrize("causal", [False, True])
def test_local_blocks_lie_within_runs(causal):
    runs = np.repeat([0, 1, 2], [95, 13, 92])
    blocks = local_blocks(runs, 10, 12, causal)
    assert len(blocks) == 12
    assert all(runs[block.start] == runs[block.stop - 1] for block in blocks)
    assert (blocks[0].start >= 50) == causal
