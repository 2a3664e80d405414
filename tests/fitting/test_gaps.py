import numpy as np
import pytest
from scipy import sparse

import covtide as ct
from covtide.data.table import ingest
from covtide.fitting.gaps import DenseCompletion, RowCompletion
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import ConjugateGradients
from covtide.moments.filling import fill
from covtide.norms import stein_loss
from covtide.preprocess.preparation import prepare


def test_an_e_step_equals_conditioning_row_by_row(rng):
    sigma = ct.simulate.design("chain", 5) * np.outer(range(1, 6), range(1, 6))
    rows = ct.simulate.series(sigma, 40, random_state=rng)
    rows[rng.random(rows.shape) < 0.3] = np.nan
    expected = np.zeros((5, 5))
    for row in rows:
        seen = ~np.isnan(row)
        gain = sigma[:, seen] @ np.linalg.inv(sigma[np.ix_(seen, seen)])
        expected += (np.outer(gain @ row[seen], gain @ row[seen]) + sigma - gain @ sigma[seen]) / 40
    prepared = prepare(ingest(rows, assume_centered=True).series, False, False)
    completion = DenseCompletion(prepared, np.ones(40), prepared.series.moments())
    np.testing.assert_allclose(completion.moments(Explicit(sigma)).dense, expected, atol=1e-9)


@pytest.mark.parametrize("phi", [0, 0.8])
@pytest.mark.parametrize("pattern", ["random", "late"])
def test_gaps_cost_little(phi, pattern, rng):
    sigma = ct.simulate.design("spatial", 50)
    rows = ct.simulate.series(sigma, 400, phi, random_state=rng)
    missing = rng.random(rows.shape) < 0.2 if pattern == "random" else np.outer(np.arange(400) < 200, np.arange(50) % 2)
    whole, gappy = (ct.GraphicalLasso().fit(each) for each in (rows, np.where(missing, np.nan, rows)))
    assert gappy.settings_["gaps"] == "em"
    assert stein_loss(gappy.precision_, sigma) < 1.9 * stein_loss(whole.precision_, sigma)


@pytest.mark.parametrize("seed", [0, 3, 4, 8])
def test_em_does_not_feed_on_its_own_noise(seed):
    rng = np.random.default_rng(seed)
    sigma = ct.simulate.design("chain", 10, rng)
    rows = ct.simulate.series(sigma, 30, random_state=rng)
    rows[rng.random(rows.shape) < 0.4] = np.nan
    assert stein_loss(ct.GraphicalLasso().fit(rows).precision_, sigma) < 4


@pytest.mark.parametrize("seed", [0, 2])
def test_em_goes_on_until_totals_match_their_parts(seed):
    rng = np.random.default_rng(seed)
    sums = np.r_[np.eye(30), rng.random((15, 30)) < 0.12]
    sigma = sums @ sums.T + np.diag(np.repeat([0, 0.003], [30, 15]))
    rows = rng.standard_normal((250, 45)) @ np.linalg.cholesky(sigma).T
    tables = rows, np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    whole, gappy = (stein_loss(ct.ShrinkageCovariance().fit(each).precision_, sigma) for each in tables)
    assert gappy < 2.4 * whole


@pytest.mark.parametrize("pattern", ["random", "stretches"])
def test_completed_rows_keep_the_variances_and_the_neighbours(pattern, rng):
    sigma = 0.8 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    rows = ct.simulate.series(sigma, 200, random_state=rng)
    missing = (
        rng.random(rows.shape) < 0.3 if pattern == "random" else np.repeat(rng.random((200, 10)) < 0.3, 20, axis=1)
    )
    prepared = prepare(ingest(np.where(missing, np.nan, rows)).series, False, False)
    moments = RowCompletion(prepared, np.ones(200), prepared.moments).moments(Explicit(sigma))
    for lag in (0, 3):
        assert moments.dense.diagonal(lag).mean() == pytest.approx(np.cov(rows.T).diagonal(lag).mean(), abs=0.035)


def test_a_wide_sample_covariance_does_not_shrink(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", 0)
    rows = rng.standard_normal((40, 1)) + rng.standard_normal((40, 200))
    gappy = np.where(rng.random(rows.shape) < 0.3, np.nan, rows)
    covariance = ct.SampleCovariance().fit(gappy).covariance_
    assert covariance.mean() == pytest.approx(np.cov(rows.T, ddof=0).mean(), rel=0.1)
    np.testing.assert_allclose(covariance.diagonal(), np.nanvar(gappy, axis=0))


def test_empty_rows_are_not_data(rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 8), 150, 0.6, random_state=rng)
    rows[20, 3] = 80
    spaced = np.full((400, 8), np.nan)
    spaced[100::2] = rows
    plain, padded = (ct.GraphicalLasso().fit(each) for each in (rows, spaced))
    np.testing.assert_allclose(padded.covariance_, plain.covariance_, atol=1e-8)
    assert padded.effective_sample_size_ == pytest.approx(plain.effective_sample_size_)
    assert padded.outliers_["row"].tolist() == [140]


def strong_modes(rng, n, p, count, noise):
    loadings = rng.standard_normal((count, p)) * 0.7 ** np.arange(count)[:, None]
    rows = rng.standard_normal((n, count)) @ loadings + noise * rng.standard_normal((n, p))
    return rows, loadings.T @ loadings + noise**2 * np.eye(p)


def test_gaps_do_not_make_gaussian_rows_look_heavy_tailed(rng):
    rows, _ = strong_modes(rng, 150, 200, 4, 0.1)
    rows[rng.random(rows.shape) < 0.15] = np.nan
    assert "tail_freedom" not in ct.ShrinkageCovariance().fit(rows).settings_


@pytest.mark.parametrize("shape", [(80, 200), (200, 30)])
def test_outages_do_not_break_close_relations_in_held_out_rows(shape, rng):
    rows, _ = strong_modes(rng, *shape, 6, 0.003)
    gappy = rows.copy()
    for column in range(0, shape[1], 3):
        start = rng.integers(shape[0] - 20)
        gappy[start : start + 20, column] = np.nan
    whole, filled = (ct.FactorCovariance().fit(each).selection_["loss"].min() for each in (rows, gappy))
    assert filled < 0.8 * whole < 0


@pytest.mark.parametrize("shape", [(120, 100), (100, 130), (40, 900), (400, 40)])
def test_a_fill_without_a_model_knows_its_own_error(shape, rng):
    rows, _ = strong_modes(rng, *shape, 4, 1.0)
    truth = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    missing, weights = rng.random(shape) < 0.1, np.full(shape[0], 1 / shape[0])
    scores = np.where(missing, np.nan, truth)
    spread, between = fill(scores, weights, 1.0, True)
    np.testing.assert_allclose(scores[~missing], truth[~missing], atol=1e-12)
    assert spread.mean() == pytest.approx(np.square(scores - truth).mean(), rel=0.3)
    if between is not None:
        part, kept = np.where(missing, np.nan, truth)[10:], slice(10, None)
        spread, _ = fill(part, weights[kept] / weights[kept].sum(), 1.0, True, between.of_rows(kept))
        assert spread.mean() == pytest.approx(np.square(part - truth[kept]).mean(), rel=0.3)
        assert np.square(part - truth[kept]).mean() < 1.15 * np.square(scores - truth)[kept].mean()


@pytest.mark.parametrize("most_pairwise", [1000, 0])
def test_gaps_cost_a_very_smooth_field_little(most_pairwise, monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_PAIRWISE", most_pairwise)
    places = np.arange(150)
    sigma = np.exp(-np.square(np.subtract.outer(places, places) / 8)) + 1e-6 * np.eye(150)
    rows = rng.standard_normal((260, 150)) @ np.linalg.cholesky(sigma).T
    tables = rows[:60], np.where(rng.random((60, 150)) < 0.1, np.nan, rows[:60])
    whole, gappy = (ct.VecchiaPrecision().fit(each).score(rows[60:]) / 150 for each in tables)
    assert gappy > whole - 0.2


@pytest.mark.parametrize("design", ["chain", "factor", "spatial"])
@pytest.mark.parametrize("shape", [(40, 30), (100, 100)])
def test_many_gaps_do_not_collapse_a_square_table(design, shape, rng):
    sigma = ct.simulate.design(design, shape[1], rng)
    rows = ct.simulate.series(sigma, shape[0], 0.3, random_state=rng)
    tables = rows, np.where(rng.random(shape) < 0.3, np.nan, rows)
    whole, gappy = (stein_loss(ct.ShrinkageCovariance().fit(each).precision_, sigma) for each in tables)
    assert gappy < 2.5 * whole


def test_gaps_are_filled_under_a_matrix_too_large_to_factorise(monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_PAIRWISE", 0)
    rows = ct.simulate.series(ct.simulate.design("banded", 40), 100, random_state=rng) + rng.standard_normal((100, 1))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    model = ct.FactorCovariance(1, residual=ct.TaperedCovariance(4))
    factorised = model.fit(rows).covariance_
    monkeypatch.setattr(
        "covtide.matrices.explicit.factorize", lambda values: ConjugateGradients(sparse.csr_array(values))
    )
    np.testing.assert_allclose(model.fit(rows).covariance_, factorised, atol=0.2)
