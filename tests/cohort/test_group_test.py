"""`group_test`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covtide as ct
from covtide.cohort.regression import Model


def scans(lengths, p, sigma=None, first=0):
    sigma = ct.simulate.design("chain", p) if sigma is None else sigma
    return [ct.simulate.series(sigma, n, 0.3, random_state=first + seed) for seed, n in enumerate(lengths)]


def test_two_groups_have_the_errors_of_welch():
    values, first = np.random.default_rng(0).standard_normal((20, 5)), np.arange(20) < 6
    estimate, error, *_ = Model.of(~first, None, list(range(20)), False).test(values, np.ones(20))
    np.testing.assert_allclose(estimate / error, stats.ttest_ind(values[~first], values[first], equal_var=False)[0])


@pytest.mark.parametrize("labels", [list("aaaaabbbbbbbbccccccccccccccccc"), np.arange(30.0), np.arange(30) < 8])
def test_the_level_holds_under_unequal_variances_and_a_covariate(labels):
    rng = np.random.default_rng(0)
    age = rng.standard_normal(30) + np.arange(30) / 15
    values = rng.standard_normal((30, 4000)) * np.linspace(1.5, 1, 30)[:, None] + age[:, None]
    assert 0.03 < np.mean(Model.of(labels, age, list(range(30)), False).test(values, np.ones(30))[2] < 0.05) < 0.065


@pytest.mark.parametrize("kind", ["partial-correlation", "correlation"])
def test_a_group_of_short_records_is_no_difference(kind):
    tests = ct.group_test(scans([40] * 8 + [250] * 16, 40), [0] * 8 + [1] * 16, kind=kind)
    assert 0.02 < (tests.p_value < 0.05).mean() < 0.08
    assert (tests.p_value[tests.target - tests.source == 1] < 0.05).mean() < 0.2


def test_a_planted_difference_is_measured_and_stays_in_its_place():
    theta = np.eye(8) - 0.4 * (np.eye(8, k=1) + np.eye(8, k=-1))
    changed = theta.copy()
    changed[3, 4] = changed[4, 3] = -0.25
    rows = scans([400] * 10, 8, np.linalg.inv(theta)) + scans([400] * 10, 8, np.linalg.inv(changed), 10)
    rows[0][::7, 2] = np.nan
    design = pd.Series(["control"] * 10 + ["patient"] * 10, [f"s{k}" for k in range(20)])
    tests = ct.group_test(dict(zip(design.index, rows, strict=True)), design[::-1])
    found = tests[tests.q_value < 0.01]
    assert found[["source", "target"]].to_numpy().tolist() == [[3, 4]]
    assert found.estimate.item() == pytest.approx(-0.15, abs=0.04)
    assert tests.attrs["levels"] == ["control", "patient"]


@pytest.mark.parametrize(
    ("design", "covariates", "message"),
    [
        ([0, 1], None, "2 rows, but there are 6"),
        ([1] * 6, None, "the same for every subject"),
        (list("abbbbb"), None, "Subject 0 is alone"),
        ([0, 1, np.nan, 1, 0, 1], None, r"missing or infinite for the subjects \[2\]"),
        ([0, 1] * 3, list("xy") * 3, "follows from the covariates"),
        ({0: "a", 1: "b"}, None, r"nothing for the subjects \[2, 3, 4, 5\]"),
    ],
)
def test_bad_designs_are_refused(design, covariates, message):
    with pytest.raises(ValueError, match=message):
        ct.group_test(scans([20] * 6, 3), design, covariates)
