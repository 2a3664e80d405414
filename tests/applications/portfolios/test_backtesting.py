import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.covariance import LedoitWolf
from sklearn.exceptions import NotFittedError

import covtide as ct


def market(rng, n=160, p=8):
    values = 0.01 * (
        rng.normal(size=(n, 1)) * rng.uniform(0.3, 2, p) + rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p)
    )
    return pd.DataFrame(values, pd.bdate_range("2020", periods=n)).add_prefix("s")


@given(st.integers(1, 40), st.integers(0, 99))
def test_weights_solve_the_plain_problems(p, seed):
    fitted = ct.ShrinkageCovariance("linear").fit(market(np.random.default_rng(seed), 15, p).to_numpy())
    free = fitted.precision_.sum(axis=1)
    np.testing.assert_allclose(ct.minimum_variance(fitted), free / free.sum())
    lower = np.linalg.cholesky(fitted.covariance_)
    bound = nnls(lower.T, np.linalg.solve(lower, np.ones(p)))[0]
    weights = ct.minimum_variance(fitted, long_only=True)
    np.testing.assert_allclose(weights, bound / bound.sum(), atol=1e-6)
    assert weights.min() >= 0


def test_excluded_assets_get_no_weight(rng):
    returns = market(rng)
    weights = ct.minimum_variance(ct.ShrinkageCovariance().fit(returns.assign(cash=0.0, unlisted=np.nan)))
    assert weights["cash"] == weights["unlisted"] == 0
    pd.testing.assert_series_equal(weights[:8], ct.minimum_variance(ct.ShrinkageCovariance().fit(returns)))


def test_an_unusable_estimate_is_refused(rng):
    with pytest.raises(NotFittedError):
        ct.minimum_variance(ct.ShrinkageCovariance())
    with pytest.raises(ValueError, match="does not estimate a covariance"):
        ct.minimum_variance(ct.NeighborhoodSelection(0.1).fit(market(rng)))
    singular = ct.SampleCovariance().fit(rng.normal(size=(4, 30)))
    for long_only in (False, True):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            ct.minimum_variance(singular, long_only)


@pytest.mark.parametrize("estimator", [ct.SampleCovariance(), LedoitWolf()])
def test_backtest_equals_a_plain_loop(rng, estimator):
    returns = market(rng)
    weights = [ct.minimum_variance(estimator.fit(returns[start - 60 : start])) for start in (60, 100, 140)]
    earned = pd.concat([returns[start : start + 40] @ w for start, w in zip((60, 100, 140), weights, strict=True)])
    result = ct.backtest(returns[::-1], estimator, 60, 40, drift=False)
    pd.testing.assert_series_equal(result.returns, earned, check_names=False, check_freq=False)
    assert list(result.weights.index) == list(returns.index[[60, 100, 140]])
    assert result.volatility == pytest.approx(earned.std())
    assert result.turnover == pytest.approx(np.abs(np.diff(weights, axis=0)).sum() / 2)
    np.testing.assert_allclose(ct.backtest(returns.to_numpy(), estimator, 60, 40).weights, weights)


@pytest.mark.parametrize(
    "estimator", [ct.ShrinkageCovariance(), ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth="40D")]
)
def test_the_future_changes_no_weight(rng, estimator):
    returns = market(rng)
    changed = returns.copy()
    changed[100:] *= rng.uniform(-5, 5, 8)
    changed.iloc[100:, 2] = np.nan
    before, after = (ct.backtest(each, estimator, 60, 40).weights for each in (returns, changed))
    pd.testing.assert_frame_equal(before[:2], after[:2], check_exact=True)
    assert not np.allclose(before.iloc[2], after.iloc[2])


@pytest.mark.parametrize("estimator", [None, ct.ShrinkageCovariance()])
def test_assets_are_held_only_while_listed(rng, estimator):
    returns = market(rng)
    returns.iloc[:90, 0] = returns.iloc[110:, 1] = np.nan
    result = ct.backtest(returns, estimator, 60, 20)
    assert (result.weights.s0 != 0).tolist() == [False, False, False, True, True]
    assert (result.weights.s1 != 0).tolist() == [True, True, True, False, False]
    np.testing.assert_allclose(result.weights.sum(axis=1), 1)
    assert np.isfinite(result.returns).all()


def test_an_estimator_that_takes_no_gaps_holds_only_complete_assets(rng):
    returns = market(rng)
    returns.iloc[:50, 0] = np.nan
    assert (ct.backtest(returns, LedoitWolf(), 60, 30).weights.s0 != 0).tolist() == [False, False, True, True]


def test_bad_input_is_named(rng):
    returns = market(rng)
    for table, settings, message in [
        (returns, {}, "window .* to 159"),
        (returns, {"window": 50, "step": 0}, "step"),
        (100 * (1 + returns).cumprod(), {"window": 50}, "prices"),
    ]:
        with pytest.raises(ValueError, match=message):
            ct.backtest(table, ct.SampleCovariance(), **settings)


def with_inactive_asset(rng, kind):
    returns = market(rng, 504)
    if kind == "account":
        balance = pd.Series(np.round(10_000 * 1.0001 ** np.arange(505), 2))
        returns["s3"] = balance.pct_change()[1:].to_numpy()
    else:
        rows = slice(150, 350) if kind == "resumed" else slice(304, None)
        returns.iloc[rows, 3] = np.nan if kind == "delisted" else 0
    return returns


REASONS = {"frozen": "frozen", "resumed": "frozen", "delisted": "no recent", "account": "nearly riskless"}


@pytest.mark.parametrize("long_only", [False, True])
@pytest.mark.parametrize("kind", REASONS)
def test_an_asset_that_only_looks_safe_is_named_and_not_held(rng, tmp_path, kind, long_only):
    ct.save(ct.ShrinkageCovariance().fit(with_inactive_asset(rng, kind).assign(cash=0.0)), tmp_path / "fit")
    fitted = ct.load(tmp_path / "fit")
    with pytest.warns(UserWarning, match=rf"Not held: s3 \({REASONS[kind]}"):
        weights = ct.minimum_variance(fitted, long_only)
    others = weights.index.drop(["s3", "cash"])
    lower = np.linalg.cholesky(fitted.to_frame().loc[others, others])
    target = np.linalg.solve(lower, np.ones(7))
    expected = nnls(lower.T, target)[0] if long_only else np.linalg.solve(lower.T, target)
    assert weights["s3"] == 0
    np.testing.assert_allclose(weights[others], expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize("kind", REASONS)
def test_nor_is_it_held_in_a_backtest_or_a_forecast(rng, kind):
    returns = with_inactive_asset(rng, kind)
    with pytest.warns(UserWarning, match=rf"s3 \({REASONS[kind]}"):
        result = ct.backtest(returns, ct.SampleCovariance(), 400, 60)
    assert result.excluded["asset"].tolist() == ["s3", "s3"]
    expected = ct.backtest(returns.drop(columns="s3"), ct.SampleCovariance(), 400, 60)
    np.testing.assert_allclose(result.returns, expected.returns)
    fitted = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=300, causal=True, jumps=False).fit(returns)
    with pytest.warns(UserWarning, match="Not held: s3"):
        assert ct.minimum_variance(fitted)["s3"] == 0


@pytest.mark.filterwarnings("error")
def test_calm_thinly_traded_and_new_assets_are_held(rng):
    returns = market(rng, 504)
    returns["s0"] *= 0.02
    returns["s1"] *= rng.random(504) < 0.5
    returns.iloc[:400, 2] = returns.iloc[-2:, 3] = np.nan
    assert ct.minimum_variance(ct.ShrinkageCovariance().fit(returns)).all()
