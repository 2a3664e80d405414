import numpy as np
import pytest

import covtide as ct
from covtide.data.table import ingest
from covtide.norms import stein_loss
from covtide.time_varying.completion import completed


def flipping(rng, n=800, p=6, missing=0.2):
    """Return rows whose neighbours correlate by 0.9 and then by -0.9, and the same with gaps."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    rows = np.concatenate([ct.simulate.series(rho**lags, n // 2, random_state=rng) for rho in (0.9, -0.9)])
    return rows, np.where(rng.random(rows.shape) < missing, np.nan, rows)


@pytest.mark.parametrize("causal", [False, True])
def test_draws_follow_the_local_covariance(causal, rng):
    rows, gappy = flipping(rng)
    filled = completed(ingest(gappy).series, causal)
    np.testing.assert_array_equal(filled[~np.isnan(gappy)], rows[~np.isnan(gappy)])
    for part in (slice(100, 330), slice(600, 800)):
        np.testing.assert_allclose(np.cov(filled[part].T), np.cov(rows[part].T), atol=0.12)


@pytest.mark.parametrize("missing", [0.2, 0.6])
def test_causal_draws_ignore_later_rows(missing, rng):
    gappy = flipping(rng, missing=missing)[1]
    early, later = (completed(ingest(gappy[:count]).series, True) for count in (215, 800))
    np.testing.assert_allclose(early, later[:215], atol=1e-10)


@pytest.mark.parametrize("causal", [False, True])
def test_long_absences_stay_missing(causal, rng):
    gappy = flipping(rng)[1]
    gappy[:300, 0] = np.nan
    assert np.isnan(completed(ingest(gappy).series, causal)[:200, 0]).all()


def test_gaps_do_not_call_for_a_window_on_stationary_rows(rng):
    sigma = ct.simulate.design("spatial", 60, rng)
    rows = ct.simulate.series(sigma, 150, 0.3, random_state=rng)
    tables = rows, np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    whole, gappy = (ct.TimeVarying(ct.ShrinkageCovariance()).fit(each).at(75) for each in tables)
    assert gappy.settings_["bandwidth"] == np.inf
    assert stein_loss(gappy.precision_, sigma) < 1.5 * stein_loss(whole.precision_, sigma)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("phi", "missing"), [(0.6, 0.4), (0.0, 0.6)])
def test_many_gaps_do_not_shrink_the_correlations(causal, phi, missing, rng):
    rows = ct.simulate.series(0.8 + 0.2 * np.eye(10), 1200, phi, random_state=rng)
    rows[rng.random(rows.shape) < missing] = np.nan
    inner = ct.ShrinkageCovariance(prewhiten=bool(phi))
    covariance = ct.TimeVarying(inner, bandwidth=500, causal=causal).fit(rows).at(900).covariance_
    scale = np.sqrt(covariance.diagonal())
    assert (covariance / np.outer(scale, scale))[np.triu_indices(10, 1)].mean() == pytest.approx(0.8, abs=0.07)


def test_blocks_grow_only_where_the_gaps_are(rng):
    gappy = flipping(rng, 2400)[1]
    gappy[:900][rng.random((900, 6)) < 0.5] = np.nan
    filled = completed(ingest(gappy).series, False)
    for part, rho in ((slice(800), 0.9), (slice(1320, 1500), -0.9)):
        correlations = np.corrcoef(filled[part][~np.isnan(filled[part]).any(axis=1)].T)
        assert correlations.diagonal(1).mean() == pytest.approx(rho, abs=0.06)


def test_runs_too_short_for_their_gaps_keep_most(rng):
    gappy = flipping(rng, missing=0.7)[1]
    series = ingest(gappy, None, np.arange(800) // 40).series
    assert np.isnan(completed(series, False)).mean() > 0.65
