"""A default fit is the covariance of the rows, whatever it is used for."""

import gc

import numpy as np
import pytest
import xarray as xr
from skfolio.datasets import load_sp500_dataset

import covtide as ct
from covtide.matrices.low_rank import LowRank
from covtide.moments.base import Moments
from covtide.norms import scorecard, stein_loss

SINGLES = [ct.ShrinkageCovariance, ct.FactorCovariance, ct.GraphicalLasso, ct.Clime, ct.ThresholdedCovariance]
SMALLER = {"own_dynamics": 50, "sorted_sectors": 100, "field_with_mode": 200, "wide_factor": 200, "student": 50}


def sample_covariance(problem):
    return ct.SampleCovariance().fit(problem.rows, groups=problem.groups).covariance_


@pytest.mark.parametrize("name", ct.simulate.LIFELIKE)
def test_every_figure_is_about_as_good_as_the_samples(name, rng):
    problem = ct.simulate.lifelike(name, rng, p=SMALLER.get(name))
    fitted = ct.BestCovariance(coords=problem.coords).fit(problem.rows, groups=problem.groups)
    ours, sample = (scorecard(each, problem.covariance) for each in (fitted.covariance_, sample_covariance(problem)))
    assert ours["stein"] < min(sample["stein"], len(problem.covariance) / 3)
    assert ours["frobenius"] < 1.25 * sample["frobenius"]
    for ratio in list(ours)[2:]:
        assert abs(ours[ratio] / sample[ratio] - 1) < 0.15 or abs(ours[ratio] - 1) < abs(sample[ratio] - 1)


@pytest.mark.parametrize("candidate", [ct.TaperedCovariance(), ct.CholeskyPrecision(), ct.GraphicalLasso(0.6)])
@pytest.mark.parametrize("most_dense", [2000, 10])
def test_a_mode_that_the_winner_lacks_is_restored_at_any_size(candidate, most_dense, rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", most_dense)
    rows = ct.simulate.lifelike("wide_factor", rng, p=300).rows * rng.lognormal(size=300)
    fitted = ct.BestCovariance([candidate]).fit(rows)
    scores, estimate = (
        (rows - rows.mean(axis=0)) / rows.std(axis=0),
        fitted.covariance_ / np.outer(*[rows.std(axis=0)] * 2),
    )
    np.testing.assert_allclose(estimate.diagonal(), 1, rtol=0.01)
    for direction in (np.linalg.svd(scores, False).Vh[0], np.ones(300)):
        assert direction @ estimate @ direction == pytest.approx((scores @ direction).var(), rel=0.15)
    assert most_dense == 2000 or isinstance(fitted.matrix_, LowRank)


def test_a_right_sparse_winner_keeps_its_zeros(rng):
    fitted = ct.BestCovariance().fit(ct.simulate.series(ct.simulate.design("chain", 100), 400, random_state=rng))
    assert "restored_modes" not in fitted.settings_ and fitted.sparse_precision_.nnz == 298


def test_restoring_variances_keeps_a_total_and_its_parts(rng):
    sums = np.r_[np.eye(30), np.kron(np.eye(3), np.arange(10) < 3)]
    sigma = sums @ ct.simulate.design("factor", 30, rng) @ sums.T + np.diag(np.repeat([0, 1e-6], [30, 3]))
    rows = ct.simulate.series(sigma, 200, df=5, random_state=rng)
    assert stein_loss(ct.BestCovariance().fit(rows).precision_, sigma) < 4


@pytest.mark.parametrize("estimator", [ct.BestCovariance, *SINGLES])
@pytest.mark.parametrize("name", ["crisis", "skewed", "joint_events"])
def test_with_many_rows_no_step_moves_the_target(estimator, name, rng):
    problem = ct.simulate.lifelike(name, rng, n=30_000, p=6)
    errors = [
        np.linalg.norm(each - problem.covariance)
        for each in (estimator().fit(problem.rows).covariance_, sample_covariance(problem))
    ]
    assert errors[0] < 1.25 * errors[1]


@pytest.mark.parametrize("estimator", [ct.BestCovariance, *SINGLES])
def test_a_year_with_a_crash_keeps_its_risk(estimator):
    returns = load_sp500_dataset().pct_change().loc["2019-03-20":"2020-03-17"]
    volatility = np.sqrt(252 * estimator().fit(returns).covariance_.mean())
    assert volatility == pytest.approx(0.275, rel=0.1)


def test_a_skewed_common_factor_keeps_the_variances(rng):
    rows = np.exp(1.5 * rng.standard_normal((5000, 1)) + 0.3 * rng.standard_normal((5000, 8)))
    np.testing.assert_allclose(ct.BestCovariance().fit(rows).covariance_.diagonal(), rows.var(axis=0), rtol=0.1)


def test_short_runs_do_not_shrink_the_variances(rng):
    groups = np.arange(4000) // 4
    rows = rng.standard_normal((4000, 5)) + 5 * rng.standard_normal((1000, 5))[groups]
    np.testing.assert_allclose(ct.ShrinkageCovariance().fit(rows, groups=groups).covariance_, np.eye(5), atol=0.08)


def test_the_nino_index_has_the_variance_of_the_data(data):
    field = ct.transform(xr.load_dataset(data / "HadISST_sst_5x5.nc").sst, "anomalies")
    field = field.isel(lon=slice(None, None, 2))  # half the cells, for speed
    fitted = ct.BestCovariance().fit(field)
    latitude, longitude = fitted.layout_.sphere().T
    inside = (abs(latitude) <= 5) & (longitude >= 190) & (longitude <= 240)
    index = field.where((abs(field.lat) <= 5) & (field.lon >= 190) & (field.lon <= 240)).mean(["lat", "lon"])
    assert np.sqrt(fitted.covariance_[np.ix_(inside, inside)].mean()) == pytest.approx(float(index.std()), rel=0.1)


@pytest.mark.parametrize("estimator", [ct.ShrinkageCovariance, ct.FactorCovariance])
def test_a_fit_leaves_no_rows_for_the_garbage_collector(estimator, rng):
    rows = ct.simulate.series(ct.simulate.design("factor", 30, rng), 200, df=5, random_state=rng)
    gc.collect()
    before = sum(isinstance(each, Moments) for each in gc.get_objects())
    gc.disable()
    try:
        estimator().fit(rows)
        assert sum(isinstance(each, Moments) for each in gc.get_objects()) == before
    finally:
        gc.enable()


def test_a_short_history_beside_one_dominant_weight(rng):
    rows = rng.standard_normal((200, 5))
    rows[:150, 4] = np.nan
    fitted = ct.ShrinkageCovariance().fit(rows, sample_weight=np.r_[1e4, np.ones(199)])
    assert np.linalg.eigvalsh(fitted.covariance_)[0] > 0


def test_a_small_rate_that_moves_in_steps_is_no_constant(rng):
    rate = (0.0525 + np.arange(200) // 70 * 1e-4) / 252
    assert not ct.SampleCovariance().fit(np.c_[rate, rng.standard_normal(200)]).excluded_


@pytest.mark.parametrize("estimator", [ct.ShrinkageCovariance, ct.FactorCovariance])
def test_a_field_with_sea_ice_keeps_its_first_mode_in_its_own_units(estimator, data):
    field = xr.load_dataset(data / "ERSST_v5_sst.mnmean.nc").sst.sel(lat=slice(88, 70))[:, :, ::4]
    field = ct.transform(field, "anomalies")
    fitted, rows = estimator().fit(field), field.stack(cell=("lat", "lon")).dropna("cell").to_numpy().astype(float)
    for direction in (np.linalg.svd(rows - rows.mean(axis=0), False).Vh[0], np.ones(rows.shape[1])):
        assert direction @ fitted.covariance_ @ direction == pytest.approx((rows @ direction).var(), rel=0.25)
