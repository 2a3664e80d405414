import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import covtide as ct
from covtide.inference.edges import q_values

KINDS = ["partial-correlation", "correlation"]


def draw(design, p, n=300, phi=0.0, seed=0, df=None):
    sigma = np.eye(p) if design == "empty" else ct.simulate.design(design, p, 0)
    return ct.simulate.series(sigma, n, phi, df=df, random_state=seed)


def own_dynamics(p, rng, n=300):
    return np.column_stack(
        [signal.lfilter([1], [1, -a], rng.standard_normal(n + 99))[99:] for a in rng.uniform(0, 0.9, p)]
    )


def level(tests, beyond=0):
    return (tests.p_value[tests.target - tests.source > beyond] < 0.05).mean()


def assert_holds(tables, beyond=0):
    assert 0.035 < np.mean([level(tests, beyond) for tests in tables]) < 0.065


def test_independent_gaussian_rows_get_the_exact_tests():
    rows = draw("chain", 6, 40)
    for test in ct.edge_test(rows, "correlation", independent=True).itertuples():
        assert (test.estimate, test.p_value) == pytest.approx(stats.pearsonr(*rows.T[[test.source, test.target]]))
    tests = ct.edge_test(rows, independent=True)
    for test in tests.itertuples():
        design = np.c_[rows[:, test.target], np.ones(40), np.delete(rows, [test.source, test.target], 1)]
        slopes, (squares,), *_ = np.linalg.lstsq(design, rows[:, test.source])
        t = slopes[0] / np.sqrt(squares / 34 * np.linalg.inv(design.T @ design)[0, 0])
        assert (test.estimate, test.p_value) == pytest.approx((t / np.hypot(t, 34**0.5), 2 * stats.t.sf(abs(t), 34)))
    ordered = tests.sort_values("p_value")
    stepped = ordered.p_value.to_numpy() * 15 / np.arange(1, 16)
    np.testing.assert_allclose(ordered.q_value, np.minimum.accumulate(stepped[::-1])[::-1])


@pytest.mark.parametrize(("phi", "df"), [(0.8, None), (0.5, 5), ("mixed", None)])
@pytest.mark.parametrize(("p", "draws"), [(30, 12), (300, 1)])
def test_level_discoveries_and_intervals_on_a_chain(phi, df, p, draws):
    tables = [ct.edge_test(draw("chain", p, 300, phi, seed, df)) for seed in range(draws)]
    assert_holds(tables, beyond=1)
    tests = pd.concat(tables)
    real = tests[tests.target - tests.source == 1]
    assert (real.q_value <= 0.1).mean() > 0.95
    assert len(real) / (tests.q_value <= 0.1).sum() > 0.85
    assert 0.9 < (abs(real.estimate - 0.4) < 1.96 * real.se).mean() < 0.99


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("p", "draws"), [(30, 20), (250, 2)])
def test_level_when_every_series_has_its_own_dynamics(kind, p, draws, rng):
    tables = [ct.edge_test(own_dynamics(p, rng), kind) for _ in range(draws)]
    assert_holds(tables)
    assert (pd.concat(tables).p_value < 0.001).mean() < 0.0015


@pytest.mark.parametrize("kind", KINDS)
def test_the_hypothesis_is_about_the_rows_and_not_their_innovations(kind, rng):
    """A slow and a fast series, turned by 45°, are uncorrelated; filtered alike, they are far from it."""
    rejected = 0
    for _ in range(40):
        slow, fast = signal.lfilter([0.6], [1, -0.8], rng.standard_normal(700))[100:], rng.standard_normal(600)
        rejected += ct.edge_test(np.c_[slow + fast, slow - fast], kind).p_value[0] < 0.05
    assert rejected <= 7


def test_shared_volatility_does_not_fool_the_test(rng):
    volatility = np.exp(signal.lfilter([0.15], [1, -0.95], rng.standard_normal((600, 1)), axis=0))
    rows = volatility * rng.standard_normal((600, 80))
    assert (abs(np.corrcoef(rows.T)[np.triu_indices(80, 1)]) > 1.96 / 600**0.5).mean() > 0.12
    assert_holds([ct.edge_test(rows, "correlation", robust=False), ct.edge_test(rows, "correlation")])


def test_shared_dynamics_cost_no_power():
    sigma = np.linalg.inv(ct.simulate.ma1(100, -0.12))
    tables = (ct.edge_test(ct.simulate.series(sigma, 400, phi, random_state=0)) for phi in (0.0, 0.8))
    white, persistent = ((tests.p_value[tests.target - tests.source == 1] < 0.05).mean() for tests in tables)
    assert 0.3 < 0.9 * white < persistent


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pattern", ["scattered", "late"])
def test_gaps(kind, pattern, rng):
    rows = draw("banded" if kind == "correlation" else "chain", 70, 400, 0.6)
    rows[rng.random(rows.shape) < 0.2 if pattern == "scattered" else np.s_[:200, ::2]] = np.nan
    tests = ct.edge_test(rows, kind)
    assert 0.03 < level(tests, beyond=3) < 0.07
    assert (tests.q_value[tests.target - tests.source == 1] < 0.1).mean() > 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_never_seen_together_are_not_tested(kind):
    frame = pd.DataFrame(draw("chain", 4, 200))
    frame.iloc[:100, 0] = frame.iloc[100:, 3] = np.nan
    tests = ct.edge_test(frame, kind, independent=True)
    assert tests.isna().any(axis=1).tolist() == [False, False, True, False, False, False]
    if kind == "correlation":
        np.testing.assert_allclose(tests.estimate, frame.corr().to_numpy()[np.triu_indices(4, 1)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [6, 100])
def test_each_group_has_its_own_mean(kind, length, rng):
    groups = np.repeat(np.arange(600 // length), length)
    rows = np.concatenate([draw("empty", 80, length, 0.7, seed) + 5 * rng.standard_normal(80) for seed in set(groups)])
    assert_holds([ct.edge_test(rows, kind, groups=groups)])


def test_confounds_are_regressed_out(rng):
    confounds = draw("empty", 20, 300, 0.9, seed=1)
    rows = own_dynamics(80, rng) + confounds @ rng.standard_normal((20, 80))
    assert level(ct.edge_test(rows, "correlation")) > 0.1
    assert_holds([ct.edge_test(rows, kind, confounds=confounds) for kind in KINDS])
    rows[rng.random(rows.shape) < 0.05] = np.nan
    assert_holds([ct.edge_test(rows, "correlation", confounds=confounds)])


def test_confounds_by_name_by_label_or_by_position(rng):
    frame = pd.DataFrame(draw("chain", 4, 60), pd.date_range("2000", periods=60), list("abcd")).sample(
        frac=1, random_state=0
    )
    expected = ct.edge_test(frame, independent=True).query("source == 'a' and target == 'c'").iloc[0]
    rest = frame[["a", "c"]]
    for X, confounds in [
        (frame, ["b", "d"]),
        (rest, frame[["b", "d"]].sort_index()),
        (rest, frame[["b", "d"]].to_numpy()),
    ]:
        (test,) = ct.edge_test(X, "correlation", confounds=confounds, independent=True).itertuples()
        assert (test.estimate, test.p_value) == pytest.approx((expected.estimate, expected.p_value))
    assert ct.edge_test(frame, confounds=2 * frame["b"]).attrs["excluded"] == ["b"]


@given(st.integers(0, 10_000), st.integers(4, 40), st.integers(2, 30), st.sampled_from(KINDS))
def test_any_table_gives_valid_figures_that_ignore_units_and_order(seed, n, p, kind):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_t(4, (n, p)).cumsum(axis=0))
    tests = ct.edge_test(frame, kind)
    assert len(tests) == p * (p - 1) // 2
    assert ((tests.p_value >= 0) & (tests.p_value <= tests.q_value + 1e-15) & (tests.q_value <= 1)).all()
    assert ((abs(tests.estimate) <= 1) & (tests.se >= 0)).all()
    turned = ct.edge_test((3 + frame * np.exp(rng.normal(0, 3, p))).iloc[:, ::-1], kind)
    np.testing.assert_allclose(turned.sort_values(["target", "source"]).p_value, tests.p_value, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_duplicate_and_constant_columns(kind):
    rows = draw("chain", 5)
    tests = ct.edge_test(np.c_[rows, rows[:, 0], np.ones(300)], kind)
    assert tests.attrs["excluded"] == [6]
    assert tests.notna().all(axis=None)
    assert tests.query("source == 0 and target == 5").q_value.item() < 1e-10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "covariance"}, "kind must be"),
        ({"confounds": np.ones(9)}, "9 rows"),
        ({"confounds": np.full(20, np.nan)}, "missing in every row"),
        ({"confounds": np.full(20, np.inf)}, "infinite"),
        ({"confounds": ["age"]}, "does not have"),
        ({"groups": np.arange(20)}, "just one row"),
        ({"groups": np.arange(20) // 2, "confounds": np.vander(np.linspace(-1, 1, 20), 9)}, "at least 21 rows"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ct.edge_test(draw("chain", 3, 20), **arguments)


@given(st.lists(st.sampled_from([np.nan, 0.0, 0.01, 1.0]) | st.floats(0, 1), min_size=1, max_size=40))
def test_q_values_are_those_of_scipy(values):
    values, expected = np.array(values), np.full(len(values), np.nan)
    if (known := ~np.isnan(values)).any():
        expected[known] = stats.false_discovery_control(values[known])
    np.testing.assert_allclose(q_values(values), expected, atol=1e-300)


@pytest.mark.parametrize("p", [30, 150])
def test_blocks_of_pairs_change_nothing(p, monkeypatch):
    rows = draw("factor", p, 100, df=5)
    whole = ct.edge_test(rows)
    for module in ("sampling", "null"):
        monkeypatch.setattr(f"covtide.inference.{module}.BLOCK_CELLS", 100)
    monkeypatch.setattr("covtide.inference.sampling._FEWEST_BLOCK_ROWS", 7)
    pd.testing.assert_frame_equal(ct.edge_test(rows), whole, rtol=1e-9)
