"""What every application promises."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf
from sklearn.utils.estimator_checks import check_estimator

import covtide as ct

KINDS = [ct.EOF, ct.SparsePCA, ct.SupervisedPCA, ct.CCA, ct.ICA, ct.LinearDiscriminant, ct.QuadraticDiscriminant]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(rng, n=48, p=10):
    y = np.arange(n) % 2
    X = rng.normal(size=(n, p)) + rng.laplace(size=(n, 1)) + 2 * y[:, None] * (np.arange(p) < 3)
    return pd.DataFrame(X).add_prefix("x"), y


def output(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.decision_function(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [*KINDS, ct.MCA])
def test_is_a_scikit_learn_estimator(kind):
    check_estimator(kind())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "covariance",
    [
        ct.BestCovariance([ct.ShrinkageCovariance(), ct.GraphicalLasso()]),
        ct.ThresholdedCovariance(),
        ct.TaperedCovariance(),
        ct.FactorCovariance(),
        ct.CholeskyPrecision(),
        LedoitWolf(),
    ],
    ids=lambda covariance: type(covariance).__name__,
)
def test_takes_any_estimator_and_leaves_it_alone(rng, kind, covariance):
    X, y = table(rng)
    scores = output(kind(covariance=covariance).fit(X, y), X)
    assert np.isfinite(scores).all() and scores.std() > 0
    assert not hasattr(covariance, "n_features_in_")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("covariance", [None, ct.ShrinkageCovariance()])
def test_gaps_excluded_columns_labels_and_saving(rng, tmp_path, kind, covariance):
    X, y = table(rng)
    X = X.mask(rng.random(X.shape) < 0.05)
    expected = output(kind(covariance=covariance).fit(X, y), X)
    wider = X.assign(flat=1.0, empty=np.nan)
    model = kind(covariance=covariance).fit(wider, y)
    assert model.excluded_ == ["flat", "empty"]
    ct.save(model, tmp_path / "fit")
    np.testing.assert_allclose(output(ct.load(tmp_path / "fit"), wider.iloc[:, ::-1]), expected, atol=1e-6)
    assert np.isfinite(expected).all()


def test_an_automatic_loss_gives_way_to_the_applications_own(rng):
    X, y = table(rng)
    automatic, given = (
        ct.LinearDiscriminant(ct.ShrinkageCovariance(loss=loss)).fit(X, y).estimator_ for loss in ("auto", "likelihood")
    )
    assert given.settings_["loss"] == "likelihood" != automatic.settings_["loss"]
    assert automatic.loss == "auto"


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_structured_estimate_is_never_made_dense(rng, kind):
    X, y = table(rng, 16, 12_000)
    model = kind(covariance=ct.ShrinkageCovariance("linear"))
    gappy = X.to_numpy()[:2].copy()
    gappy[:, ::7] = np.nan
    tracemalloc.start()
    try:
        output(model.fit(X.to_numpy(), y), gappy)
        assert tracemalloc.get_traced_memory()[1] < 8 * 12_000**2 / 8
    finally:
        tracemalloc.stop()
