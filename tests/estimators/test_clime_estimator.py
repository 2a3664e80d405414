import numpy as np
import pytest
from sklearn.base import clone

import covtide as ct


def draw(design, p, n, phi=0.0):
    sigma = ct.simulate.design(design, p, 0)
    return sigma, ct.simulate.series(sigma, n, phi, random_state=0)


def test_a_given_alpha_is_the_textbook_estimate():
    _, rows = draw("er", 15, 100, 0.5)
    rows *= np.linspace(0.5, 2, 15)
    fitted = ct.Clime(0.1, standardize=False, repair=None).fit(rows)
    expected = ct.clime(np.cov(rows.T, bias=True), 0.1).precision
    np.testing.assert_allclose(fitted.sparse_precision_.toarray(), expected, atol=1e-10)
    assert fitted.ridge_ == 0
    assert not fitted.settings_["refit"]


def test_the_ridge_applies_only_to_a_singular_matrix():
    _, rows = draw("chain", 30, 20)
    fitted = ct.Clime(0.1, repair=None).fit(rows)
    expected = ct.clime(np.corrcoef(rows.T), 0.1, ridge=0.05).precision / np.outer(rows.std(0), rows.std(0))
    np.testing.assert_allclose(fitted.sparse_precision_.toarray(), expected, atol=1e-8)
    with pytest.raises(ValueError, match="infeasible"):
        ct.Clime(0.05, ridge=0).fit(rows)


def test_an_indefinite_estimate_is_repaired_and_keeps_its_zeros():
    _, rows = draw("spatial", 20, 24)
    plain = ct.Clime(0.05, repair=None).fit(rows).sparse_precision_.toarray()
    mended = ct.Clime(0.05).fit(rows).precision_
    assert np.linalg.eigvalsh(plain)[0] < 0 < np.linalg.eigvalsh(mended)[0]
    np.testing.assert_array_equal(mended == 0, plain == 0)


def test_the_refit_undoes_the_shrinkage():
    sigma, rows = draw("chain", 40, 300, 0.7)
    refitted, plain = (ct.Clime(refit=refit).fit(rows) for refit in ("auto", False))
    assert ct.norms.stein_loss(refitted.precision_, sigma) < 0.6 * ct.norms.stein_loss(plain.precision_, sigma)
    assert 39 <= len(refitted.edges()) <= 45


@pytest.mark.parametrize("estimator", [ct.Clime(), ct.GraphicalLasso(), ct.NeighborhoodSelection(prewhiten=True)])
@pytest.mark.parametrize("gappy", [False, True])
def test_a_path_is_the_separate_fits(estimator, gappy):
    _, rows = draw("er", 12, 80, 0.5)
    rows[3, 4] = np.nan if gappy else 0
    alphas = [0.1, 0.3, 0.2]
    for alpha, fitted in zip(alphas, estimator.path(rows, alphas), strict=True):
        alone = clone(estimator).set_params(alpha=alpha).fit(rows)
        assert fitted.alpha_ == alpha
        assert fitted.settings_.keys() == alone.settings_.keys()
        np.testing.assert_allclose(fitted.matrix_.graph().toarray(), alone.matrix_.graph().toarray(), atol=1e-3)
    assert estimator.alpha == "auto"
    with pytest.raises(ValueError, match="list of numbers"):
        estimator.path(rows, ["auto"])


def test_a_large_first_gain_does_not_end_the_search(monkeypatch):
    sigma = ct.simulate.design("spatial", 256)
    rows = ct.simulate.series(sigma, 200, 0.5, random_state=0)
    stopped_early = ct.Clime().fit(rows).precision_
    monkeypatch.setattr("covtide.selection.stopping._SHARP_DECAY", 0)
    searched_fully = ct.Clime().fit(rows).precision_
    assert ct.norms.stein_loss(stopped_early, sigma) < 1.1 * ct.norms.stein_loss(searched_fully, sigma)


def test_a_penalty_from_a_sample_does_not_fill_the_columns_of_all_variables(monkeypatch):
    _, rows = draw("spatial", 400, 60, 0.0)
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 200)

    def nonzeros():
        return ct.clime(np.corrcoef(rows.T), ct.Clime().fit(rows).alpha_, ridge=0.05).columns.nnz / 400

    assert nonzeros() > 25
    monkeypatch.setattr("covtide.families.clime._MOST_WORK", 400 * 22**2)
    assert nonzeros() == pytest.approx(22, abs=1.5)
