import numpy as np
import pandas as pd
import pytest
from scipy import linalg, signal

import covtide as ct
from covtide.data.table import ingest
from covtide.norms import stein_loss
from covtide.preprocess.dependence import autocorrelation
from covtide.preprocess.preparation import prepare
from covtide.preprocess.whitening import Filter


def prepared(rows, **arguments):
    return prepare(ingest(rows, **arguments).series, "auto", "auto")


def test_autocorrelation_equals_a_plain_loop_within_runs_and_across_gaps(rng):
    scores, runs = rng.standard_normal((60, 3)), np.repeat([0, 1, 2], [10, 35, 15])
    scores[rng.random(scores.shape) < 0.1] = np.nan
    means = [np.nanmean((scores[k:] * scores[: 60 - k])[runs[k:] == runs[: 60 - k]]) for k in range(6)]
    np.testing.assert_allclose(autocorrelation(scores, runs).values[:6], np.divide(means, means[0]), atol=1e-10)


def test_the_filter_whitens_exactly_and_restarts_with_each_run():
    correlations = [1, 0.5, -0.1]
    first, second = linalg.solve_toeplitz(correlations[:2], correlations[1:])
    for _ in range(3):
        correlations.append(first * correlations[-1] + second * correlations[-2])
    matrix = Filter(np.array(correlations), np.array([1, 2])).matrix(np.r_[0:6, 0:4]).toarray()
    covariance = linalg.block_diag(linalg.toeplitz(correlations), linalg.toeplitz(correlations[:4]))
    np.testing.assert_allclose(matrix @ covariance @ matrix.T, np.eye(10), atol=1e-12)


@pytest.mark.parametrize("phi", [0, 0.5, 0.8])
def test_effective_sample_size_follows_bartlett(phi, rng):
    fitted = ct.SampleCovariance().fit(ct.simulate.series(np.eye(30), 2000, phi, random_state=rng))
    assert fitted.effective_sample_size_ == pytest.approx(2000 * (1 - phi**2) / (1 + phi**2), rel=0.1)


@pytest.mark.parametrize("coefficients", [[0.8], [-0.6], [1.2, -0.5]])
def test_shared_dynamics_are_removed_and_the_covariance_of_the_rows_is_kept(coefficients, rng):
    denominator = np.r_[1, -np.array(coefficients)]
    sigma = ct.simulate.design("er", 30, rng)
    rows = signal.lfilter([1], denominator, ct.simulate.series(sigma, 700, random_state=rng), axis=0)[100:]
    truth = sigma * np.square(signal.lfilter([1], denominator, np.eye(200)[0])).sum()
    result = prepared(rows)
    np.testing.assert_allclose(result.settings["autoregression"], coefficients, atol=0.04)
    raw, white = (stein_loss(np.linalg.inv(each.moments().dense), truth) for each in (result.raw, result.series))
    assert white < 0.6 * raw


def test_unequal_dynamics_are_left_alone(rng):
    sigma = ct.simulate.design("er", 40, rng)
    own = np.hstack([ct.simulate.series(np.eye(1), 400, phi, random_state=rng) for phi in np.linspace(0, 0.9, 20)])
    for rows in (ct.simulate.series(sigma, 400, "mixed", random_state=rng), own):
        assert prepared(rows).mixing is None


def test_clean_independent_rows_are_untouched(rng):
    rows = ct.simulate.series(ct.simulate.design("factor", 40, rng), 300, random_state=rng)
    np.testing.assert_array_equal(prepared(rows).series.values, rows)


def test_wild_cells_are_listed_and_do_no_harm(rng):
    sigma = ct.simulate.design("chain", 20)
    clean = pd.DataFrame(ct.simulate.series(sigma, 300, random_state=rng), pd.date_range("2020", periods=300))
    spoiled = clean.copy()
    spoiled.iloc[7, 3], spoiled.iloc[200, 11] = 50, -45
    fitted = ct.GraphicalLasso().fit(spoiled.iloc[::-1])
    assert fitted.outliers_.to_numpy().tolist() == [[292, clean.index[7], 3, 50], [99, clean.index[200], 11, -45]]
    assert stein_loss(fitted.precision_, sigma) < 1.1 * stein_loss(ct.GraphicalLasso().fit(clean).precision_, sigma)


def test_heavy_tails_give_the_covariance_and_not_a_scatter_matrix(rng):
    sigma = ct.simulate.design("chain", 30)
    rows = ct.simulate.series(sigma, 3000, df=5, random_state=rng)
    robust, plain = ct.SampleCovariance(robust=True).fit(rows), ct.SampleCovariance().fit(rows)
    assert robust.covariance_.diagonal().mean() == pytest.approx(1, abs=0.07)
    assert robust.settings_["tail_freedom"] == pytest.approx(5, abs=1)
    assert stein_loss(robust.precision_, sigma) < 0.7 * stein_loss(plain.precision_, sigma)


def test_skewed_and_mostly_zero_columns_keep_their_variance(rng):
    for rows in (
        np.exp(rng.standard_normal((500, 20))),
        rng.exponential(size=(500, 20)) * (rng.random((500, 20)) < 0.12),
    ):
        kept = prepared(rows).series.moments().variances / rows.var(axis=0)
        assert np.median(kept) == pytest.approx(1, abs=0.15)


def test_row_weights_do_not_inflate_persistent_components(rng):
    sigma = ct.simulate.design("chain", 40)
    rows = ct.simulate.series(sigma, 5000, "mixed", df=5, random_state=rng)
    slow = np.linalg.eigh(sigma)[1][:, -4:]
    robust, plain = (ct.SampleCovariance(robust=flag).fit(rows).covariance_ for flag in (True, False))
    assert np.trace(slow.T @ robust @ slow) == pytest.approx(np.trace(slow.T @ plain @ slow), rel=0.08)


def test_rare_events_keep_their_variance(rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 14), 300, random_state=rng) > 1.9
    np.testing.assert_allclose(ct.GraphicalLasso().fit(rows).covariance_.diagonal(), rows.var(axis=0), rtol=1e-3)


def test_a_long_storm_counts_in_full(rng):
    rows = rng.standard_normal((600, 14)) * np.repeat([1, 15], [540, 60])[:, None]
    assert prepared(rows).series.moments().variances.mean() == pytest.approx(rows.var(), rel=0.1)


@pytest.mark.parametrize("phi", [0, 0.7])
def test_a_row_of_missing_value_codes_is_wild(phi, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 14), 200, phi, random_state=rng)
    rows[77] = -9999
    fitted = ct.GraphicalLasso().fit(rows)
    assert fitted.outliers_["row"].tolist() == [77] * 14
    assert fitted.covariance_.diagonal().mean() == pytest.approx(1, abs=0.2)


def test_rows_of_little_weight_do_not_set_the_dependence_or_the_tails(rng):
    rows = rng.standard_normal((600, 14)) * np.repeat([0.1, 1], [500, 100])[:, None]
    fitted = ct.GraphicalLasso().fit(rows, sample_weight=0.93 ** np.arange(600)[::-1])
    assert fitted.settings_["fold_gap"] == 0 and not fitted.settings_["robust"]
    assert fitted.effective_sample_size_ == pytest.approx(1.93 / 0.07, rel=0.1)


def test_series_that_are_never_seen_in_neighbouring_rows_are_not_filtered(rng):
    rows = ct.simulate.series(np.eye(8), 300, 0.8, random_state=rng)
    rows[::2, :4] = np.nan
    assert prepared(rows).mixing is None


def test_a_very_long_record_is_measured_on_stretches(rng):
    rows = signal.lfilter([1], [1, -0.6], rng.standard_normal((200_000, 2)), axis=0)
    assert ct.SampleCovariance().fit(rows).effective_sample_size_ == pytest.approx(200_000 * 0.64 / 1.36, rel=0.03)


@pytest.mark.parametrize("denominator", [{12: -0.8}, {7: 0.6}, {1: -0.5, 24: -0.6, 25: 0.3}])
def test_dependence_is_measured_and_removed_at_any_lag(denominator, rng):
    taps = np.bincount([0, *denominator], [1, *denominator.values()])
    rows = signal.lfilter([1], taps, rng.standard_normal((1500, 30)), axis=0)[500:]
    response = signal.lfilter([1], taps, np.eye(1, 1000)[0])
    correlations = np.correlate(response, response, "full") / (response @ response)
    result = prepared(rows)
    assert result.raw.variance_inflation == pytest.approx(correlations @ correlations, rel=0.2)
    np.testing.assert_allclose(result.settings["autoregression"], -taps[1:], atol=0.05)
    assert result.series.variance_inflation < 1.05


@pytest.mark.parametrize(("n", "p", "size"), [(400, 10, 2), (600, 30, 3), (5000, 6, 1)])
@pytest.mark.parametrize("phi", [0, 0.5])
def test_a_step_in_the_mean_is_not_taken_for_shared_dynamics(n, p, size, phi, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", p), n, phi, random_state=rng)
    rows[n // 2 :] += size * rng.choice([-1, 1], p)
    fitted = ct.ShrinkageCovariance().fit(rows)
    assert not fitted.settings_["prewhiten"]
    np.testing.assert_allclose(fitted.to_frame("correlation"), np.corrcoef(rows.T), atol=0.06)


def test_the_effective_sample_size_counts_gaps(rng):
    rows = np.where(rng.random((1000, 20)) < 0.4, np.nan, rng.standard_normal((1000, 20)))
    assert ct.SampleCovariance().fit(rows).effective_sample_size_ == pytest.approx(360, rel=0.05)


def test_series_that_start_late_do_not_pass_for_heavy_tails(rng):
    rows = ct.simulate.series(ct.simulate.design("factor", 40, rng), 400, random_state=rng)
    rows[:-60, :30] = np.nan
    assert prepared(rows).tails is None
