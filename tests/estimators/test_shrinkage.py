import numpy as np
import pytest
from scipy import signal
from sklearn.covariance import LedoitWolf

import covtide as ct
from covtide.matrices.eigenvalues import shrunk_eigenvalues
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


@pytest.mark.parametrize("p", [300, 4990, 5010, 10_000])
@pytest.mark.parametrize("phi", [0, 0.6])
def test_one_factor_survives_any_number_of_variables(p, phi, rng):
    noise = signal.lfilter([1], [1, -phi], rng.standard_normal((100, p + 1)), axis=0)
    factor = (noise[:, :1] - noise[:, 0].mean()) / noise[:, 0].std() * noise[:, 1:].std(axis=0).mean()
    matrix = ct.ShrinkageCovariance().fit(noise[:, 1:] + factor).matrix_
    weights = 1 / np.sqrt(matrix.diagonal())
    assert (weights @ matrix.dot(weights[:, None]).ravel() - p) / (p * (p - 1)) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("ratio", [0.25, 1, 4, 100])
def test_spikes_reach_the_limits_of_the_spiked_model(ratio, rng):
    n, p = 200, int(200 * ratio)
    spikes = 1 + np.sqrt(ratio) * np.array([300, 40, 8])
    scores = rng.standard_normal((n, p))
    scores[:, :3] = np.linalg.qr(scores[:, :3])[0] * np.sqrt(n * spikes)  # no sampling error in the spikes themselves
    gram = scores @ scores.T if p > n else scores.T @ scores
    shrunk, rest = shrunk_eigenvalues(np.linalg.eigvalsh(gram / n)[::-1], p, n, 1.0)
    overlaps = (1 - ratio / (spikes - 1) ** 2) / (1 + ratio / (spikes - 1))
    np.testing.assert_allclose(shrunk[:3], 1 + (spikes - 1) * overlaps, rtol=0.12)
    assert np.median(shrunk) == pytest.approx(1, abs=0.2)
    assert p <= n or rest == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("n", "p"), [(8, 7), (40, 39), (40, 41), (30, 3000)])
@pytest.mark.parametrize("power", [0, 1, 2])
def test_no_sample_gives_eigenvalues_far_from_the_oracle(n, p, power, rng):
    truth = np.arange(1.0, p + 1) ** -power
    for _ in range(30 if p < 100 else 3):
        _, singular, vectors = np.linalg.svd(rng.standard_normal((n, p)) * np.sqrt(truth / n), full_matrices=False)
        ratios = shrunk_eigenvalues(singular**2, p, n, 1.0)[0] / (vectors**2 @ truth)
        assert np.mean(1 / ratios + np.log(ratios) - 1) < 20 / n


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(200, 20), (30, 200)])
def test_nonlinear_keeps_the_variances(shape, standardize, rng):
    n, p = shape
    rows = ct.simulate.series(ct.simulate.design("factor", p, rng), n, random_state=rng) * rng.uniform(1, 3, p)
    fitted = ct.ShrinkageCovariance(**PLAIN | {"standardize": standardize}).fit(rows)
    np.testing.assert_allclose(fitted.covariance_.diagonal(), rows.var(axis=0))


def test_nonlinear_tends_to_the_sample_covariance(rng):
    sigma = ct.simulate.design("spatial", 6)
    rows = ct.simulate.series(sigma, 100_000, random_state=rng)
    sample = np.cov(rows.T, bias=True)
    fitted = ct.ShrinkageCovariance(**PLAIN).fit(rows)
    assert np.linalg.norm(fitted.covariance_ - sample) < 0.1 * np.linalg.norm(sample - sigma)


@pytest.mark.parametrize("noise", [1e-2, 1e-4])
@pytest.mark.parametrize("standardize", [True, False])
def test_keeping_the_variances_keeps_near_exact_sums(noise, standardize, rng):
    sums = np.r_[np.eye(40), np.kron(np.eye(5), [1, 1, -1, 0, 0, 0, 0, 0])]
    sigma = sums @ ct.simulate.design("factor", 40, rng) @ sums.T + np.diag(np.repeat([0, noise**2], [40, 5]))
    rows = ct.simulate.series(sigma, 200, random_state=rng)
    fitted = ct.ShrinkageCovariance(**PLAIN | {"standardize": standardize}).fit(rows)
    np.testing.assert_allclose(fitted.covariance_.diagonal(), rows.var(axis=0))
    assert stein_loss(fitted.precision_, sigma) < 0.7 * stein_loss(np.linalg.inv(np.cov(rows.T)), sigma)


@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_wide_shrinkage_keeps_the_span_of_modes_that_dwarf_the_noise(noise, rng):
    loadings = rng.standard_normal((6, 200))
    rows = rng.standard_normal((60, 6)) @ loadings + noise * rng.standard_normal((60, 200))
    sigma, fit = loadings.T @ loadings + noise**2 * np.eye(200), ct.ShrinkageCovariance().fit(rows)
    assert stein_loss(fit.precision_, sigma) < 200
    np.testing.assert_allclose(fit.covariance_.diagonal(), rows.var(axis=0), rtol=0.03)
