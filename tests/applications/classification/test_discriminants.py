import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import covtide as ct


def blobs(rng, n=90, p=6, shift=1.0):
    y = np.arange(n) % 3
    return rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + shift * np.eye(3, p)[y], y


def posterior(X, means, covariances, priors):
    odds = np.array([multivariate_normal(*pair).pdf(X) for pair in zip(means, covariances, strict=True)]).T * priors
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seen", [slice(None), slice(1, 4)])
def test_on_sample_covariances_the_rules_are_the_textbook_ones(rng, seen):
    X, y = blobs(rng)
    means = np.array([X[y == code, seen].mean(axis=0) for code in range(3)])
    own = [np.cov(X[y == code, seen].T) for code in range(3)]
    gappy = np.full(X.shape, np.nan)
    gappy[:, seen] = X[:, seen]
    for kind, covariances in [(ct.LinearDiscriminant, [np.mean(own, axis=0)] * 3), (ct.QuadraticDiscriminant, own)]:
        model = kind(ct.SampleCovariance(), priors=[1, 2, 5]).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(gappy), posterior(X[:, seen], means, covariances, [1, 2, 5]))


def test_fishers_directions_equal_scikit_learns(rng):
    X, y = blobs(rng)
    model, peer = ct.LinearDiscriminant(ct.SampleCovariance()).fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(model.explained_variance_ratio_, peer.explained_variance_ratio_)
    np.testing.assert_allclose(np.abs(np.corrcoef(model.transform(X).T, peer.transform(X).T).diagonal(2)), 1)
    np.testing.assert_allclose(
        np.cov((model.transform(X) - model.transform(model.means_)[y]).T, ddof=3), np.eye(2), atol=1e-9
    )


@given(st.integers(6, 40), st.integers(2, 60), st.integers(0, 99))
def test_shrinkage_leaves_the_between_class_variance_positive_in_any_units(n, p, seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(rng, n, p)
    units = 10.0 ** rng.uniform(-4, 4, p)
    model = ct.LinearDiscriminant().fit(X, y)
    assert model.explained_variance_ratio_.min() >= 0
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, rtol=1e-6, atol=1e-6)
    rescaled = ct.LinearDiscriminant().fit(X * units, y)
    np.testing.assert_allclose(rescaled.predict_proba(X * units), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", [ct.LinearDiscriminant, ct.QuadraticDiscriminant])
def test_a_variable_that_is_constant_within_classes_decides(rng, kind):
    X, y = blobs(rng, shift=0)
    X[:, 0] = y
    assert kind().fit(X[:60], y[:60]).score(X[60:], y[60:]) == 1


@pytest.mark.parametrize("kind", [ct.LinearDiscriminant, ct.QuadraticDiscriminant])
def test_gaps_and_a_class_of_one_row(rng, kind):
    X, y = blobs(rng, 150, shift=4)
    X[rng.random(X.shape) < 0.1] = np.nan
    y[0] = 7
    assert kind().fit(X[:90], y[:90]).score(X[90:], y[90:]) > 0.85


def test_quadratic_rule_pools_only_where_the_classes_are_alike(rng):
    X, y = blobs(rng, 90, 40, shift=3)
    assert ct.QuadraticDiscriminant().fit(X, y).pooling_ >= 0.75
    assert ct.QuadraticDiscriminant().fit(X * (1 + y[:, None]), y).pooling_ <= 0.75


@pytest.mark.parametrize("kind", [ct.LinearDiscriminant, ct.QuadraticDiscriminant])
def test_no_error_on_the_khan_tumours(data, kind):
    X, y, new, truth = (
        pd.read_csv(data / f"Khan_{part}.csv").squeeze() for part in ("xtrain", "ytrain", "xtest", "ytest")
    )
    assert kind().fit(X, y).score(new, truth) == 1


def test_no_worse_than_scikit_learn_on_sonar(data):
    sonar = pd.read_csv(data / "sonar.all-data", header=None)
    folds = RepeatedStratifiedKFold(n_repeats=4, random_state=0)
    models = ct.LinearDiscriminant(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    ours, theirs = (cross_val_score(model, sonar.iloc[:, :60], sonar[60], cv=folds).mean() for model in models)
    assert ours >= theirs


def test_bad_input_is_named(rng):
    X, y = blobs(rng)
    for model, labels, message in [
        (ct.LinearDiscriminant(), y[1:], "90 rows, but y has 89"),
        (ct.LinearDiscriminant(), 0 * y, "one class"),
        (ct.LinearDiscriminant(priors=[0.5, 0.5]), y, "3 positive numbers"),
        (ct.LinearDiscriminant(ct.TimeVarying()), y, "no order in time"),
        (ct.QuadraticDiscriminant(pooling=2), y, "pooling"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, labels)
