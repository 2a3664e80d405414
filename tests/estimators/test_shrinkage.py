import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

import covtide as ct
from covtide.matrices.low_rank import LowRank
from covtide.norms import stein_loss

PLAIN = {"standardize": False, "independent": True, "robust": False}


@pytest.mark.parametrize("shape", [(60, 8), (15, 70)])
def test_linear_equals_scikit_learn(shape, rng):
    rows = rng.standard_normal(shape) * rng.uniform(0.5, 3, shape[1])
    ours, peer = ct.ShrinkageCovariance("linear", **PLAIN).fit(rows), LedoitWolf().fit(rows)
    assert ours.shrinkage_ == pytest.approx(peer.shrinkage_)
    np.testing.assert_allclose(ours.covariance_, peer.covariance_, atol=1e-10)
    np.testing.assert_allclose(ours.precision_, peer.precision_, atol=1e-10)
    assert isinstance(ours.matrix_, LowRank) == (shape[1] > shape[0])


@pytest.mark.parametrize("target", ["diagonal", "constant-correlation"])
@pytest.mark.parametrize("shape", [(80, 6), (12, 30)])
def test_other_targets_equal_the_entrywise_formulas(target, shape, rng):
    n, p = shape
    rows = ct.simulate.series(ct.simulate.design("spatial", p), n, random_state=rng) * rng.uniform(1, 2, p)
    centred = rows - rows.mean(axis=0)
    products = centred[:, :, None] * centred[:, None, :]
    sample, off = products.mean(axis=0), ~np.eye(p, dtype=bool)
    scale = np.sqrt(sample.diagonal())
    mean = (sample / np.outer(scale, scale))[off].mean() if target == "constant-correlation" else 0
    goal = np.where(off, mean * np.outer(scale, scale), sample)
    with_variance = np.einsum("tj,tjk->jk", centred**2 - scale**2, products - sample) / n
    noise = (products.var(axis=0) - mean * with_variance * scale / scale[:, None])[off].sum() / n
    intensity = np.clip(noise / np.square(sample - goal).sum(), 0, 1)
    fitted = ct.ShrinkageCovariance("linear", target=target, **PLAIN).fit(rows)
    np.testing.assert_allclose(fitted.covariance_, (1 - intensity) * sample + intensity * goal, atol=1e-10)


@pytest.mark.parametrize("prewhiten", ["auto", False])
def test_persistent_noise_is_shrunk_hard(prewhiten, rng):
    rows = ct.simulate.series(np.eye(20), 200, 0.9, random_state=rng)
    assert ct.ShrinkageCovariance("linear", prewhiten=prewhiten).fit(rows).shrinkage_ > 0.75


@pytest.mark.parametrize(("n", "phi", "decay"), [(300, 0, 0), (101, 0, 0), (40, 0, 0), (300, 0.7, 0), (400, 0, 0.01)])
def test_nonlinear_is_near_the_best_that_the_sample_eigenvectors_allow(n, phi, decay, rng):
    sigma = np.diag(np.repeat([1.0, 3, 10], [20, 40, 40]))
    rows, weights = ct.simulate.series(sigma, n, phi, random_state=rng), np.exp(-decay * np.arange(n))
    vectors = np.linalg.eigh(np.cov(rows.T, aweights=weights))[1]
    oracle = vectors / np.einsum("jk,jk->k", vectors, sigma @ vectors) @ vectors.T
    fitted = ct.ShrinkageCovariance(standardize=False, prewhiten=False).fit(rows, sample_weight=weights)
    assert stein_loss(fitted.precision_, sigma) < 1.12 * stein_loss(oracle, sigma)


def test_a_target_needs_the_linear_method(rng):
    with pytest.raises(ValueError, match='method="linear"'):
        ct.ShrinkageCovariance(target="diagonal").fit(rng.standard_normal((9, 3)))
