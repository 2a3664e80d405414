import numpy as np
import pandas as pd
import pytest

import covtide as ct


def constant(rng, n=200, p=5, phi=0.8, df=None):
    return ct.simulate.series(ct.simulate.ar1(p, 0.6), n, phi, df=df, random_state=rng)


@pytest.mark.parametrize("kind", ["gaussian", "heavy tails", "late start", "moving mean"])
def test_a_constant_covariance_is_seldom_rejected(rng, kind):
    p_values = []
    for _ in range(40):
        X = constant(rng, df=3 if kind == "heavy tails" else None, phi=0.2 if kind == "moving mean" else 0.8)
        if kind == "late start":
            X[:100, :2] = np.nan
        X += np.linspace(0, 3, 200)[:, None] * (kind == "moving mean")
        p_values.append(ct.change_test(X, level=1e-6).p_value)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.15
    assert 0.3 < np.mean(p_values) < 0.75


def test_several_jumps_are_placed(rng):
    parts = [ct.simulate.series(ct.simulate.ar1(8, rho), 300, 0.5, random_state=rng) for rho in (0.6, -0.5, 0.6)]
    frame = pd.DataFrame(np.concatenate(parts), pd.date_range("2001", periods=900))
    result = ct.change_test(frame[::-1])
    assert result.p_value <= 0.005
    np.testing.assert_allclose(frame.index.get_indexer(result.times), [300, 600], atol=9)
    assert frame[::-1].index[result.rows].tolist() == result.times


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("columns", [slice(None), slice(0, 1)], ids=["all", "one"])
def test_a_jump_in_variance_is_placed(rng, columns, gaps):
    X = constant(rng, 1000, 12, 0.3)
    X[700:, columns] *= 2.5
    X[rng.random(X.shape) < gaps] = np.nan
    np.testing.assert_allclose(ct.change_test(X).times, [700], atol=20)


def test_a_drift_is_a_change_but_not_a_jump():
    result = ct.change_test(ct.simulate.changing("drift", 15, 1000, 0.5, random_state=0)[0])
    assert result.p_value <= 0.005
    assert result.times == []


def test_units_change_nothing(rng):
    X = constant(rng)
    assert ct.change_test(X).statistic == pytest.approx(ct.change_test(X * [1e-8, 1, 3, 1e5, 1e9] + 1e-4).statistic)


def test_too_few_rows_are_refused(rng):
    with pytest.raises(ValueError, match="at least 24 rows"):
        ct.change_test(rng.standard_normal((20, 3)))
