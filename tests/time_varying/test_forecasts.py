"""Forecasts for every row and for a horizon, and streams whose columns change."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import covtide as ct

SAMPLE = ct.SampleCovariance()


def dated(rng, n, p=4):
    rows = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return pd.DataFrame(rows, pd.bdate_range("2020", periods=n)).add_prefix("s")


@pytest.mark.parametrize("settings", [{"bandwidth": 30}, {}, {"horizon": 10}])
def test_each_forecast_equals_a_fit_to_the_earlier_rows(rng, settings):
    frame, model = dated(rng, 90), ct.TimeVarying(SAMPLE, causal=True, **settings)
    forecasts = dict(clone(model).fit(frame).forecasts())
    assert list(forecasts) == list(frame.index[2:])
    for row in (10, 63, 64, 89):
        expected = clone(model).fit(frame[:row]).forecast().covariance_
        np.testing.assert_allclose(forecasts[frame.index[row]].covariance_, expected)


def test_forecasts_at_given_times(rng):
    frame = dated(rng, 60)
    model = ct.TimeVarying(SAMPLE, bandwidth=30, causal=True).fit(frame)
    (saturday, first), (monday, second) = model.forecasts(["2020-02-01", "2020-02-03"])
    assert (saturday.day, monday.day) == (1, 3)
    for estimate in (first, second):
        np.testing.assert_allclose(estimate.covariance_, model.at("2020-01-31").covariance_)
    with pytest.raises(ValueError, match="2 earlier rows"):
        model.forecasts([0])
    with pytest.raises(ValueError, match="causal=True"):
        ct.TimeVarying(SAMPLE, bandwidth=30).fit(frame).forecasts()


def test_a_longer_horizon_expects_a_burst_to_fade(rng, tmp_path):
    """Variances switch between 1 and 9, every 20 rows on average, so their expectation is known."""
    high = np.cumsum(rng.random(2000) < 1 / 20) % 2 == 1
    high[-15:] = True
    rows = rng.standard_normal((2000, 12)) * np.where(high, 3, 1)[:, None]
    variances = {}
    for horizon in (2, 100):
        model = ct.TimeVarying(SAMPLE, horizon=horizon).fit(rows)
        variances[horizon] = model.forecast().covariance_.diagonal().mean()
        assert variances[horizon] == pytest.approx(5 + 4 * np.mean(0.9 ** np.arange(1, horizon + 1)), rel=0.3)
    assert variances[100] < 0.85 * variances[2]
    ct.save(model, tmp_path / "fit")
    np.testing.assert_array_equal(ct.load(tmp_path / "fit").forecast().covariance_, model.forecast().covariance_)
    with pytest.raises(ValueError, match="horizon"):
        ct.TimeVarying(horizon=0).fit(rows)


def test_the_horizon_leaves_two_sided_estimates_alone(rng):
    rows = dated(rng, 200).mul(np.exp(np.sin(np.arange(200) / 15)), axis=0)
    near, far = (ct.TimeVarying(SAMPLE, horizon=horizon).fit(rows).at(120).covariance_ for horizon in (1, 30))
    np.testing.assert_array_equal(near, far)


def changing_universe(rng, n):
    frame = 0.01 * dated(rng, 4 * n, 5)
    universes = ["s0", "s1", "s2"], ["s2", "s0", "s1"], ["s3", "s1", "s0"], ["s0", "s4", "s2", "s3"]
    return [frame[k * n : (k + 1) * n][names] for k, names in enumerate(universes)]


@pytest.mark.parametrize(
    ("n", "settings"),
    [(400, {"bandwidth": 300, "kernel": "exponential"}), (400, {"bandwidth": 600}), (40, {}), (40, {"causal": True})],
)
def test_a_stream_follows_columns_that_come_and_go(rng, n, settings, tmp_path):
    batches, stream = changing_universe(rng, n), ct.TimeVarying(SAMPLE, **settings)
    for batch in batches:
        ct.save(stream.partial_fit(batch), tmp_path / "stream")
        stream = ct.load(tmp_path / "stream")
    expected = clone(stream).fit(pd.concat(batches)).forecast().to_frame()
    pd.testing.assert_frame_equal(stream.forecast().to_frame(), expected, rtol=1e-6, atol=1e-12)


def test_an_asset_that_has_just_left_is_not_held(rng):
    frame = 0.01 * dated(rng, 62)
    stream = ct.TimeVarying(SAMPLE, bandwidth=50).fit(frame[:60]).partial_fit(frame[60:61].drop(columns="s1"))
    with pytest.warns(UserWarning, match="s1 .left the universe"):
        assert ct.minimum_variance(stream).s1 == 0
    with pytest.raises(ValueError, match="none of the fit's variables"):
        stream.partial_fit(frame[61:].add_prefix("x"))
    assert ct.minimum_variance(stream.partial_fit(frame[61:])).all()


@pytest.mark.parametrize("estimator", [SAMPLE, ct.TimeVarying(SAMPLE, bandwidth=200)])
def test_the_skfolio_adapter_follows_them_too(rng, estimator):
    pytest.importorskip("skfolio")
    batches, adapter = changing_universe(rng, 40), ct.adapters.SkfolioCovariance(estimator)
    adapter.fit(batches[0])
    for batch in batches[1:]:
        adapter.partial_fit(batch)
    fitted, assets = clone(estimator).fit(pd.concat(batches)), batches[-1].columns
    expected = (fitted.forecast() if hasattr(fitted, "forecast") else fitted).to_frame()
    assert list(adapter.feature_names_in_) == list(assets)
    np.testing.assert_allclose(adapter.covariance_, expected.loc[assets, assets])


def test_skfolio_holds_only_active_and_seasoned_assets(rng):
    pytest.importorskip("skfolio")
    from skfolio.moments import EWMu
    from skfolio.optimization import MeanRisk
    from skfolio.prior import EmpiricalPrior

    frame = 0.01 * dated(rng, 150)
    frame.iloc[:95, 0] = np.nan
    adapter = ct.adapters.SkfolioCovariance(ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=100))
    model = MeanRisk(prior_estimator=EmpiricalPrior(EWMu(min_observations=1), adapter), min_weights=-1)
    assert model.partial_fit(frame[:100]).weights_[0] == 0
    assert model.partial_fit(frame[100:]).weights_.all()
    active = np.ones((150, 4), dtype=bool)
    active[-2:, 2] = False
    assert np.isnan(adapter.partial_fit(frame, active_mask=active).covariance_.diagonal()).tolist() == [0, 0, 1, 0]
