"""`edge_test` on skewed, rare, filtered, collinear and factor-driven columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import covtide as ct
from covtide.simulate import DYNAMICS, MARGINS, cell

KINDS = ["partial-correlation", "correlation"]
pytestmark = pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning", "ignore::covtide.OutlierWarning")


def rejected(tables, at=0.05):
    return (pd.concat(tables).p_value < at).mean()


@pytest.mark.parametrize("dynamics", DYNAMICS)
@pytest.mark.parametrize("margin", MARGINS)
def test_level_and_far_tail_in_every_cell(margin, dynamics):
    drawn = cell(margin, dynamics, 200, 210, 0)
    for kind in KINDS:
        tests = [ct.edge_test(drawn.rows, kind, groups=drawn.groups)]
        assert 0.03 < rejected(tests) < 0.07
        assert rejected(tests, 1e-3) < 0.002
        assert rejected(tests, 1e-7) == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("margin", ["lognormal", "rain", "counts", "rare"])
def test_many_rows_do_not_make_skewed_columns_correlate(margin, kind):
    tables = [ct.edge_test(cell(margin, "white", 5000, 25, seed).rows, kind) for seed in range(4)]
    assert 0.03 < rejected(tables) < 0.07
    assert not any("tail_weighting" in tests.attrs for tests in tables)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "share"), [(500, 0.05), (1000, 0.01)])
def test_rare_events(kind, n, share, rng):
    assert rejected([ct.edge_test(1.0 * (rng.random((n, 10)) < share), kind) for _ in range(50)]) < 0.065


@pytest.mark.parametrize("events", [1, 2, 5])
def test_one_coincidence_is_no_more_significant_than_by_fishers_test(events):
    rows = np.zeros((300, 2))
    rows[20 * np.arange(1, events + 1), 0] = rows[20 + 33 * np.arange(events), 1] = 1
    exact = stats.hypergeom.sf(0, 300, events, events)
    assert ct.edge_test(rows, independent=True).p_value.item() > exact / 2


def test_many_coincidences_are_found(rng):
    rows = (rng.random((2000, 6)) < 0.02) | np.outer(rng.random(2000) < 0.01, np.arange(6) < 2)
    assert ct.edge_test(1.0 * rows).query("q_value < 0.01")[["source", "target"]].to_numpy().tolist() == [[0, 1]]


def test_rare_events_within_runs_are_not_outliers():
    drawn = cell("rare", "runs", 200, 30, 1)
    within = pd.DataFrame(drawn.rows).groupby(drawn.groups).transform(lambda run: run - run.mean())
    tests = ct.edge_test(drawn.rows, "correlation", groups=drawn.groups)
    np.testing.assert_allclose(tests.estimate, within.corr().to_numpy()[tests.source, tests.target], atol=1e-9)


def test_volatility_that_only_some_pairs_share(rng):
    volatility = np.exp(signal.lfilter([0.15], [1, -0.95], rng.standard_normal((3000, 8)), axis=0))
    tables = [ct.edge_test(np.repeat(volatility, 5, axis=1) * rng.standard_normal((3000, 40))) for _ in range(12)]
    assert rejected([tests[tests.source // 5 == tests.target // 5] for tests in tables]) < 0.08


def test_rows_of_one_scale_are_still_weighted():
    assert "tail_weighting" in ct.edge_test(ct.simulate.series(np.eye(30), 400, df=4, random_state=0)).attrs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("told", [False, True])
def test_few_filtered_columns(kind, told):
    cells = [cell("gaussian", "filtered", 200, 15, seed) for seed in range(30)]
    tables = [ct.edge_test(drawn.rows, kind, confounds=drawn.confounds if told else None) for drawn in cells]
    assert 0.03 < rejected(tables) < 0.07
    assert ("variance_inflation" in tables[0].attrs) != told


@pytest.mark.parametrize("factors", [0, 1, 4])
def test_common_factors_are_found_when_variables_outnumber_rows(factors, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 250), 150, 0.3, random_state=rng)
    tests = ct.edge_test(rows + rng.standard_normal((150, factors)) @ rng.standard_normal((factors, 250)))
    real = tests.target - tests.source == 1
    assert tests.attrs.get("n_factors", 0) == factors
    assert 0.035 < rejected([tests[~real]]) < 0.065
    assert (tests.q_value[real] <= 0.1).mean() > 0.8


@pytest.mark.parametrize("shape", [(5000, 30), (50, 80)])
def test_an_average_reference_is_refused(shape, rng):
    rows = rng.standard_normal(shape)
    rows = (rows - rows.mean(axis=1, keepdims=True)).astype(np.float32)
    with pytest.raises(ValueError, match="sum to zero"):
        ct.edge_test(rows)
    assert ct.edge_test(rows, "correlation").estimate.mean() == pytest.approx(-1 / (shape[1] - 1), abs=0.002)
    if len(rows) > 100:  # the advice can be followed
        assert ct.edge_test(rows[:, 1:] - rows[:, :1]).estimate.abs().max() < 0.2


def test_a_total_beside_its_parts_is_named(rng):
    frame = pd.DataFrame(rng.standard_normal((300, 5)), columns=list("abcde")).eval("total = a + 2 * c")
    frame.iloc[:5, 1] = np.nan
    with pytest.raises(ValueError, match=r"Columns a, c, total are linearly dependent.*Drop 1 of them"):
        ct.edge_test(frame)


@pytest.mark.parametrize("kind", KINDS)
def test_seasons_that_no_filter_removes(kind):
    assert (
        0.035 < rejected([ct.edge_test(cell("gaussian", "seasonal", 200, 100, 0).rows, kind, prewhiten=False)]) < 0.07
    )


def band_passed(n, p, confounds, rng):
    sections = signal.butter(2, [0.02, 0.16], "bandpass", fs=1, output="sos")
    rows, removed = np.split(signal.sosfiltfilt(sections, rng.standard_normal((n, p + confounds)), axis=0), [p], axis=1)
    removed = np.c_[np.ones(n), removed]
    return rows - removed @ np.linalg.lstsq(removed, rows, rcond=None)[0]


def test_a_few_pairs_do_not_make_one_of_them_a_discovery(rng):
    tables = [ct.edge_test(band_passed(200, 5, 20, rng), "correlation") for _ in range(150)]
    assert np.mean([tests.q_value.min() <= 0.1 for tests in tables]) < 0.12


def test_the_ends_of_a_filter_are_allowed_for_once(rng):
    assert 0.037 < rejected([ct.edge_test(band_passed(200, 30, 0, rng), "correlation") for _ in range(20)]) < 0.06


def test_hidden_confounds_and_variables_that_take_most_of_the_rows(rng):
    passed = np.fft.irfft(
        np.fft.rfft(rng.standard_normal((30, 150, 36)), axis=1) * (abs(np.arange(76) - 14) < 11)[:, None], axis=1
    )
    residuals = [
        rows[:, :14] - rows[:, 14:] @ np.linalg.lstsq(rows[:, 14:], rows[:, :14], rcond=None)[0] for rows in passed
    ]
    assert 0.025 < rejected([ct.edge_test(rows) for rows in residuals]) < 0.065


def test_rounding_does_not_hide_a_constant_sum(rng):
    rows = rng.standard_normal((1000, 12))
    shares = 100 * rng.dirichlet(np.full(8, 3), 300)
    for table in ((rows - rows.mean(axis=1, keepdims=True)).round(2), shares.round(1), shares.round()):
        with pytest.raises(ValueError, match="sum to zero"):
            ct.edge_test(table)
    opposed = np.c_[rows[:, 0], 0.03 * rows[:, 1] - rows[:, 0], 0.01 * rows[:, 2]].round(3)
    assert ct.edge_test(opposed).query("q_value < 0.01")[["source", "target"]].to_numpy().tolist() == [[0, 1]]


@pytest.mark.parametrize(("factors", "decay"), [(25, 0), (30, 0.5)])
def test_factors_that_are_many_or_fade_without_a_gap(factors, decay, rng):
    common = 2 * rng.standard_normal((150, factors)) / np.arange(1, factors + 1) ** decay
    tests = ct.edge_test(rng.standard_normal((150, 220)) + common @ rng.standard_normal((factors, 220)))
    assert tests.attrs["n_factors"] > factors / 2
    assert rejected([tests]) < 0.07
    assert rejected([tests], 1e-3) < 0.003


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_gaps_do_not_inflate_what_factors_leave(share, rng):
    common = 2 * rng.standard_normal((150, 30)) / np.sqrt(np.arange(1, 31))
    rows = rng.standard_normal((150, 220)) + common @ rng.standard_normal((30, 220))
    tests = ct.edge_test(np.where(rng.random(rows.shape) < share, np.nan, rows))
    assert 0.025 < rejected([tests]) < 0.06
    assert rejected([tests], 1e-3) < 0.002


def test_gaps_do_not_inflate_the_estimates_within_a_factor(rng):
    rows = 2 * rng.standard_normal((150, 12)).repeat(10, axis=1) + rng.standard_normal((150, 120))
    tables = ct.edge_test(rows), ct.edge_test(np.where(rng.random(rows.shape) < 0.3, np.nan, rows))
    complete, gappy = (tests.query("source // 10 == target // 10").estimate.mean() for tests in tables)
    assert gappy == pytest.approx(complete, abs=0.05)


@pytest.mark.parametrize("column", [0, 4])
def test_a_copy_beside_a_gap(column):
    rows = np.random.default_rng(3).standard_normal((100, 30))
    rows[:, 1:] += 0.7 * rows[:, :-1]
    rows[:, -1], rows[3, column] = rows[:, 0], np.nan
    tests = ct.edge_test(rows).set_index(["source", "target"])
    assert tests.q_value[0, 29] < 1e-6
    assert (tests.query("target - source == 1").q_value < 0.05).mean() > 0.8
    assert rejected([tests.query("6 < target - source < 29")]) < 0.09


def test_many_gaps_in_few_rows_give_no_certain_edge(rng):
    tables = []
    for _ in range(4):
        rows = rng.standard_normal((50, 40)) + rng.standard_normal((50, 10)) @ rng.standard_normal((10, 40))
        tables.append(ct.edge_test(np.where(rng.random(rows.shape) < 0.4, np.nan, rows)))
    assert rejected(tables) < 0.06
    assert rejected(tables, 1e-6) == 0
