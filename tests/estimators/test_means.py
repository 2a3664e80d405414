"""Groups have their own means, and confounds are regressed out, in everything that takes rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold

import covtide as ct
from covtide.data.table import ingest
from covtide.moments.columns import Derived, read

SAMPLE = ct.SampleCovariance()


def residuals(rows, groups, confounds=None, weights=None):
    """Weighted least squares on indicators and confounds, a column at a time."""
    design = np.c_[pd.get_dummies(groups).to_numpy(float), np.empty((len(rows), 0)) if confounds is None else confounds]
    roots, result = np.ones(len(rows)) if weights is None else np.sqrt(weights), rows.copy()
    for column in result.T:
        seen = ~np.isnan(column)
        column -= design @ np.linalg.lstsq((design * roots[:, None])[seen], (column * roots)[seen])[0]
    return result


@pytest.fixture
def study(rng):
    """Clean rows, the same with baselines and confounds added, the groups, and the confounds."""
    clean = ct.simulate.series(ct.simulate.design("chain", 6), 240, phi=0.3, random_state=rng)
    groups, confounds = np.arange(240) // 60, rng.standard_normal((240, 2)) + 3
    return (
        clean,
        clean + 5 * rng.standard_normal((4, 6))[groups] + confounds @ rng.normal(0, 2, (2, 6)),
        groups,
        confounds,
    )


@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_rows_are_the_weighted_residuals_about_the_overall_mean(seed, count, n_confounds, gappy):
    rng = np.random.default_rng(seed)
    rows, groups = rng.normal(7, 1, (80, 4)), rng.permutation(80) % count
    confounds, weights = rng.standard_normal((80, n_confounds)), rng.random(80) * (rng.random(80) > 0.1)
    rows[rng.random(rows.shape) < 0.15 * gappy] = np.nan
    table = ingest(rows, weights, groups, confounds)
    mean = np.nansum(weights[:, None] * rows, axis=0) / (weights @ ~np.isnan(rows))
    assert_allclose(read(table.series.values), (residuals(rows, groups, confounds, weights) + mean)[table.order])
    assert table.series.n_regressors == count - 1 + n_confounds


def test_the_sample_covariance_is_within_groups_or_pooled(study):
    _, rows, groups, confounds = study
    fitted = clone(SAMPLE).fit(rows, groups=groups)
    assert_allclose(fitted.covariance_, np.cov(residuals(rows, groups).T, ddof=0))
    assert_allclose(fitted.location_, rows.mean(axis=0))
    assert_allclose(fitted.group_means_, pd.DataFrame(rows).groupby(groups).mean().loc[fitted.group_labels_])
    assert_allclose(ct.SampleCovariance(group_means=False).fit(rows, groups=groups).covariance_, np.cov(rows.T, ddof=0))
    centred = ct.SampleCovariance(assume_centered=True)
    assert_allclose(centred.fit(rows, groups=groups).covariance_, rows.T @ rows / 240)
    slopes = np.linalg.lstsq(confounds, rows)[0]
    assert_allclose(centred.fit(rows, groups=groups, confounds=confounds).confound_coef_, slopes)
    assert clone(SAMPLE).fit(rows, groups=groups).fit(rows).group_means_ is None


def frame(result):
    return result.select_dtypes("number").to_numpy(float)


def tracked(**options):
    def run(X, **given):
        model = ct.TimeVarying(**options).fit(X, **given)
        return [each.covariance_ for each in model.path([30, 60, 61, 150, 239])] + [model.forecast().covariance_]

    return run


RESULTS = {
    "best": lambda X, **given: ct.BestCovariance().fit(X, **given).covariance_,
    "path": lambda X, **given: ct.GraphicalLasso().path(X, [0.3, 0.1], **given)[1].precision_,
    "neighborhood": lambda X, **given: frame(ct.NeighborhoodSelection().fit(X, **given).edges()),
    "pc": lambda X, **given: frame(ct.PCAlgorithm().fit(X, **given).edges()),
    "edges": lambda X, **given: frame(ct.edge_test(X, **given)),
    "change": lambda X, **given: ct.change_test(X, **given).statistic,
    "diagnose": lambda X, **given: ct.diagnose(X, **given).effective_sample_size,
    "stability": lambda X, **given: frame(ct.stability(ct.GraphicalLasso(0.2), X, n_resamples=4, **given)),
    "stable pc": lambda X, **given: frame(ct.stability(ct.PCAlgorithm(), X, n_resamples=4, **given)),
    "eof": lambda X, **given: ct.EOF(2, ct.ShrinkageCovariance()).fit(X, **given).components_,
    "fields": lambda X, **given: ct.EOF(2).fit_transform([X[:, :3], X[:, 3:]], **given),
    "tracked eof": lambda X, **given: ct.EOF(2, ct.TimeVarying(SAMPLE, bandwidth=30)).fit(X, **given).components_,
    "ica": lambda X, **given: np.linalg.svd(ct.ICA(2, tol=0.1).fit(X, **given).mixing_).S,
    "sparse pca": lambda X, **given: ct.SparsePCA().fit_transform(X, **given),
    "cca": lambda X, **given: ct.CCA(1).fit_transform(X[:, :3], X[:, 3:], **given),
    "supervised": lambda X, **given: ct.SupervisedPCA().fit(X[:, 1:], X[:, 0], **given).coef_,
    "tracked": tracked(estimator=ct.ShrinkageCovariance()),
    "causal": tracked(estimator=ct.ShrinkageCovariance(), causal=True),
    "windows": tracked(estimator=SAMPLE, bandwidth=20, causal=True),
}


@pytest.mark.parametrize("name", RESULTS)
def test_no_result_depends_on_baselines_or_confounds(name, study):
    clean, rows, groups, confounds = study
    result, options = RESULTS[name], {"rtol": 1e-4, "atol": 1e-5}
    assert_allclose(*(result(X, groups=groups, confounds=confounds) for X in (rows, clean)), **options)
    assert_allclose(*(result(X, groups=groups) for X in (clean + 9.0 * groups[:, None], clean)), **options)


def test_groups_are_pooled_if_the_outer_or_the_inner_estimator_says_so(study):
    _, rows, groups, _ = study
    pooled = ct.SampleCovariance(group_means=False)
    for model in (ct.EOF(1, group_means=False), ct.EOF(1, pooled)):
        assert_allclose(model.fit(rows, groups=groups).explained_variance_, np.linalg.eigvalsh(np.cov(rows.T))[-1])
    for model in (ct.TimeVarying(SAMPLE, group_means=False), ct.TimeVarying(pooled)):
        estimate = model.set_params(bandwidth=np.inf).fit(rows, groups=groups).at(5)
        assert_allclose(estimate.covariance_, np.cov(rows.T, ddof=0))
    tests = ct.edge_test(rows, "correlation", groups=groups, group_means=False, independent=True, robust=False)
    assert_allclose(tests.estimate, np.corrcoef(rows.T)[np.triu_indices(6, 1)])


def test_a_link_within_people_is_not_reversed_by_differences_between_them(rng):
    people = np.arange(2400) // 40
    rows = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 2400) + rng.normal(0, 3, (60, 1))[people] * [1, -1]
    assert ct.GraphicalLasso().fit(rows, groups=people).edges().weight[0] == pytest.approx(0.5, abs=0.04)
    assert ct.edge_test(rows, groups=people).estimate[0] == pytest.approx(0.5, abs=0.04)
    assert ct.GraphicalLasso(group_means=False).fit(rows, groups=people).edges().weight[0] < -0.5


def test_the_default_recovers_the_covariance_within_runs(rng):
    sigma, groups = ct.simulate.design("er", 20, random_state=rng), np.arange(600) // 150
    rows = ct.simulate.series(sigma, 600, phi=0.3, random_state=rng) + 3 * rng.standard_normal((4, 20))[groups]
    fitted = ct.BestCovariance().fit(rows, groups=groups)
    assert np.linalg.norm(fitted.covariance_ - sigma) < np.linalg.norm(np.cov(residuals(rows, groups).T) - sigma)
    assert fitted.effective_sample_size_ > 400


def test_a_row_that_is_left_out_starts_no_new_mean(study):
    _, rows, groups, confounds = study
    others = np.arange(240) != 20
    expected = np.cov(residuals(rows[others], groups[others], confounds[others]).T, ddof=0)
    empty, lacking = (np.where(others[:, None], table, np.nan) for table in (rows, confounds))
    alone = np.where(others, groups, 9)
    for X, weights, runs, given_ in [
        (rows, others, groups, confounds),
        (empty, None, groups, confounds),
        (rows, None, groups, lacking),
        (rows, None, alone, confounds),
    ]:
        assert_allclose(clone(SAMPLE).fit(X, None, weights, runs, given_).covariance_, expected)
    tests = ct.edge_test(rows, "correlation", groups=groups, confounds=lacking, independent=True, robust=False)
    assert tests.estimate[0] == pytest.approx(expected[0, 1] / np.sqrt(expected[0, 0] * expected[1, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_explained_is_excluded(study, dtype):
    _, rows, groups, confounds = study
    table = pd.DataFrame(rows).add_prefix("x").assign(age=20.1 + groups, echo=confounds @ [0.3, 2] + 100).astype(dtype)
    for model in (SAMPLE, ct.EOF(1), ct.TimeVarying(SAMPLE, bandwidth=30)):
        assert clone(model).fit(table, groups=groups, confounds=confounds).excluded_ == ["age", "echo"]
    assert_allclose(clone(SAMPLE).fit(table, groups=groups, confounds=confounds).location_, table.mean(), rtol=1e-5)


@pytest.mark.parametrize("model", [SAMPLE, ct.TimeVarying(SAMPLE, bandwidth=5), ct.EOF(1)])
def test_nothing_left_is_an_error(model, rng):
    rows = rng.standard_normal((30, 3))
    with pytest.raises(ValueError, match=r"just one row|varies within groups"):
        clone(model).fit(rows, groups=np.arange(30))
    with pytest.raises(ValueError, match="beyond the confounds"):
        clone(model).fit(rows, confounds=rows)


def test_a_large_table_is_adjusted_as_it_is_read(rng):
    rows, groups, confounds = rng.standard_normal((40, 60_000)), np.arange(40) // 20, rng.standard_normal((40, 1))
    rows[:, 5] = groups
    with ct.config(memory_limit="200MB"):
        values = ingest(rows, None, groups, confounds).series.values
    assert isinstance(values, Derived)
    last = rows[:, -3:]
    assert_allclose(read(values, slice(-3, None)), residuals(last, groups, confounds) + last.mean(axis=0))


def test_new_rows_are_treated_as_the_fitted_ones(study):
    _, rows, groups, confounds = study
    fitted, rest = clone(SAMPLE).fit(rows, groups=groups, confounds=confounds), residuals(rows, groups, confounds)
    distances = np.einsum("ij,jk,ik->i", rest, fitted.precision_, rest)
    assert_allclose(fitted.mahalanobis(rows[:3], groups[:3], confounds[:3]), distances[:3])
    assert_allclose(fitted.mahalanobis(rows + 50, groups + 4, confounds), distances)
    expected = stats.multivariate_normal(cov=fitted.covariance_).logpdf(rest)
    confounds[0, 0] = np.nan
    assert fitted.score(rows, groups=groups, confounds=confounds) == pytest.approx(expected[1:].mean())
    assert np.isnan(fitted.mahalanobis(rows[:3], [0, 0, 7], confounds[:3])[[0, 2]]).all()
    with pytest.raises(ValueError, match="had 2 confound"):
        fitted.score(rows, confounds=confounds[:, 0])


def test_confounds_that_were_columns_are_found_again(study):
    _, rows, _, confounds = study
    table = pd.DataFrame(np.c_[rows, confounds], columns=[*"abcdef", "pitch", "roll"])
    fitted = clone(SAMPLE).fit(table, confounds=["pitch", "roll"])
    assert fitted.to_frame().columns.tolist() == list("abcdef")
    assert fitted.mahalanobis(table).mean() == pytest.approx(6)
    assert fitted.score(table[list("abcdef")], confounds=table[["roll", "pitch"]][::-1]) == fitted.score(table)
    modes = ct.EOF(2).fit(table, confounds=["pitch", "roll"])
    assert_allclose(modes.transform(table), modes.scores_)


def test_transform_gives_the_fitted_scores(study):
    _, rows, groups, confounds = study
    rows[3, 2] = np.nan
    for model in (ct.EOF(2), ct.SparsePCA(), ct.SupervisedPCA(), ct.CCA(1)):
        model.fit(rows[:, 1:], rows[:, 0], groups, confounds)
        assert_allclose(model.transform(rows[:, 1:], groups=groups, confounds=confounds), model.scores_, atol=1e-9)


def test_groups_reach_the_score_under_metadata_routing(study):
    clean, _, groups, _ = study
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(ct.GraphicalLasso().set_fit_request(groups=True), {"alpha": [0.1]}, cv=GroupKFold(2))
        scores = [search.fit(X, groups=groups).best_score_ for X in (clean, clean + 9 * groups[:, None])]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("options", [{"estimator": ct.ShrinkageCovariance()}, {"estimator": SAMPLE, "bandwidth": 20}])
@pytest.mark.parametrize("regress", [False, True])
def test_a_causal_fit_does_not_look_ahead_through_means_or_confounds(study, options, regress):
    _, rows, groups, confounds = study
    rows[::7, 1] = np.nan

    def fitted(n):
        return ct.TimeVarying(causal=True, **options).fit(
            rows[:n], None, None, groups[:n], confounds[:n] if regress else None
        )

    whole = fitted(240)
    for t in (45, 60, 100):
        early, late = fitted(t + 1).at(t), whole.at(t)
        assert_allclose(early.covariance_, late.covariance_, rtol=1e-6)
        assert_allclose(early.location_, late.location_, rtol=1e-6)
    assert len(list(whole.path())) > 225


@pytest.mark.parametrize("causal", [False, True])
def test_a_moving_estimate_has_the_variance_and_level_of_its_run(study, causal):
    clean, rows, groups, confounds = study
    model = ct.TimeVarying(SAMPLE, bandwidth=np.inf, causal=causal).fit(rows, groups=groups, confounds=confounds)
    assert_allclose(model.at(239).covariance_.diagonal(), clean.var(axis=0), rtol=0.15)
    last = groups == 3
    assert model.forecast().mahalanobis(rows[last], confounds=confounds[last]).mean() == pytest.approx(6, rel=0.25)
    stream = clone(model).fit(rows[:200], groups=groups[:200], confounds=confounds[:200])
    stream.partial_fit(rows[200:], confounds=confounds[200:])
    assert_allclose(stream.forecast().covariance_, model.forecast().covariance_)


@pytest.mark.parametrize("model", [SAMPLE, ct.TimeVarying(SAMPLE, bandwidth=30, causal=True), ct.CCA(1)])
def test_a_saved_fit_treats_new_rows_alike(study, model, tmp_path):
    _, rows, groups, confounds = study
    X, y, given_ = rows[:, :4], rows[:, 4:], {"groups": groups.astype(str), "confounds": confounds}
    fitted = clone(model).fit(X, y, **given_)
    ct.save(fitted, tmp_path / "fit.covtide")
    assert ct.load(tmp_path / "fit.covtide").score(X, y, **given_) == pytest.approx(fitted.score(X, y, **given_))
