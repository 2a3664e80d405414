import numpy as np
import pytest

import covtide as ct
from covtide.data.table import ingest
from covtide.norms import stein_loss
from covtide.time_varying.completion import completed


def flipping(rng, n=800, p=6):
    """Return rows whose neighbours correlate by 0.9 and then by -0.9, and the same with gaps."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    rows = np.concatenate([ct.simulate.series(rho**lags, n // 2, random_state=rng) for rho in (0.9, -0.9)])
    return rows, np.where(rng.random(rows.shape) < 0.2, np.nan, rows)


@pytest.mark.parametrize("causal", [False, True])
def test_draws_follow_the_local_covariance(causal, rng):
    rows, gappy = flipping(rng)
    filled = completed(ingest(gappy).series, causal)
    np.testing.assert_array_equal(filled[~np.isnan(gappy)], rows[~np.isnan(gappy)])
    for part in (slice(100, 330), slice(600, 800)):
        np.testing.assert_allclose(np.cov(filled[part].T), np.cov(rows[part].T), atol=0.12)


def test_causal_draws_ignore_later_rows(rng):
    gappy = flipping(rng)[1]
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
