"""Contributions to risk, and a backtest's costs, drift and predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf

import covtide as ct

SAMPLE = ct.SampleCovariance()


def market(rng, n=160, p=8):
    rows = 0.01 * (rng.standard_normal((n, p)) + rng.standard_normal((n, 1)))
    return pd.DataFrame(rows, pd.bdate_range("2020", periods=n)).add_prefix("s")


@pytest.mark.parametrize("estimator", [SAMPLE, ct.FactorCovariance(2), ct.GraphicalLasso(0.1), LedoitWolf()])
def test_contributions_are_weights_times_derivatives(rng, estimator):
    returns = market(rng)
    fitted, weights = estimator.fit(returns), pd.Series(rng.standard_normal(8), returns.columns)

    def volatility(w):
        return np.sqrt(w @ fitted.covariance_ @ w)

    result, w = ct.risk(fitted, weights[::-1]), weights.to_numpy()
    slopes = [(volatility(w + step) - volatility(w - step)) / 2e-6 for step in 1e-6 * np.eye(8)]
    assert result.volatility == pytest.approx(volatility(w)) == pytest.approx(result.contributions.sum())
    pd.testing.assert_series_equal(result.contributions, weights * slopes, atol=1e-9)


def test_risk_takes_some_of_the_assets_and_names_the_wrong_ones(rng, tmp_path):
    returns = market(rng).assign(cash=0.0, never=np.nan)
    fitted = SAMPLE.fit(returns)
    result = ct.risk(fitted, {"s1": 2, "cash": 5})
    assert result.volatility == pytest.approx(2 * returns.s1.std(ddof=0)) == pytest.approx(result.contributions.s1)
    ct.save(result, tmp_path / "risk")
    pd.testing.assert_series_equal(ct.load(tmp_path / "risk").contributions, result.contributions)
    assert not ct.risk(fitted, {"cash": 1}).contributions.any()
    for weights, message in [({"x": 1}, "'x'"), ({"never": 1}, "'never'"), ([1, 2], "shape"), (np.eye(10), "one port")]:
        with pytest.raises(ValueError, match=message):
            ct.risk(fitted, weights)


def test_drift_and_costs_equal_a_ledger_of_positions(rng):
    returns = market(rng)
    result = ct.backtest(returns, SAMPLE, 60, 30, cost=0.002)
    earned, nominal, positions = [], [], None
    for row in range(60, 160):
        fee = 0
        if row % 30 == 0:
            target = ct.minimum_variance(fitted := SAMPLE.fit(returns[row - 60 : row]))
            fee = 0 if positions is None else 0.002 * (target - positions / positions.sum()).abs().sum()
            positions = target
        nominal.append(ct.risk(fitted, positions / positions.sum()).volatility)
        before, positions = positions.sum(), positions * (1 + returns.iloc[row])
        earned.append(positions.sum() / before - 1 - fee)
    np.testing.assert_allclose(result.returns, earned, atol=1e-12)
    np.testing.assert_allclose(result.nominal, nominal)


@pytest.mark.parametrize("estimator", [None, SAMPLE])
@pytest.mark.parametrize("row", [60, 61, 100, 117])
def test_no_prediction_uses_its_own_row_or_a_later_one(rng, estimator, row):
    returns = market(rng)
    changed = returns.copy()
    changed.iloc[row:] *= rng.uniform(-4, 4, 8)
    before, after = (ct.backtest(each, estimator, 60, 40) for each in (returns, changed))
    for name in ("predicted", "limits"):
        same = getattr(before, name) == getattr(after, name)
        assert same.iloc[: row - 59].all() and not same.iloc[row - 59 :].all()


def test_predictions_are_calibrated_where_the_estimate_is_far_too_hopeful(rng):
    returns = market(rng, 2500, 40).mul(np.exp(0.6 * np.sin(np.arange(2500) / 40)), axis=0)
    result = ct.backtest(returns, SAMPLE, 80, 40)
    assert (result.returns / result.nominal).std() > 1.8
    assert 0.87 < result.bias < 1.15 and 0.005 < result.breaches < 0.02
    assert (result.predicted / result.nominal).iloc[0] > 1.3  # from the trial run
    assert result.breaches == (result.returns < -result.limits).mean()


def test_percentages_do_not_drift(rng):
    returns = market(rng)
    with pytest.warns(UserWarning, match="not fractions"):
        result = ct.backtest(100 * returns, SAMPLE, 60, 40)
    np.testing.assert_allclose(result.predicted, 100 * ct.backtest(returns, SAMPLE, 60, 40, drift=False).predicted)


@pytest.mark.filterwarnings("ignore:Not held")
def test_rows_in_cash_have_no_risk_and_do_not_count(rng):
    returns = market(rng, 300, 2)
    returns.iloc[100:190] = np.nan
    result = ct.backtest(returns, SAMPLE, 40, 10)
    assert (result.predicted.iloc[80:150] == 0).all() and np.isfinite(result.limits).all()
    assert 0.5 < result.bias < 2


@pytest.mark.parametrize("settings", [{"cost": -1}, {"cost": "low"}, {"cost": np.nan}, {"drift": "yes"}])
def test_bad_settings_are_named(rng, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ct.backtest(market(rng), SAMPLE, 60, **settings)
