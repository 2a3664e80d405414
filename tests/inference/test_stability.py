import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import covariance

import covtide as ct
from covtide.selection.resampling import block_halves


@pytest.fixture(scope="module")
def rows():
    return ct.simulate.series(ct.simulate.ar1(10, 0.5), 1500, 0.5, random_state=0)


@pytest.mark.parametrize(
    "estimator",
    [
        ct.GraphicalLasso(),
        ct.Clime(),
        ct.NeighborhoodSelection(),
        ct.PCAlgorithm(),
        ct.ThresholdedCovariance(0.37),
        covariance.GraphicalLasso(0.3, tol=0.01),
    ],
)
def test_the_stable_edges_are_the_chain(estimator, rows):
    frame = pd.DataFrame(np.c_[np.ones(len(rows)), rows], columns=list("_abcdefghij"))
    found = ct.stability(estimator, frame, n_resamples=20)
    stable = found[found.frequency >= 0.8]
    assert sorted(stable.source + stable.target) == ["ab", "bc", "cd", "de", "ef", "fg", "gh", "hi", "ij"]
    assert (stable.weight > 0).all()
    assert found.frequency.is_monotonic_decreasing
    assert not hasattr(estimator, "n_features_in_")


def test_frequencies_are_those_of_separate_fits(rows):
    estimator = ct.GraphicalLasso(0.05)
    found = ct.stability(estimator, rows, n_resamples=6, block_length=20, random_state=3)
    masks = block_halves(len(rows), 20, 6, np.random.default_rng(3))
    expected = np.mean([estimator.fit(rows[mask]).precision_ != 0 for mask in masks], axis=0)
    assert len(found) == np.count_nonzero(np.triu(expected, 1))
    assert found.frequency.min() < 1
    np.testing.assert_allclose(found.frequency, expected[found.source, found.target])


def test_blocks_show_that_chance_links_between_slow_series_are_unstable():
    rows = ct.simulate.series(np.eye(30), 400, 0.9, random_state=0)
    by_blocks, by_rows = (
        (ct.stability(ct.ThresholdedCovariance(0.25), rows, block_length=length).frequency >= 0.95).sum()
        for length in ("auto", 1)
    )
    assert by_blocks < by_rows / 3


@given(st.integers(8, 300), st.floats(0, 0.5), st.integers(0, 99))
def test_halves_are_complementary_blocks(n, share, seed):
    length = max(1, int(share * n))
    first, second, _ = block_halves(n, length, 3, np.random.default_rng(seed))
    assert (first ^ second).all()
    assert abs(first.sum() - n / 2) <= n / 4
    assert np.count_nonzero(np.diff(first)) <= n / length + 1


def test_an_empty_graph_gives_an_empty_table(rows):
    found = ct.stability(ct.GraphicalLasso(0.99), rows, n_resamples=2)
    assert found.empty
    assert list(found) == ["source", "target", "frequency", "weight"]


def test_bad_input(rows):
    with pytest.raises(ValueError, match="one sparse graph"):
        ct.stability(ct.ShrinkageCovariance(), rows)
    with pytest.raises(TypeError, match="one sparse graph"):
        ct.stability("glasso", rows)
    with pytest.raises(ValueError, match="block_length"):
        ct.stability(ct.GraphicalLasso(), rows, block_length=1000)
