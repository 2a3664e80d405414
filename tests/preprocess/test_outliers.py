import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.data.table import ingest
from covtide.preprocess.outliers import find_outliers
from covtide.preprocess.preparation import prepare


def cells(rows):
    found = find_outliers(ingest(rows).series)
    return set(zip(found.rows.tolist(), found.columns.tolist(), strict=True))


@given(n=st.integers(150, 3000), p=st.integers(1, 40), count=st.integers(1, 3), seed=st.integers(0, 99))
def test_lone_cells_of_fifty_deviations_are_found_in_any_units(n, p, count, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, p))
    spoiled = rng.choice(n, count, replace=False), rng.integers(p, size=count)
    rows[spoiled] = rng.choice([-50, 50], count)
    assert cells(rows * rng.lognormal(0, 5, p) + 100) == set(zip(*spoiled, strict=True))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: np.exp(rng.standard_normal(size)),
        lambda rng, size: np.exp(1.5 * rng.standard_normal((size[0], 1)) + 0.3 * rng.standard_normal(size)),
        lambda rng, size: rng.negative_binomial(0.3, 0.02, size),
        lambda rng, size: rng.gamma(0.5, size=size) * (rng.random(size) < 0.3),
        lambda rng, size: 1000 * (rng.random(size) < 0.002) + 0.0,
    ],
    ids=["log-normal", "shared log-normal", "counts", "rain", "rare events"],
)
def test_each_column_is_judged_by_its_own_tail(draw, rng):
    assert not cells(np.c_[draw(rng, (5000, 4)), rng.standard_normal((5000, 2))])


@pytest.mark.parametrize(("count", "columns"), [(1, [0, 5]), (10, [0, 5]), (1, slice(None)), (10, slice(None))])
def test_series_that_jump_together_are_an_event(count, columns, rng):
    rows = rng.standard_normal((3000, 10))
    rows[np.ix_(rng.choice(3000, count, replace=False), np.arange(10)[columns])] += 60
    assert not cells(rows)


def test_two_faults_in_one_row_by_chance_are_still_faults(rng):
    rows = rng.standard_normal((400, 100))
    spoiled = np.r_[7, 7, rng.choice(np.arange(8, 400), 38, replace=False)], np.arange(40)
    rows[spoiled] = 50 + rng.random(40)
    assert cells(rows) == set(zip(*spoiled, strict=True))


@pytest.mark.parametrize("estimator", [ct.BestCovariance, ct.GraphicalLasso, ct.ThresholdedCovariance])
@pytest.mark.parametrize("df", [None, 6])
def test_a_real_fall_stays_in_the_variance(estimator, df, rng):
    returns = 0.03 * ct.simulate.series(ct.simulate.design("factor", 20, rng), 500, df=df, random_state=rng)
    returns[100, 3] = -0.52
    with warnings.catch_warnings(action="error"):
        fitted = estimator().fit(returns)
    assert fitted.covariance_[3, 3] == pytest.approx(returns[:, 3].var(), rel=0.06)


@pytest.mark.parametrize("call", [ct.ShrinkageCovariance().fit, ct.PCAlgorithm().fit, ct.edge_test])
def test_setting_a_cell_aside_draws_a_warning_that_names_it(call, rng):
    rows = rng.standard_normal((300, 5))
    rows[10], rows[40, 2] = np.nan, 75
    with pytest.warns(ct.OutlierWarning, match="75 in variable 2 at 40"):
        call(rows)


@pytest.mark.parametrize(("size", "confounds"), [(100, 0), (10, 0), (600, 3), (50, 3)])
def test_an_outlier_is_kept_out_of_run_means_and_confounds(size, confounds, rng):
    groups = np.arange(600) // size
    rows = rng.standard_normal((600, 8)) + 100 * rng.standard_normal((600, 8))[groups]
    rows[17, 2], design = -9999, {"groups": groups, "confounds": rng.standard_normal((600, confounds))}
    with pytest.warns(ct.OutlierWarning):
        fitted = ct.ShrinkageCovariance().fit(rows, **design)
    assert fitted.outliers_.to_numpy().tolist() == [[17, 17, 2, -9999]]
    assert fitted.covariance_[2, 2] == pytest.approx(1, abs=0.2)
    assert ct.diagnose(rows, **design).wild_cells["value"].tolist() == [-9999]
    assert ct.SampleCovariance().fit(rows, **design).covariance_[2, 2] > 1e5


@pytest.mark.parametrize("by", ["groups", "confounds"])
def test_rare_events_keep_their_variance_after_a_regression(by):
    rng = np.random.default_rng(0)
    rows = np.zeros((1200, 8))
    for column in rows.T:
        column[rng.choice(1200, 3, replace=False)] = 1
    given = {"groups": np.arange(1200) // 300, "confounds": rng.standard_normal((1200, 2))}[by]
    fit = ct.BestCovariance().fit(rows, **{by: given})
    assert fit.outliers_.empty
    np.testing.assert_allclose(np.diag(fit.covariance_), rows.var(axis=0), rtol=0.05)
    assert not len(ct.diagnose(rows, **{by: given}).wild_cells)

    beside = np.c_[rng.standard_normal(1200), rows]
    beside[500, 0] = 80
    for bandwidth in ("auto", 400):
        found = ct.TimeVarying(bandwidth=bandwidth).fit(beside, **{by: given}).at(500).outliers_
        assert found["variable"].tolist() == [0]


def test_outliers_are_still_sought_in_the_residuals_of_continuous_columns():
    rng = np.random.default_rng(0)
    rows, confound = rng.standard_normal((600, 8)), rng.standard_normal(600)
    rows[100, 2] = 90
    modes = ct.EOF(2, covariance=ct.ShrinkageCovariance()).fit(rows, groups=np.arange(600) // 150)
    assert modes.estimator_.outliers_["row"].tolist() == [100]
    masked = ct.ShrinkageCovariance().fit(rows + 20 * confound[:, None], confounds=confound)
    assert masked.outliers_["row"].tolist() == [100]


@pytest.mark.parametrize("by", ["groups", "confounds"])
def test_an_inner_estimator_sets_outliers_aside_beside_a_column_of_events(by):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((600, 8))
    rows[:, 0], rows[:, 1], rows[100, 4] = 1, np.arange(600) % 200 == 7, 90
    given = {by: {"groups": np.arange(600) // 150, "confounds": rng.standard_normal(600)}[by]}
    series = ingest(rows, **given).series
    assert series.event_columns == (0,)  # the constant column is not counted
    assert series.of_columns(np.array([3, 0])).event_columns == (1,)
    found = prepare(series, False, "auto").outliers
    assert (found.rows.tolist(), found.columns.tolist()) == ([100], [3])
    modes = ct.EOF(2, covariance=ct.ShrinkageCovariance()).fit(rows, **given)
    assert modes.estimator_.outliers_["variable"].tolist() == [4]
