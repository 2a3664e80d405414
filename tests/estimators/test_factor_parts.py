"""Observed factors, and the parts of a factor model."""

import numpy as np
import pandas as pd
import pytest

import covtide as ct


def market(rng, n=600, p=30):
    """Return returns whose residuals form a chain, and their two factors."""
    days = pd.bdate_range("2020", periods=n)
    factors = pd.DataFrame(rng.standard_normal((n, 2)) @ [[1, 0.5], [0, 2]] + 0.1, days, ["market", "size"])
    rest = ct.simulate.series(ct.simulate.design("chain", p), n, phi=0.0, random_state=0)
    return pd.DataFrame(factors.to_numpy() @ rng.normal(1, 1, (2, p)) + rest, days).add_prefix("s"), factors


def rebuilt(fitted):
    loadings = np.asarray(fitted.loadings_)
    return loadings @ np.asarray(fitted.factor_covariance_) @ loadings.T + fitted.residual_.covariance_


def test_observed_factors_equal_least_squares(rng, tmp_path):
    X, factors = market(rng)
    fitted = ct.FactorCovariance().fit(X, factors=factors[::-1])
    design = np.c_[factors, np.ones(len(X))]
    slopes = np.linalg.lstsq(design, X)[0]
    expected = slopes[:2].T @ factors.cov(ddof=0).to_numpy() @ slopes[:2] + np.diag((X - design @ slopes).var(ddof=0))
    np.testing.assert_allclose(fitted.covariance_, expected)
    np.testing.assert_allclose(rebuilt(fitted), expected)
    np.testing.assert_allclose(fitted.location_, X.mean())
    pd.testing.assert_frame_equal(fitted.loadings_, pd.DataFrame(slopes[:2].T, X.columns, factors.columns))
    pd.testing.assert_frame_equal(fitted.factors_, factors)
    assert fitted.confound_coef_ is None and fitted.residual_.edges().empty
    ct.save(fitted, tmp_path / "fit")
    np.testing.assert_allclose(rebuilt(ct.load(tmp_path / "fit")), expected)
    by_name = ct.FactorCovariance().fit(X.join(factors), factors=["market", "size"])
    np.testing.assert_allclose(by_name.covariance_, expected)
    np.testing.assert_allclose(ct.FactorCovariance().fit(X.values, factors=factors.values).loadings_, slopes[:2].T)


def test_a_full_residual_gives_back_the_sample_covariance_within_groups_and_beyond_confounds(rng):
    X, factors = market(rng, p=6)
    factors.iloc[5, 0] = np.nan
    given = {"groups": np.arange(600) // 200, "confounds": rng.standard_normal(600), "sample_weight": rng.random(600)}
    fitted = ct.FactorCovariance(residual=ct.SampleCovariance()).fit(X, factors=factors, **given)
    given["sample_weight"][5] = 0
    expected = ct.SampleCovariance().fit(X, **given)
    for name in ("covariance_", "location_", "group_means_", "confound_coef_"):
        np.testing.assert_allclose(getattr(fitted, name), getattr(expected, name))
    assert fitted.factors_.iloc[5].isna().all()


def test_estimated_factors_can_follow_observed_ones(rng):
    X, factors = market(rng)
    fitted = ct.FactorCovariance(residual=ct.FactorCovariance(1)).fit(X, factors=factors.market)
    assert abs(fitted.residual_.factors_[0].corr(factors["size"])) > 0.9
    np.testing.assert_allclose(rebuilt(fitted), fitted.covariance_)


def test_a_late_listing_is_regressed_on_its_own_rows(rng):
    X, factors = market(rng)
    X.iloc[:400, 0] = np.nan
    slopes = np.linalg.lstsq(np.c_[factors[400:], np.ones(200)], X.s0[400:])[0]
    np.testing.assert_allclose(ct.FactorCovariance().fit(X, factors=factors).loadings_.loc["s0"], slopes[:2])


@pytest.mark.parametrize("observed", [True, False])
def test_edges_are_the_graph_given_the_factors(rng, observed, tmp_path):
    X, factors = market(rng)
    fitted = ct.FactorCovariance(residual=ct.GraphicalLasso()).fit(X, factors=factors if observed else None)
    ct.save(fitted, tmp_path / "fit")
    for each in (fitted, ct.load(tmp_path / "fit")):
        edges = each.edges()
        pd.testing.assert_frame_equal(edges, each.residual_.edges())
        assert {(f"s{j}", f"s{j + 1}") for j in range(29)} == set(
            zip(edges.source[:29], edges.target[:29], strict=True)
        )
        assert len(edges) < 145 and isinstance(each.residual_, ct.GraphicalLasso) and each.residual_.alpha_ > 0
        np.testing.assert_allclose(rebuilt(each).diagonal(), fitted.covariance_.diagonal())
        assert np.linalg.norm(rebuilt(each) - fitted.covariance_) < 0.02 * np.linalg.norm(fitted.covariance_)
        pd.testing.assert_frame_equal(each.factors_, fitted.factors_)


def test_estimated_factors_are_expectations_given_the_observed_cells(rng):
    X = market(rng)[0].to_numpy(copy=True)
    X[7, :10] = np.nan
    fitted = ct.FactorCovariance(2).fit(X)
    np.testing.assert_allclose(rebuilt(fitted), fitted.covariance_)
    for row in (0, 7):
        seen = ~np.isnan(X[row])
        solved = np.linalg.solve(fitted.covariance_[np.ix_(seen, seen)], (X[row] - fitted.location_)[seen])
        np.testing.assert_allclose(fitted.factors_[row], fitted.loadings_[seen].T @ solved)


def test_a_window_has_its_graph_given_the_factors(rng):
    model = ct.TimeVarying(ct.FactorCovariance(2, residual=ct.GraphicalLasso(0.2)), bandwidth=200).fit(market(rng)[0])
    np.testing.assert_allclose(rebuilt(estimate := model.at(300)), estimate.covariance_)
    assert model.history([300]).summary.n_edges.item() == len(estimate.edges()) < 60


def test_bad_factors_are_named(rng):
    X, factors = market(rng)
    for rows, given, message in [
        (X, factors[5:], "factors must have the same rows"),
        (X, ["value"], "factors names columns"),
        (X, factors.assign(flat=1.0), "constant: 'flat'"),
        (X, factors.assign(size=np.nan), "Factor 'size' is missing"),
        (X.assign(fund=2 * factors.market), factors, "explain all of 'fund'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ct.FactorCovariance().fit(rows, factors=given)
    with pytest.raises(ValueError, match="n_factors is 3"):
        ct.FactorCovariance(3).fit(X, factors=factors)
