import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.integrate import solve_ivp

import covtide as ct
from covtide.applications.assimilation import analysis
from covtide.simulate.lorenz import lorenz96


def plain_update(members, observations, H, noise, P):
    gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + np.diag(noise))
    mean = members.mean(axis=0)
    return members + gain @ (observations - H @ mean) - (members - mean) @ H.T @ gain.T / 2, gain


@given(st.integers(2, 12), st.integers(1, 30), st.integers(1, 40), st.floats(1, 1.5), st.integers(0, 99))
def test_update_equals_the_plain_formula(n, p, m, inflation, seed):
    rng = np.random.default_rng(seed)
    members, observed, noise = rng.normal(size=(n, p)), rng.integers(p, size=m), rng.uniform(0.1, 2, m)
    observations = rng.normal(size=m)
    inflated = members.mean(axis=0) + inflation * (members - members.mean(axis=0))
    taper = np.maximum(0, 1 - np.abs(np.subtract.outer(range(p), range(p))) / 4)
    expected, _ = plain_update(inflated, observations, np.eye(p)[observed], noise, np.cov(inflated.T) * taper)
    settings = {"observe": observed, "noise": noise, "covariance": ct.TaperedCovariance(3, "triangular")}
    np.testing.assert_allclose(
        ct.enkf_update(members, observations, inflation=inflation, **settings), expected, atol=1e-9
    )


@pytest.mark.parametrize("most_direct", [0, 1500])
@pytest.mark.parametrize("covariance", [ct.TaperedCovariance(9), ct.ShrinkageCovariance("linear", shrinkage=0.3)])
def test_large_systems_solve_to_the_same_answer(rng, monkeypatch, covariance, most_direct):
    monkeypatch.setattr(analysis, "_MOST_DIRECT", most_direct)
    members, observations = rng.normal(size=(8, 600)), rng.normal(size=70)
    H = sparse.random_array((70, 600), density=0.01, rng=rng)
    P = covariance.fit(members).covariance_ * 8 / 7
    expected, _ = plain_update(members, observations, H.toarray(), np.full(70, 0.5), P)
    updated = ct.enkf_update(members, observations, observe=H, noise=0.5, covariance=covariance)
    np.testing.assert_allclose(updated, expected, atol=1e-7)


def test_stochastic_update_has_the_kalman_mean_and_covariance(rng):
    members, H = rng.multivariate_normal([0, 0], [[2, 1], [1, 1]], 20_000), np.array([[1.0, 0.0]])
    P = np.cov(members.T)
    expected, gain = plain_update(members, [3.0], H, [4.0], P)
    settings = {"observe": H, "noise": 4.0, "covariance": None, "method": "stochastic", "random_state": 1}
    updated = ct.enkf_update(members, [3.0], **settings)
    np.testing.assert_allclose(updated.mean(axis=0), expected.mean(axis=0))
    np.testing.assert_allclose(np.cov(updated.T), P - gain @ H @ P, atol=0.03)
    np.testing.assert_array_equal(updated, ct.enkf_update(members, [3.0], **settings))


def test_missing_observations_masks_and_constants(rng):
    members = rng.normal(size=(9, 6))
    members[:, 1], members[:, 4] = np.nan, 2.0
    settings = {"noise": 1.0, "covariance": ct.TaperedCovariance(5)}
    before = members.copy()
    updated = ct.enkf_update(members, [1, 9, np.nan, 9, 2], observe=[0, 1, 2, 4, 5], **settings)
    np.testing.assert_allclose(updated, ct.enkf_update(members, [1, 2], observe=[0, 5], **settings))
    np.testing.assert_array_equal(updated[:, [1, 4]], members[:, [1, 4]])
    np.testing.assert_array_equal(ct.enkf_update(members, [np.nan], observe=[0], **settings), members)
    np.testing.assert_array_equal(members, before)


def test_labels_come_back(rng):
    members = rng.normal(size=(7, 12))
    members[:, 2] = np.nan
    settings = {"observations": [1.0, 2.0], "observe": [3, 8], "noise": 1.0, "covariance": ct.ShrinkageCovariance()}
    expected = ct.enkf_update(members, **settings)
    frame = pd.DataFrame(members).add_prefix("x")
    pd.testing.assert_frame_equal(ct.enkf_update(frame, **settings), pd.DataFrame(expected).add_prefix("x"))
    field = xr.DataArray(members.reshape(7, 3, 4), dims=("member", "y", "x")).transpose("y", "x", "member")
    xr.testing.assert_allclose(ct.enkf_update(field, **settings), field.copy(data=expected.T.reshape(3, 4, 7)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observe": [0, 5]}, "positions from 0 to 4"),
        ({"observe": np.ones((2, 4))}, "5 columns"),
        ({"observations": [1.0]}, "2 numbers"),
        ({"noise": -1.0}, "positive"),
        ({"noise": np.eye(2)}, "one variance"),
        ({"inflation": 0}, "inflation"),
        ({"method": "etkf"}, "method"),
        ({"ensemble": np.diag([np.nan, 1, 1, 1, 1])[:4]}, "diverged"),
    ],
)
def test_bad_input_is_named(rng, change, message):
    settings = {"ensemble": rng.normal(size=(4, 5)), "observations": [1, 2], "observe": [0, 1], "noise": 1.0}
    with pytest.raises(ValueError, match=message):
        ct.enkf_update(**settings | change, covariance=None)


def test_lorenz96_follows_its_equation(rng):
    start = rng.normal(2, 3, 8)
    exact = solve_ivp(
        lambda _, x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8, (0, 0.01), start, rtol=1e-10
    )
    np.testing.assert_allclose(lorenz96(start, 0.01), exact.y[:, -1], atol=1e-5)


def twin_errors(rng, update, p=40, cycles=400, lost=False):
    """Run a filter beside the truth. A lost one starts sure of a wrong state."""
    states = 8 + rng.normal(size=(2, p))
    for _ in range(200):
        states = lorenz96(states)
    truth, errors = states[0], []
    members = states[int(lost)] + (0.01 if lost else 1) * rng.normal(size=(10, p))
    for _ in range(cycles):
        truth = lorenz96(truth)
        members = update(lorenz96(members), truth + rng.normal(size=p))
        errors.append(np.sqrt(np.mean((members.mean(axis=0) - truth) ** 2)))
    return np.mean(errors[cycles // 2 :])


@pytest.mark.parametrize(("p", "cycles", "lost"), [(40, 500, False), (40, 500, True), (200, 100, False)])
def test_the_filter_tunes_itself(rng, p, cycles, lost):
    adaptive = ct.EnsembleKalmanFilter(observe=np.arange(p), noise=1.0, period=p)
    assert twin_errors(rng, adaptive.update, p, cycles, lost) < 0.27
    assert 6 < adaptive.width_ < 40


def test_one_wrong_observation_does_not_blow_up_the_spread(rng):
    members, observations = 0.2 * rng.normal(size=(10, 40)), rng.normal(size=40)
    observations[3] = 100
    adaptive = ct.EnsembleKalmanFilter(observe=np.arange(40), noise=1.0)
    adaptive.update(members, observations)
    assert adaptive.inflation_ < 1.1


def test_a_saved_filter_carries_on_as_if_never_stopped(rng, tmp_path):
    members, observations = rng.normal(size=(8, 20)), rng.normal(size=(2, 10))
    running = ct.EnsembleKalmanFilter(observe=np.arange(0, 20, 2), noise=1.0, period=20, method="stochastic")
    members = running.update(members, observations[0])
    ct.save(running, tmp_path / "filter")
    resumed = ct.load(tmp_path / "filter")
    np.testing.assert_array_equal(resumed.update(members, observations[1]), running.update(members, observations[1]))
