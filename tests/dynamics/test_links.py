"""Tests of lagged links: their level, their power, and a plain computation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import covtide as ct

pytestmark = pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning")


def separate(rng, n, p, phi, margin="standard_normal"):
    """Return series with correlated innovations, none of which leads another."""
    noise = getattr(rng, margin)(size=(n, p + 1))
    noise -= noise.mean(axis=0) if margin == "lognormal" else 0
    return signal.lfilter([1], [1, -phi], noise[:, 1:] + noise[:, :-1], axis=0)


def level(tests):
    return tests.query("source != target")["p_value"].lt(0.05).mean()


def test_a_link_is_the_partial_correlation_given_the_target_s_parents(rng):
    rows = rng.standard_normal((400, 3))
    rows[1:, 1] += 0.6 * rows[:-1, 0] + 0.3 * rows[:-1, 2]
    tests = ct.lag_test(pd.DataFrame(rows, columns=list("abc"))).set_index(["source", "target"])
    for source, given in (("a", [1, 2]), ("c", [0, 1])):
        design = np.c_[np.ones(399), rows[:-1, given]]
        pair = np.c_[rows[1:, 1], rows[:-1, "abc".index(source)]]
        expected = np.corrcoef((pair - design @ np.linalg.lstsq(design, pair)[0]).T)[0, 1]
        assert_allclose(tests.loc[(source, "b"), "estimate"], expected, atol=1e-7)
    assert_allclose(tests["q_value"], stats.false_discovery_control(tests["p_value"]))
    assert tests.index[tests["q_value"] < 0.001].tolist() == [("a", "b"), ("c", "b")]


def test_a_chain_has_no_shortcut(rng):
    rows = rng.standard_normal((600, 3))
    rows[1:, 1] += 0.8 * rows[:-1, 0]
    rows[1:, 2] += 0.8 * rows[:-1, 1]
    found = ct.lag_test(rows, 2).query("q_value < 0.001")
    assert found[["source", "target", "lag"]].to_numpy().tolist() == [[0, 1, 1], [1, 2, 1]]


@pytest.mark.parametrize("margin", ["standard_normal", "lognormal"])
@pytest.mark.parametrize(("n", "p", "phi"), [(400, 40, 0.4), (400, 40, 0.99), (80, 100, 0.4)])
def test_absent_links_are_rejected_at_the_level(rng, n, p, phi, margin):
    assert 0.03 < level(ct.lag_test(separate(rng, n, p, phi, margin), 2)) < 0.07


def test_the_level_holds_with_missing_values(rng):
    rows = separate(rng, 300, 30, 0.5)
    rows[rng.random(rows.shape) < 0.2], rows[:200, 0] = np.nan, np.nan
    assert 0.025 < level(ct.lag_test(rows)) < 0.08


def test_the_means_of_short_runs_make_no_links(rng):
    groups = np.arange(1000) // 10
    tests = ct.lag_test(rng.standard_normal((1000, 40)) + 9 * rng.standard_normal((100, 40))[groups], groups=groups)
    assert 0.03 < level(tests) < 0.07
    assert tests.query("source == target")["p_value"].lt(0.05).mean() < 0.2  # 0.8 without the jackknife
