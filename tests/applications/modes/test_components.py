"""Sparse PCA, supervised PCA, CCA and ICA."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import covtide as ct


def spiked(rng, spikes, support=12, n=150, p=600):
    truth = np.zeros((p, len(spikes)))
    for k in range(len(spikes)):
        truth[k * support : (k + 1) * support, k] = rng.choice([-1, 1], support) / support**0.5
    return rng.normal(size=(n, len(spikes))) * np.sqrt(spikes) @ truth.T + rng.normal(size=(n, p)), truth


def subspace_error(components, truth):
    return np.linalg.norm(np.sin(linalg.subspace_angles(components.T, truth)))


@pytest.mark.parametrize("form", ["plain", "standardised", "gappy"])
@pytest.mark.parametrize("spikes", [(6,), (12, 12, 12)])
def test_sparse_pca_halves_the_error_of_pca(rng, spikes, form):
    X, truth = spiked(rng, spikes)
    if form == "standardised":
        X /= X.std(axis=0)
    if form == "gappy":
        X[rng.random(X.shape) < 0.1] = np.nan
    sparse, plain = ct.SparsePCA(len(spikes)).fit(X), ct.EOF(len(spikes)).fit(X)
    assert subspace_error(sparse.components_, truth) < subspace_error(plain.components_, truth) / 2
    assert np.count_nonzero(sparse.components_, axis=1).max() <= 20
    assert np.abs(sparse.components_ @ truth).max(axis=1).min() > 0.95


def test_sparse_pca_does_not_take_persistent_noise_for_signal(rng):
    X = ct.simulate.series(np.eye(300), 400, 0.8, random_state=rng)
    X[:, :10] += 1.5 * ct.simulate.series(np.eye(1), 400, 0.8, random_state=rng)
    support = np.flatnonzero(ct.SparsePCA(1).fit(X).components_)
    assert set(range(10)) <= set(support) and len(support) < 18


@given(st.integers(4, 30), st.integers(3, 30), st.integers(0, 99))
def test_adjusted_variance_counts_nothing_twice(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    model = ct.SparsePCA(3).fit(X)
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    expected = np.linalg.cholesky(np.cov(model.transform(X).T) + 1e-12 * np.eye(3)).diagonal() ** 2
    np.testing.assert_allclose(model.explained_variance_, expected, atol=1e-8)
    assert model.explained_variance_.sum() <= ct.EOF(3).fit(X).explained_variance_.sum() + 1e-9


def latent(rng, n, p=400):
    """Ten variables follow y; a hundred others follow something stronger."""
    X, y = rng.normal(size=(n, p)), rng.normal(size=n)
    X[:, :10] += y[:, None]
    X[:, 10:110] += 2 * rng.normal(size=(n, 1))
    return X, y + 0.3 * rng.normal(size=n)


def test_supervised_pca_finds_the_component_that_predicts(rng):
    (X, y), test = latent(rng, 80), latent(rng, 500)
    model = ct.SupervisedPCA().fit(X, y)
    assert model.score(*test) > 0.75 > 0.1 > ct.SupervisedPCA(threshold=0).fit(X, y).score(*test)
    np.testing.assert_allclose(model.predict(test[0]), test[0] @ model.coef_ + model.intercept_)


def test_supervised_pca_equals_the_plain_recipe(rng):
    X, y = latent(rng, 60)
    kept = np.abs(np.corrcoef(y, X.T)[0, 1:]) > 0.3
    score = np.linalg.svd(X[:, kept] - X[:, kept].mean(axis=0))[0][:, 0]
    model = ct.SupervisedPCA(threshold=0.3, standardize=False).fit(X, y)
    np.testing.assert_array_equal(model.support_, kept)
    np.testing.assert_allclose(model.predict(X), y.mean() + score * (score @ y))


def test_supervised_pca_screens_inside_the_folds(rng):
    X, y = rng.normal(size=(50, 1000)), rng.normal(size=50)
    assert ct.SupervisedPCA().fit(X, y).selection_.loss.min() > 0.8 * y.var()


def linked(rng, n, p, q, count):
    X, Y, shared = rng.normal(size=(n, p)), rng.normal(size=(n, q)), rng.normal(size=(n, 1))
    X[:, :count] += 2 * shared / count**0.5 * (1 + (count > 10))
    Y[:, :count] += 2 * shared / count**0.5 * (1 + (count > 10))
    return X, Y


@pytest.mark.parametrize("most_dense", [0, 300])
@pytest.mark.parametrize(("p", "q"), [(9, 14), (14, 9)])
def test_cca_on_the_sample_covariance_is_classical(rng, monkeypatch, p, q, most_dense):
    monkeypatch.setattr("covtide.cutoffs.MOST_ALWAYS_DECOMPOSED", most_dense)
    X, Y = linked(rng, 200, p, q, 3)
    model = ct.CCA(2, ct.SampleCovariance()).fit(X * rng.uniform(1, 1e3, p), Y)
    expected = np.cos(linalg.subspace_angles(X - X.mean(axis=0), Y - Y.mean(axis=0)))[::-1][:2]
    np.testing.assert_allclose(model.correlations_, expected)
    model.fit(X, Y)
    joint = np.cov(np.hstack(model.transform(X, Y)).T)
    np.testing.assert_allclose(joint, np.eye(4) + np.kron([[0, 1], [1, 0]], np.diag(expected)), atol=1e-8)


def test_cca_finds_nothing_in_noise(rng):
    X, Y = rng.normal(size=(50, 120)), rng.normal(size=(50, 90))
    model = ct.CCA().fit(X, Y)
    assert model.correlations_.max() < 0.4 and model.score(X, Y) < 0.7
    assert ct.CCA(2, ct.ShrinkageCovariance()).fit(X, Y).correlations_.max() < 0.5


@pytest.mark.parametrize("count", [1, 5, 80])
def test_cca_recovers_a_planted_pair(rng, count):
    (X, Y), test = linked(rng, 70, 120, 90, count), linked(rng, 1000, 120, 90, count)
    model = ct.CCA(1).fit(X, Y)
    assert model.score(*test) > 0.7
    assert model.correlations_[0] == pytest.approx(model.score(*test), abs=0.15)
    assert np.mean((model.predict(test[0]) - test[1])[:, :count] ** 2) < np.mean(test[1][:, :count] ** 2)


def test_cca_pairs_rows_by_time_or_else_as_given(rng):
    X, Y = linked(rng, 60, 4, 3, 2)
    times, shuffle = pd.date_range("2001", periods=60), rng.permutation(60)
    expected = ct.CCA().fit(X, Y).x_weights_
    shuffled = pd.DataFrame(X, times).iloc[shuffle]
    for other in (pd.DataFrame(Y, times), Y[shuffle], pd.DataFrame(Y[shuffle])):
        np.testing.assert_allclose(ct.CCA().fit(shuffled, other).x_weights_, expected)
    with pytest.raises(ValueError, match="same rows"):
        ct.CCA().fit(shuffled, pd.DataFrame(Y, times + pd.Timedelta("1D")))


@pytest.mark.parametrize("covariance", [None, ct.ShrinkageCovariance()])
def test_ica_unmixes_a_few_sources_among_many_variables(rng, covariance):
    sources = np.c_[rng.laplace(size=300), rng.uniform(-2, 2, 300), rng.choice([-1, 1], 300)]
    X = sources @ rng.normal(size=(3, 400)) + rng.normal(size=(300, 400))
    model = ct.ICA(covariance=covariance).fit(X)
    found = model.transform(X)
    assert np.abs(np.corrcoef(sources.T, found.T)[:3, 3:]).max(axis=1).min() > 0.97
    np.testing.assert_allclose(np.cov(found.T, ddof=0), np.eye(3), atol=1e-8)
    np.testing.assert_allclose(model.components_ @ model.mixing_, np.eye(3), atol=1e-8)


def test_ica_drops_or_refuses_directions_without_variance(rng):
    X = rng.laplace(size=(500, 2)) @ rng.normal(size=(2, 3))
    assert len(ct.ICA().fit(X).components_) == 2
    with pytest.raises(ValueError, match="only 2 directions"):
        ct.ICA(3).fit(X)
