"""A tuned threshold keeps what is certain: near copies, strong modes, and everything once rows are plenty."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, sparse

import covtide as ct
from covtide.matrices.repair import model_near_copies, repaired


def correlation(fitted, i, j):
    variances = fitted.matrix_.diagonal()
    return fitted.matrix_.dot(np.eye(1, len(variances), i)[0])[j] / np.sqrt(variances[i] * variances[j])


def kept_shares(fitted, rows):
    """Return the variances of the leading mode and of the mean of standardised series, over the sample's."""
    scale = rows.std(axis=0)
    scores = (rows - rows.mean(axis=0)) / scale
    directions = np.linalg.svd(scores, False)[2][0], np.ones(len(scale))
    return [(each / scale) @ fitted.matrix_.dot(each / scale) / (scores @ each).var() for each in directions]


def smooth_field(rng, n, side):
    cells = ndimage.gaussian_filter(rng.standard_normal((n, side, side)), (1, 5, 5), mode="wrap")
    return cells.reshape(n, -1) * rng.uniform(0.5, 2, side**2)


@pytest.mark.parametrize(("side", "options"), [(14, {}), (14, {"standardize": False}), (34, {}), (60, {})])
def test_neighbours_in_a_smooth_field_stay_near_copies(side, options, rng):
    rows = smooth_field(rng, 80, side)
    fitted = ct.ThresholdedCovariance(prewhiten=False, robust=False, **options).fit(rows)
    np.testing.assert_allclose(fitted.matrix_.diagonal(), rows.var(axis=0))
    for i in (0, side + 5, side**2 - 2):
        assert correlation(fitted, i, i + 1) == pytest.approx(np.corrcoef(rows[:, i : i + 2].T)[0, 1], abs=0.025)
    assert kept_shares(fitted, rows) == pytest.approx([1, 1], abs=0.2)
    assert np.isfinite(fitted.score(rows))


@pytest.mark.parametrize("side", [40, 60])
def test_scattered_gaps_do_not_part_neighbours(side, rng):
    rows = smooth_field(rng, 80, side)
    fitted = ct.ThresholdedCovariance().fit(np.where(rng.random(rows.shape) < 0.05, np.nan, rows))
    errors = [correlation(fitted, i, i + 1) - np.corrcoef(rows[:, i : i + 2].T)[0, 1] for i in range(20)]
    assert np.abs(errors).mean() < 0.025


def test_a_column_that_a_fold_never_sees_is_no_obstacle(rng):
    rows = smooth_field(rng, 40, 12)
    rows[3:, 0] = np.nan
    assert np.isfinite(ct.ThresholdedCovariance().fit(rows).score(rows))


def test_a_wide_estimate_with_no_threshold_still_lists_its_entries(rng, monkeypatch):
    rows = smooth_field(rng, 40, 30)
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    fitted = ct.ThresholdedCovariance().fit(rows)
    assert fitted.threshold_ == 0 and fitted.matrix_.held_sparse("covariance") is None
    np.testing.assert_array_equal(fitted.sparse_covariance_.toarray(), fitted.covariance_)
    source, target, weight = fitted.edges().iloc[0]
    assert weight == pytest.approx(correlation(fitted, int(source), int(target)))


@pytest.mark.parametrize("p", [150, 600, 3500])
def test_near_copies_in_a_sparse_matrix_survive_its_repair(p, rng):
    rows = signal.lfilter([0.8], [1, -0.6], rng.standard_normal((100, p)), axis=1)
    rows[:, [-1, 70]] = rows[:, [9]] * [-3, 1] + 0.03 * rng.standard_normal((100, 2))
    fitted = ct.ThresholdedCovariance().fit(rows)
    assert fitted.settings_["repaired"] and fitted.sparse_covariance_.nnz < 10 * p
    assert [correlation(fitted, 9, p - 1), correlation(fitted, 9, 70)] == pytest.approx([-1, 1], abs=0.005)
    assert np.isfinite(fitted.score(rows))


def test_an_adaptive_threshold_keeps_persistent_near_copies(rng):
    rows = ct.simulate.series(np.eye(3), 300, 0.95, random_state=rng)
    rows[:, 1] = rows[:, 0] + 0.03 * rows[:, 1]
    assert ct.ThresholdedCovariance(0.4, adaptive=True, prewhiten=False).fit(rows).edges().weight[0] > 0.9


@given(p=st.integers(4, 14), seed=st.integers(0, 999))
def test_rejoined_correlations_are_definite_and_leave_the_rest_alone(p, seed):
    rng = np.random.default_rng(seed)
    values = np.corrcoef(rng.standard_normal((p, 2 * p)))
    links = np.triu(rng.uniform(0.9, 1.05, (p, p)) * rng.choice([-1, 0, 1], (p, p), p=[0.07, 0.86, 0.07]), 1)
    links[:2], links[:, :2] = 0, 0
    links[0, 1] = -0.99
    result = model_near_copies(sparse.csr_array(values), sparse.csr_array(links + links.T)).toarray()
    alone = np.ix_(*[~(links + links.T).any(axis=0)] * 2)
    assert np.array_equal(result, result.T) and (result.diagonal() == 1).all() and np.linalg.eigvalsh(result)[0] > 0
    assert result[0, 1] == pytest.approx(-0.99)
    np.testing.assert_allclose(result[alone], values[alone])


def test_a_floor_gives_way_only_where_correlations_are_strong():
    values = sparse.block_diag([[[1, 0.999], [0.999, 1]], 1.4 * np.eye(4) - 0.4]).toarray()
    result = repaired(values, "auto", 0.2, n_rows=100)
    assert result[0, 1] > 0.99 and np.linalg.eigvalsh(result[2:, 2:])[0] > 0.09


@pytest.mark.parametrize("step", [1, 3])
def test_sea_temperatures_keep_their_neighbours_and_modes(step, data):
    field = ct.transform(ct.read(data / "ERSST_v5_sst.mnmean.nc"), "anomalies").sel(lat=slice(60, -60))[
        :, ::step, ::step
    ]
    cells = field.stack(cell=("lat", "lon")).dropna("cell")
    i = cells.indexes["cell"].get_loc((0, 240))
    rows = cells.to_numpy().astype(float)
    fitted, expected = ct.ThresholdedCovariance().fit(field), np.corrcoef(rows[:, i : i + 2].T)[0, 1]
    assert correlation(fitted, i, i + 1) == pytest.approx(expected, abs=0.005)
    assert kept_shares(fitted, rows) == pytest.approx([1, 1], abs=0.2)
    assert correlation(ct.TaperedCovariance().fit(field), i, i + 1) == pytest.approx(expected, abs=0.02)


def test_a_regime_in_one_fold_does_not_remove_what_many_rows_measure(rng):
    rows = ct.simulate.series(0.1 + 0.9 * np.eye(6), 40_000, random_state=rng)
    rows[20_000:24_000] = ct.simulate.series(9 * (0.6 + 0.4 * np.eye(6)), 4000, random_state=rng)
    fitted = ct.ThresholdedCovariance(robust=False, prewhiten=False).fit(rows)
    np.testing.assert_allclose(fitted.covariance_, np.cov(rows.T), rtol=0.01)
