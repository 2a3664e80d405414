"""Rounding error, series that never meet, labelled arguments, and rows that are not stationary."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal
from sklearn.base import clone

import covtide as ct

SAMPLE = ct.SampleCovariance()
DAYS = pd.date_range("2001", periods=1100)
pytestmark = pytest.mark.filterwarnings("error::covtide.NonstationaryWarning")


def beside_noise(column, dtype=float):
    noise = np.random.default_rng(0).normal(0, 0.01, (len(column), 2))
    return pd.DataFrame(np.c_[noise, column], columns=["a", "b", "c"]).astype(dtype)


RETURNS = {
    "transform": lambda prices: ct.transform(prices, "returns"),
    "log transform": lambda prices: ct.transform(prices, "log-returns"),
    "pandas": lambda prices: prices.pct_change(),
    "percent": lambda prices: 100 * prices.pct_change(),
    "excess": lambda prices: prices.pct_change() - 1e-4,
    "difference of logs": lambda prices: np.log(prices).diff(),
    "log of ratios": lambda prices: np.log(prices / prices.shift()),
}
ANOMALIES = {
    "transform": lambda field: ct.transform(field, "anomalies"),
    "by day": lambda field: field.groupby("time.dayofyear") - field.groupby("time.dayofyear").mean(),
    "by month": lambda field: field.groupby("time.month") - field.groupby("time.month").mean(),
    "detrended": lambda field: field.copy(data=signal.detrend(field, axis=0)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("way", RETURNS)
def test_the_returns_of_a_fixed_rate_are_excluded(way, dtype):
    for start, rate in [(100, 1e-4), (20, 2e-4), (25_000, 4e-3)]:
        returns = RETURNS[way](pd.Series(start * (1 + rate) ** np.arange(300), dtype=dtype))
        fitted = clone(SAMPLE).fit(beside_noise(returns, dtype))
        assert fitted.excluded_ == ["c"]
        assert ct.minimum_variance(fitted)["c"] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("way", ANOMALIES)
def test_the_anomalies_of_a_constant_are_excluded(way, dtype):
    rows = np.c_[np.random.default_rng(0).standard_normal(len(DAYS)), np.tile([-1.8, 0.1, 271.35], (len(DAYS), 1))]
    field = xr.DataArray(rows.astype(dtype), {"time": DAYS, "x": range(4)})
    assert clone(SAMPLE).fit(ANOMALIES[way](field)).excluded_ == [1, 2, 3]


@given(st.integers(0, 999), st.integers(-30, 10), st.sampled_from([np.float32, np.float64]), st.integers(3, 200))
def test_real_variation_is_kept_in_any_units_and_at_any_level(seed, power, dtype, n):
    rng = np.random.default_rng(seed)
    noise, events = np.r_[-1, 1, rng.standard_normal(n)], np.r_[0, 1, rng.random(n) < 0.1]
    offset = 1e3 if dtype == np.float32 else 1e7
    scaled = np.c_[noise, events, events + 1, noise.round(), noise + offset] * 10.0**power
    rows = np.c_[scaled, events, noise.round() / 256, noise + offset**1.7, 1 + noise * offset**-1.6].astype(dtype)
    assert ct.SampleCovariance(independent=True).fit(rows).excluded_ == []


def test_one_small_departure_from_a_constant_is_kept():
    ice = np.where(np.arange(128) == 5, -1.79996, -1.8)
    assert clone(SAMPLE).fit(beside_noise(ice, np.float32)).excluded_ == []


def test_a_spell_at_a_fixed_rate_is_left_out_of_the_windows_in_it(rng):
    fixed = pd.Series(100 * 1.0001 ** np.arange(151)).pct_change()[1:]
    returns = beside_noise(np.r_[fixed, rng.normal(0, 0.01, 150)])
    weights = ct.backtest(returns, SAMPLE, window=60, step=30).weights["c"]
    assert (weights[:4] == 0).all()
    assert weights.iloc[-1] > 0.1
    for model in (ct.TimeVarying(SAMPLE, bandwidth=30), ct.TimeVarying(ct.ShrinkageCovariance(), causal=True)):
        assert [each.excluded_ for each in model.fit(returns).path([100, 250])] == [["c"], []]
    stream = ct.TimeVarying(SAMPLE, bandwidth=30).partial_fit(returns[:50]).partial_fit(returns[50:100])
    assert stream.excluded_ == stream.forecast().excluded_ == ["c"]


def markets(rng, zones, n=120):
    days = pd.bdate_range("2021", periods=n)
    parts = [pd.DataFrame({zone: rng.standard_normal(n)}, days.tz_localize(zone).tz_convert("UTC")) for zone in zones]
    return pd.concat([part.sample(frac=0.95, random_state=rng) for part in parts], axis=1, sort=True)


@pytest.mark.parametrize("call", [SAMPLE.fit, ct.edge_test, ct.TimeVarying().fit, lambda X: ct.backtest(X, None, 50)])
def test_series_stamped_at_local_midnight_are_refused(rng, call):
    returns = markets(rng, ["America/New_York", "Europe/London"])
    for X in (returns, returns.assign(rate=rng.standard_normal(len(returns)))):
        with pytest.raises(ValueError, match="never observed in the same row") as error:
            call(X)
        assert all(word in str(error.value) for word in ("New_York", "London", "05:00:00", "00:00:00"))


def test_other_ways_of_taking_turns_are_refused(rng):
    ends, starts = (pd.date_range("2000", periods=40, freq=freq) for freq in ("ME", "MS"))
    many = pd.DataFrame(rng.standard_normal((40, 300)), ends)
    months = pd.concat([many, pd.Series(rng.standard_normal(40), starts, name="odd")], axis=1, sort=True)
    three = markets(rng, ["America/New_York", "Europe/London", "Asia/Tokyo"])
    for X in (months, three, three.to_numpy()):
        with pytest.raises(ValueError, match="never observed in the same row"):
            clone(SAMPLE).fit(X)


def test_series_that_merely_do_not_overlap_are_fitted(rng):
    rows, t = pd.DataFrame(rng.standard_normal((1100, 3)), DAYS), np.arange(1100)
    for seen in [
        np.c_[t < 400, t > 600, t < 0],  # a delisting and a later listing
        np.c_[DAYS.month < 7, DAYS.month > 6, t < 0],  # different seasons
        np.c_[t % 3 == 0, t % 3 == 1, t >= 0],  # stations read on different days, beside a daily one
        rng.random((1100, 3)) < 0.02,
    ]:
        assert_allclose(clone(SAMPLE).fit(rows.where(seen)).covariance_[0, 0], rows[0][seen[:, 0]].var(ddof=0))


@pytest.mark.parametrize("labelled", [lambda series: series, lambda series: series.to_xarray()])
def test_dated_arguments_are_matched_by_label(rng, labelled):
    X = pd.DataFrame(rng.standard_normal((90, 4)), DAYS[:90])
    weights, groups, y = rng.random(90), np.arange(90) // 40, X[0].to_numpy() + rng.standard_normal(90)
    calls = [
        (lambda given: clone(SAMPLE).fit(X, sample_weight=given).covariance_, weights),
        (lambda given: clone(SAMPLE).fit(X, groups=given).mahalanobis(X, groups=given), groups),
        (lambda given: clone(SAMPLE).fit(X, confounds=given).covariance_, y),
        (lambda given: ct.TimeVarying(SAMPLE, bandwidth=9).fit(X, groups=given).at(41).covariance_, groups),
        (lambda given: ct.transform(X, "diff", groups=given), groups),
        (lambda given: ct.SupervisedPCA().fit(X, given).coef_, y),
        (lambda given: ct.SupervisedPCA().fit(X, y).score(X, given), y),
        (lambda given: ct.LinearDiscriminant().fit(X, given).coef_, y > 0),
        (lambda given: ct.QuadraticDiscriminant().fit(X, y > 0).score(X, given), y > 0),
        (lambda given: ct.CCA(1).fit(X, given).score(X, given), y),
    ]
    for call, values in calls:
        series = pd.Series(values, X.index)
        assert_allclose(call(labelled(series[::-1])), call(values))
        assert_allclose(call(labelled(pd.Series(np.r_[values, values], DAYS[:180]))), call(values))
        assert_allclose(call(pd.Series(values)), call(values))
        with pytest.raises(ValueError, match="lacks 1 of the 90 labels of X, such as 2001-01-01"):
            call(labelled(series.shift(1, freq="D")))


def symptom(kind, rng, n=360, p=12):
    noise, t = rng.standard_normal((n, p)), np.arange(n)[:, None]
    return {
        "prices": 100 * np.exp(0.01 * noise.cumsum(axis=0)),
        "trend": noise + 3 * t / n,
        "seasonal cycle": noise + 1.5 * np.sin(2 * np.pi * (t / 12 + rng.random(p))),
    }[kind]


CALLS = {
    "tuned": lambda X: ct.ShrinkageCovariance().fit(X),
    "path": lambda X: ct.GraphicalLasso().path(X, [0.9, 0.8]),
    "windows": lambda X: ct.TimeVarying(SAMPLE, bandwidth=50).fit(X).history(3),
    "edges": ct.edge_test,
    "change": ct.change_test,
    "stability": lambda X: ct.stability(ct.PCAlgorithm(max_depth=0), X, n_resamples=2),
    "fields": lambda X: ct.EOF(1, ct.TimeVarying(SAMPLE, bandwidth=50)).fit([X[:, :6], X[:, 6:]]),
    "cca": lambda X: ct.CCA(1, SAMPLE).fit(X[:, :6], X[:, 6:]),
    "backtest": lambda X: ct.backtest(X - X.mean(), SAMPLE, 200, 80, drift=False),
}


@pytest.mark.parametrize("kind", ["prices", "trend", "seasonal cycle"])
@pytest.mark.parametrize("call", CALLS)
def test_each_call_warns_once_and_points_at_its_caller(kind, call, rng):
    with pytest.warns(ct.NonstationaryWarning, match=kind) as caught:
        CALLS[call](symptom(kind, rng))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("kind", ["prices", "trend", "seasonal cycle"])
def test_the_warning_is_in_the_words_of_the_diagnosis(kind, rng):
    rows = symptom(kind, rng, p=5)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    with pytest.warns(ct.NonstationaryWarning) as caught:
        clone(SAMPLE).fit(rows)
    assert str(caught[0].message) in ct.diagnose(rows).gist
    with pytest.warns(ct.NonstationaryWarning, match=kind):
        clone(SAMPLE).fit(symptom(kind, rng, n=30_000, p=3))


def test_stationary_rows_raise_no_alarm(rng):
    for n in [100, 250, 480, 2000] * 5:
        noise = ct.simulate.series(ct.simulate.design("chain", 30), n + 240, random_state=rng)
        for taps in [
            ([1], [1, -0.9]),
            ([1], np.r_[1, np.zeros(11), -0.8]),
            signal.butter(4, [0.04, 0.32], "bandpass"),
            signal.butter(2, [0.05, 0.5], "bandpass"),
        ]:
            clone(SAMPLE).fit(signal.lfilter(*taps, noise, axis=0)[240:])


def test_what_was_removed_or_declared_raises_no_alarm(rng):
    rows, t = symptom("trend", rng), np.arange(360)
    for model in (SAMPLE, ct.TimeVarying(SAMPLE, bandwidth=50)):
        clone(model).fit(rows, confounds=t)
    ct.SampleCovariance(independent=True).fit(rows)
    steps = rng.standard_normal((360, 4)) + 20 * (t // 90)[:, None]
    ct.SampleCovariance(group_means=False).fit(steps, groups=t // 90)
    assert not ct.diagnose(steps, t // 90, group_means=False).like_prices
