import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct


def error(fitted, sigma):
    return np.square(fitted.covariance_ - sigma).sum()


def best_fixed(rows, sigma):
    sample = np.cov(rows.T, bias=True)
    return min(np.square(sample * (abs(sample) >= u) - sigma).sum() for u in np.linspace(0, 0.7, 71))


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_number_gives_the_textbook_estimate(diagonal, rng):
    rows = rng.standard_normal((30, 8)) * np.linspace(0.3, 2, 8)
    sample = np.cov(rows.T, bias=True)
    fitted = ct.ThresholdedCovariance(0.3, standardize=False, repair=None, threshold_diagonal=diagonal).fit(rows)
    expected = sample * ((abs(sample) >= 0.3) | (np.eye(8, dtype=bool) & (not diagonal)))
    assert (expected[0, 0] == 0) == diagonal
    np.testing.assert_allclose(fitted.covariance_, expected)
    assert fitted.sparse_covariance_.nnz == np.count_nonzero(expected)
    assert fitted.threshold_ == 0.3


def test_ties_are_kept():
    rows = [[1, 1], [-1, -1], [1, 0], [-1, 0]]
    assert ct.ThresholdedCovariance(0.5, standardize=False).fit(rows).covariance_[0, 1] == 0.5


@given(
    shape=st.tuples(st.integers(2, 40), st.integers(2, 15)),
    threshold=st.sampled_from(["auto", 0, 0.2, 0.6]),
    rule=st.sampled_from(["hard", "soft", "scad"]),
    adaptive=st.sampled_from(["auto", True]),
    seed=st.integers(0, 99),
)
def test_units_and_order_do_not_matter(shape, threshold, rule, adaptive, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal(shape).cumsum(axis=1)
    units, order = 10 ** rng.uniform(-6, 6, shape[1]), rng.permutation(shape[1])
    estimator = ct.ThresholdedCovariance(threshold, rule=rule, adaptive=adaptive)
    correlation = estimator.fit(rows).to_frame("correlation").to_numpy()
    moved = estimator.fit((rows * units)[:, order]).to_frame("correlation").to_numpy()
    np.testing.assert_allclose(moved, correlation[order][:, order], atol=1e-7)
    assert np.linalg.eigvalsh(correlation)[0] > 0


@pytest.mark.parametrize(("phi", "bound"), [(0, 1.15), (0.8, 0.5)])
def test_the_tuned_estimate_against_the_best_fixed_threshold(phi, bound):
    sigma = ct.simulate.design("banded", 100)
    rows = ct.simulate.series(sigma, 400, phi, random_state=3)
    fitted = ct.ThresholdedCovariance().fit(rows)
    assert error(fitted, sigma) < bound * best_fixed(rows, sigma)
    final = fitted.selection_.query("scored == 'after repair'")
    assert fitted.threshold_ == final.threshold[final.loss.idxmin()]


def test_independent_persistent_series_have_hardly_an_edge():
    rows = ct.simulate.series(np.eye(20), 200, 0.9, random_state=0)
    assert len(ct.ThresholdedCovariance().fit(rows).edges()) <= 2


def test_adaptive_thresholds_are_chosen_where_some_series_are_noisier():
    banded = ct.simulate.design("banded", 40)
    rows = np.c_[
        ct.simulate.series(banded, 600, random_state=0), ct.simulate.series(np.eye(40), 600, 0.9, random_state=1)
    ]
    sigma = np.eye(80)
    sigma[:40, :40] = banded
    fitted, plain = (ct.ThresholdedCovariance(adaptive=kind, prewhiten=False).fit(rows) for kind in ("auto", False))
    assert fitted.settings_["adaptive"]
    assert error(fitted, sigma) < 0.6 * error(plain, sigma)


def test_a_real_near_collinearity_is_not_repaired_away(rng):
    rows = np.repeat(rng.standard_normal((500, 2)), 2, axis=1) + 0.03 * rng.standard_normal((500, 4))
    fitted = ct.ThresholdedCovariance(0.3).fit(rows)
    assert fitted.edges().weight.tolist() == pytest.approx([0.999, 0.999], abs=5e-4)


def test_a_thresholded_variance_is_repaired_too(rng):
    rows = rng.standard_normal((50, 1)) + 0.1 * rng.standard_normal((50, 3))
    fitted = ct.ThresholdedCovariance(0.5, standardize=False, threshold_diagonal=True).fit(rows * [0.3, 3, 3])
    assert np.linalg.eigvalsh(fitted.covariance_)[0] > 0


@pytest.mark.parametrize("loss", ["frobenius", "likelihood"])
def test_the_inverse_beats_that_of_the_sample_covariance(loss):
    sigma = ct.simulate.design("banded", 40)
    rows = ct.simulate.series(sigma, 200, random_state=0)
    fitted, sample = ct.ThresholdedCovariance(loss=loss).fit(rows), ct.SampleCovariance().fit(rows)
    assert ct.norms.stein_loss(fitted.precision_, sigma) < ct.norms.stein_loss(sample.precision_, sigma)


@pytest.mark.parametrize("threshold", [0.3, "auto"])
def test_tiles_and_the_dense_path_agree(threshold, monkeypatch):
    rows = ct.simulate.wide_chain(600, 200, 30, random_state=0)
    dense = ct.ThresholdedCovariance(threshold).fit(rows)
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    tiled = ct.ThresholdedCovariance(threshold).fit(rows)
    assert dense.settings_["repaired"]
    assert tiled.threshold_ == pytest.approx(dense.threshold_, rel=0.1)
    if threshold != "auto":
        np.testing.assert_allclose(tiled.covariance_, dense.covariance_, rtol=1e-8)


def test_sea_temperatures_are_repaired_close_to_the_sample(data):
    field = ct.transform(ct.read(data / "HadISST_sst_5x5.nc"), "anomalies")
    plain, mended = (
        ct.ThresholdedCovariance(0.3, repair=how).fit(field).to_frame("correlation").to_numpy()
        for how in (None, "auto")
    )
    assert np.linalg.eigvalsh(plain)[0] < -8
    assert np.linalg.eigvalsh(mended)[0] > 0.02
    assert np.array_equal(mended != 0, plain != 0)
    shrunk_away = (plain - np.eye(len(plain))) * (1 - 1 / (1 - np.linalg.eigvalsh(plain)[0]))
    assert np.linalg.norm(mended - plain) < 0.6 * np.linalg.norm(shrunk_away)


@pytest.mark.parametrize(
    "bad", [{"threshold": -1}, {"rule": "firm"}, {"adaptive": "yes"}, {"repair": "none"}, {"threshold_diagonal": "x"}]
)
def test_bad_parameters_are_named(bad, rng):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ct.ThresholdedCovariance(**bad).fit(rng.standard_normal((20, 3)))
