import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from scipy import linalg, signal

import covtide as ct
from covtide.data.table import ingest
from covtide.norms import stein_loss
from covtide.preprocess.preparation import prepare


def prepared(rows, **arguments):
    return prepare(ingest(rows, **arguments).series, False, False, reduce=True)


def cleared(rows, confounds):
    confounds = np.c_[np.ones(len(rows)), confounds]
    return rows - confounds @ np.linalg.lstsq(confounds, rows)[0]


def butterworth(rng, n=200, p=120, confounds=20):
    sigma = 0.3 + 0.7 * linalg.toeplitz(0.6 ** np.arange(p))
    rows = np.c_[ct.simulate.series(sigma, n + 200, 0.4, random_state=rng), rng.standard_normal((n + 200, confounds))]
    rows = signal.sosfiltfilt(signal.butter(5, [0.04, 0.35], "band", output="sos"), rows, axis=0)[100:-100]
    rows = cleared(rows[:, :p], rows[:, p:])
    return rows / rows.std(), sigma


def test_the_rows_that_remain_are_counted_and_have_the_same_covariance(rng):
    waves = np.cos(np.pi * np.outer(np.arange(150) + 0.5, np.arange(10, 70)) / 150)
    rows = cleared(waves @ rng.standard_normal((60, 100)), waves @ rng.standard_normal((60, 20)))
    found = prepared(rows + 5)
    assert found.settings["filtered_rows"] == 40
    np.testing.assert_allclose(found.moments.dense, np.cov(rows.T, bias=True), atol=1e-9)
    np.testing.assert_allclose(found.location, 5)


def test_gaps_in_filtered_rows_are_filled_from_their_span(rng):
    rows = ct.simulate.lifelike("filtered", rng).rows
    gappy = rows.copy()
    gappy[rng.integers(len(rows), size=20), rng.integers(rows.shape[1], size=20)] = np.nan
    np.testing.assert_allclose(prepared(gappy).moments.dense, np.cov(rows.T, bias=True), atol=0.08)
    assert not prepared(gappy).raw.gappy


@pytest.mark.parametrize("estimator", [ct.BestCovariance, ct.ShrinkageCovariance, ct.FactorCovariance])
@pytest.mark.parametrize("kind", ["ideal band", "butterworth", "confounds alone"])
def test_filtered_rows_give_a_well_conditioned_estimate(estimator, kind, rng):
    problem = ct.simulate.lifelike("filtered", rng)
    rows, sigma = butterworth(rng) if kind == "butterworth" else (problem.rows, problem.covariance)
    if kind == "confounds alone":
        rows = cleared(ct.simulate.series(sigma, 90, random_state=rng), rng.standard_normal((90, 30))) * 1.5**0.5
    fitted = estimator().fit(rows)
    assert "filtered_rows" in fitted.settings_ and np.linalg.cond(fitted.covariance_) < 2000
    assert stein_loss(fitted.precision_, sigma) < 0.6 * len(sigma)


@pytest.mark.parametrize("kind", ["persistent", "walk", "few factors", "copies", "smooth field", "monthly anomalies"])
def test_other_causes_of_a_steep_spectrum_leave_the_rows_alone(kind, rng):
    noise = rng.standard_normal((240, 300))
    rows = {
        "persistent": signal.lfilter([1], [1, -0.95], noise, axis=0),
        "walk": noise.cumsum(axis=0),
        "few factors": noise[:, :8] @ rng.standard_normal((8, 300)) + 0.01 * noise,
        "copies": np.tile(noise[:, :20], 3),
        "smooth field": noise @ np.exp(-np.square(np.subtract.outer(*[np.arange(300)] * 2) / 4)),
        "monthly anomalies": cleared(noise, np.tile(np.eye(12), (20, 1))),
    }[kind]
    assert "filtered_rows" not in prepared(rows).settings


@pytest.mark.parametrize("hidden", [4, 10, 20])
def test_patches_of_gaps_do_not_make_dependent_neighbours_look_filtered(hidden, rng):
    rows = np.repeat(rng.standard_normal((100, 120)), 2, axis=1) + 0.01 * rng.standard_normal((100, 240))
    for row in rows:
        row[(rng.integers(240) + np.arange(hidden)) % 240] = np.nan
    found = prepared(rows)
    assert "filtered_rows" not in found.settings and found.raw.shape == rows.shape


def test_the_rank_is_judged_on_every_complete_column(rng):
    rows = rng.standard_normal((40, 300))
    rows[:, :40] = np.tile(rows[:, :10], 4)
    rows[rng.integers(40, size=150), np.arange(150, 300)] = np.nan
    assert prepared(rows).rank == 300


def test_rank_counts_the_dimensions_that_the_variables_span(rng):
    rows = rng.standard_normal((2000, 30))
    mixed = (rows[:, :26] @ rng.standard_normal((26, 30))).astype(np.float32)
    gappy = np.where(rng.random(rows.shape) < 0.01, np.nan, mixed)
    tables = rows, rows - rows.mean(axis=1, keepdims=True), mixed, gappy, rows[:20], np.c_[rows, np.ones(2000)]
    assert [ct.ShrinkageCovariance().fit(table).rank_ for table in tables] == [30, 29, 26, 26, 30, 30]


@pytest.fixture
def scans(data):
    return [np.loadtxt(file, delimiter=",").T for file in sorted((data / "cni").glob("*.csv"))]


def test_every_real_scan_runs_through_the_tangent_space(scans):
    measure = ConnectivityMeasure(ct.ShrinkageCovariance(), kind="tangent", standardize="zscore_sample")
    assert np.isfinite(measure.fit_transform(scans)).all() and np.linalg.cond(measure.mean_) < 1e4
    assert all(20 <= ct.diagnose(scan).filtered_rows <= 51 for scan in scans)
    assert "were filtered" in ct.diagnose(scans[0]).gist


def test_a_little_noise_leaves_the_partial_correlations_of_a_scan(scans, rng):
    noisy = scans[3] + 0.001 * scans[3].std(axis=0) * rng.standard_normal(scans[3].shape)
    fits = [ct.BestCovariance().fit(rows) for rows in (scans[3], noisy)]
    first, second = (fit.to_frame("partial-correlation").to_numpy()[np.triu_indices(116, 1)] for fit in fits)
    assert np.corrcoef(first, second)[0, 1] > 0.95 and np.linalg.cond(fits[0].covariance_) < 1e5


def test_a_gap_in_most_columns_does_not_hide_a_filter(rng):
    rows = ct.simulate.lifelike("filtered", rng).rows
    fitted = ct.ShrinkageCovariance().fit(np.where(rng.random(rows.shape) < 0.01, np.nan, rows))
    assert "filtered_rows" in fitted.settings_ and np.linalg.cond(fitted.covariance_) < 2000


def with_gaps(rows, kind, rng):
    (n, p), times = rows.shape, np.arange(len(rows))[:, None]
    missing = {
        "scattered": rng.random((n, p)) < 0.2,
        "outages": (times - rng.integers(n, size=p)) % n < n // 5,
        "patches": (np.arange(p) - rng.integers(p, size=(n, 1))) % p < p // 4,
        "rows and cells": (rng.random((n, 1)) < 0.2) | (rng.random((n, p)) < 0.1),
    }[kind]
    return np.where(missing, np.nan, rows)


@pytest.mark.parametrize("gaps", ["scattered", "outages", "patches", "rows and cells"])
@pytest.mark.parametrize("kind", ["ideal band", "butterworth"])
def test_filtered_rows_with_gaps_everywhere_lose_little(kind, gaps, rng):
    problem = ct.simulate.lifelike("filtered", rng)
    rows, sigma = butterworth(rng) if kind == "butterworth" else (problem.rows, problem.covariance)
    complete, gappy = (ct.ShrinkageCovariance().fit(each) for each in (rows, with_gaps(rows, gaps, rng)))
    assert gappy.settings_["filtered_rows"] == pytest.approx(complete.settings_["filtered_rows"], rel=0.15)
    assert stein_loss(gappy.precision_, sigma) < 1.5 * stein_loss(complete.precision_, sigma)


def test_dropped_rows_do_not_hide_a_narrow_band(rng):
    rows = signal.sosfiltfilt(signal.butter(5, [0.015, 0.12], "band", output="sos"), rng.standard_normal((100, 700))).T
    rows = rows[200:-200]
    count = prepared(rows).settings["filtered_rows"]
    rows[rng.random(len(rows)) < 0.25] = np.nan
    assert ct.ShrinkageCovariance().fit(rows).settings_["filtered_rows"] == pytest.approx(count, rel=0.1)


@pytest.mark.parametrize("gaps", ["scattered", "outages", "rows and cells"])
@pytest.mark.parametrize("kind", ["persistent", "cycle", "few filtered factors"])
def test_filling_along_time_makes_no_other_rows_look_filtered(kind, gaps, rng):
    noise = rng.standard_normal((200, 120))
    rows = {
        "persistent": signal.lfilter([1], [1, -0.95], noise, axis=0),
        "cycle": np.sin(np.arange(200)[:, None] / 2 + rng.uniform(0, 6, 120)) + 0.1 * noise,
        "few filtered factors": butterworth(rng)[0][:, ::20] @ noise[:6],
    }[kind]
    assert ct.diagnose(with_gaps(rows, gaps, rng)).filtered_rows is None


@pytest.mark.parametrize("weighted", [False, True])
def test_uncorrelated_residuals_keep_the_covariance(weighted, rng):
    rows, weights = rng.standard_normal((60, 5)) + 3, rng.uniform(0.5, 1, 60) if weighted else None
    table = ingest(rows, weights, None, rng.standard_normal((60, 7)))
    found = prepare(table.series, False, False, reduce=True, confounds=table.design.basis())
    assert found.raw.shape == (53, 5)
    np.testing.assert_allclose(found.moments.dense, table.series.moments().dense, atol=1e-12)


@pytest.mark.parametrize(
    ("p", "confounds", "size"), [(94, 36, 150), (40, 60, 150), (40, 0, 2), (40, 0, 5), (40, 10, 3)]
)
def test_what_was_regressed_out_leaves_no_edges_in_noise(p, confounds, size, rng):
    design = {"confounds": rng.standard_normal((150, confounds)), "groups": np.arange(150) // size}
    fitted = ct.GraphicalLasso(independent=size < 150).fit(rng.standard_normal((150, p)), **design)
    assert len(fitted.edges()) <= 3 and np.median(fitted.covariance_.diagonal()) == pytest.approx(1, abs=0.1)
