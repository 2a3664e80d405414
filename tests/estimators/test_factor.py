import numpy as np
import pytest
from sklearn.decomposition import FactorAnalysis

import covtide as ct
from covtide.norms import stein_loss


def test_matches_maximum_likelihood_when_rows_are_plenty(rng):
    rows = rng.standard_normal((5000, 2)) @ rng.standard_normal((2, 20)) + rng.normal(
        0, rng.uniform(0.5, 2, 20), (5000, 20)
    )
    expected = FactorAnalysis(2, tol=1e-6, svd_method="lapack").fit(rows).get_covariance()
    np.testing.assert_allclose(ct.FactorCovariance(2).fit(rows).covariance_, expected, atol=0.01)


@pytest.mark.parametrize(("n", "p", "count"), [(300, 40, 0), (300, 40, 3), (50, 400, 4)])
def test_counts_the_factors(n, p, count, rng):
    rows = rng.standard_normal((n, count)) @ rng.standard_normal((count, p)) + rng.standard_normal((n, p))
    assert ct.FactorCovariance().fit(rows).n_factors_ == count


@pytest.mark.parametrize(
    ("residual", "design"),
    [(ct.GraphicalLasso(), "chain"), (ct.ThresholdedCovariance(), "banded"), (ct.BestCovariance(), "chain")],
)
def test_a_residual_model_beats_a_diagonal_where_it_is_true(residual, design, rng):
    loadings = rng.standard_normal((40, 2))
    sigma = loadings @ loadings.T + ct.simulate.design(design, 40)
    rows = ct.simulate.series(sigma, 500, random_state=rng)
    full, diagonal = ct.FactorCovariance(residual=residual).fit(rows), ct.FactorCovariance(2).fit(rows)
    assert stein_loss(full.precision_, sigma) < 0.3 * stein_loss(diagonal.precision_, sigma)


@pytest.mark.parametrize("shape", [(60, 10), (12, 30)])
def test_factors_and_an_unregularised_residual_add_up_to_the_sample(shape, rng):
    rows = rng.standard_normal(shape)
    fitted = ct.FactorCovariance(3, residual=ct.SampleCovariance()).fit(rows)
    np.testing.assert_allclose(fitted.covariance_, np.cov(rows.T, bias=True), atol=1e-10)


def test_weak_factors_are_counted_beside_a_strong_one_at_any_size(rng, monkeypatch):
    loadings = rng.standard_normal((150, 9)) * np.r_[2, 0.6 * 0.8 ** np.arange(8)]
    sigma = ct.simulate.design("chain", 150) + loadings @ loadings.T
    rows, losses = ct.simulate.series(sigma, 150, random_state=rng), []
    for most in (150, 149):
        monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_TRIAL", most)
        losses.append(stein_loss(ct.FactorCovariance(residual=ct.GraphicalLasso()).fit(rows).covariance_, sigma))
    assert losses[1] < 1.05 * losses[0]


def test_only_a_strong_factor_rules_out_a_plain_graph(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_TRIAL", 119)
    noise, common = rng.standard_normal((100, 120)), rng.standard_normal((100, 1))
    for strength, skipped in ((0.4, False), (2.0, True)):
        notes = ct.BestCovariance().fit(noise + strength * common).ranking_.note
        assert notes.str.contains("slow on this many").any() == skipped


def test_a_foreign_residual_is_refused(rng):
    with pytest.raises(TypeError, match="residual"):
        ct.FactorCovariance(residual=FactorAnalysis()).fit(rng.standard_normal((20, 4)))
