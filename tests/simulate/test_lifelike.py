import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covtide.simulate import LIFELIKE, design, lifelike


def lagged(rows, lag):
    return (rows[lag:] * rows[:-lag]).mean(axis=0) / rows.var(axis=0)


def assert_near(sample, sigma, tolerance):
    units = np.sqrt(np.outer(np.diag(sigma), np.diag(sigma)))
    assert_allclose(sample / units, sigma / units, atol=tolerance)


@pytest.mark.parametrize("name", [name for name in LIFELIKE if name != "filtered"])
def test_the_truth_is_the_covariance_of_a_long_sample(name):
    problem = lifelike(name, 1, n=500_000 if name == "skewed" else 60_000, p=8)  # its kurtosis is 34
    rows = pd.DataFrame(problem.rows)
    if problem.groups is not None:
        rows -= rows.groupby(problem.groups).transform("mean")
    assert_near(rows.cov().to_numpy(), problem.covariance, 0.06)


def test_filtered_rows_have_the_true_covariance_and_a_low_rank():
    draws = [lifelike("filtered", seed, p=5) for seed in range(300)]
    assert_near(np.cov(np.vstack([draw.rows for draw in draws]).T), draws[0].covariance, 0.05)
    rows = lifelike("filtered", 0).rows
    assert np.linalg.matrix_rank(rows, tol=1e-2) == 2 * 35 - 31  # frequencies 4/156 to 38/156, less the confounds
    assert np.linalg.matrix_rank(rows) == 94


@pytest.mark.parametrize("name", LIFELIKE)
@pytest.mark.parametrize(("n", "p"), [(20, 2), (53, 31)])
def test_any_size_is_made_again_from_its_seed(name, n, p):
    problem = lifelike(name, 3, n, p)
    assert problem.rows.shape == (n, p)
    assert_allclose(problem.covariance, problem.covariance.T)
    assert np.linalg.eigvalsh(problem.covariance)[0] > 0
    assert (problem.groups is not None) == (name == "runs")
    assert (problem.coords is not None) == (name == "field_with_mode")
    assert_array_equal(problem.rows, lifelike(name, np.random.default_rng(3), n, p).rows)
    assert not np.allclose(problem.rows[-1], lifelike(name, 4, n, p).rows[-1])


def test_the_field_is_a_matern_plus_a_wave():
    problem = lifelike("field_with_mode", 0)
    assert problem.rows.shape == (120, 300)
    assert problem.coords[27].tolist() == [2, 1]
    half = np.sqrt(5) / 2
    assert problem.covariance[0, 27] == pytest.approx((1 + half) * np.exp(-half) + np.cos(2 / 8))


def test_each_series_has_its_own_dynamics():
    problem = lifelike("own_dynamics", 0, n=20_000, p=12)
    phi = np.sqrt(1 - 1 / np.diag(problem.covariance))
    assert np.ptp(phi) > 0.5
    assert_allclose(lagged(problem.rows, 1), phi, atol=0.03)
    assert_allclose(problem.covariance * (1 - np.outer(phi, phi)), design("spatial", 12))


def test_each_series_but_the_first_follows_an_earlier_one():
    rows = lifelike("lead_lag", 0, n=20_000, p=6).rows
    transition = np.linalg.lstsq(rows[:-1], rows[1:], rcond=None)[0].T
    assert (np.abs(np.tril(transition, -1)) > 0.2).sum(axis=1).tolist() == [0, 1, 1, 1, 1, 1]
    assert np.abs(np.triu(transition, 1)).max() < 0.05


def test_seasonal_rows_depend_only_on_the_year_before():
    rows = lifelike("seasonal", 0, n=30_000, p=3).rows
    assert_allclose([lagged(rows, lag).mean() for lag in range(1, 13)], [0] * 11 + [0.8], atol=0.04)


def test_events_copies_and_gaps_lie_where_they_are_said_to():
    rows = lifelike("crisis", 0).rows
    assert rows[500:600].std() / np.delete(rows, np.s_[500:600], axis=0).std() == pytest.approx(3, rel=0.2)
    jumps = lifelike("joint_events", 0).rows > 5.5
    assert jumps.sum() == 2 * (jumps[:, 0] & jumps[:, -1]).sum() == 60
    rows = lifelike("near_copy", 0).rows
    assert np.std(rows[:, -1] - rows[:, 0]) == pytest.approx(0.03, rel=0.15)
    gaps = np.isnan(lifelike("late_starts", 0).rows)
    assert gaps.sum() == gaps[:460, :6].sum() == 460 * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "storm"}, "choose one of own_dynamics"),
        ({"name": "runs", "n": 0}, "n must be a whole number"),
        ({"name": "filtered", "n": 5}, "at least 20 rows"),
        ({"name": "near_copy", "p": 1}, "2 variables"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lifelike(**arguments)
