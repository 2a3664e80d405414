"""covtide inside the real packages."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import covtide as ct


@pytest.fixture
def returns(rng):
    rows = 0.01 * ct.simulate.series(ct.simulate.design("factor", 8, rng), 200, random_state=rng)
    return pd.DataFrame(rows, pd.bdate_range("2021", periods=200), list("abcdefgh"))


@pytest.fixture
def runs(rng):
    return [
        ct.simulate.series(ct.simulate.design(design, 8, rng), 90, 0.4, random_state=rng) for design in ("chain", "er")
    ]


def test_pipeline_and_grid_search(returns):
    pipeline = make_pipeline(StandardScaler(), ct.GraphicalLasso())
    search = GridSearchCV(pipeline, {"graphicallasso__alpha": [0.9, 0.05]}, cv=TimeSeriesSplit(3)).fit(returns)
    assert search.best_params_ == {"graphicallasso__alpha": 0.05}


def test_scikit_learn_discriminant(runs):
    rows, labels = np.vstack([runs[0], runs[1] + 1]), np.repeat([0, 1], 90)
    ours = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ct.SampleCovariance()).fit(rows, labels)
    np.testing.assert_allclose(ours.coef_, LinearDiscriminantAnalysis("lsqr").fit(rows, labels).coef_)
    best = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ct.BestCovariance(independent=True))
    assert best.fit(rows, labels).score(rows, labels) > 0.8


def test_nilearn_keeps_a_matrix_for_each_subject(runs):
    from nilearn.connectome import ConnectivityMeasure

    matrices = ConnectivityMeasure(ct.GraphicalLasso(), kind="partial correlation").fit_transform(runs)
    for matrix, rows in zip(matrices, runs, strict=True):
        np.testing.assert_allclose(matrix, ct.GraphicalLasso().fit(rows).to_frame("partial-correlation"), atol=1e-6)


@pytest.mark.parametrize("estimator", [None, ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=80)])
def test_skfolio(returns, estimator):
    from skfolio.optimization import MeanRisk
    from skfolio.prior import EmpiricalPrior

    prior = EmpiricalPrior(covariance_estimator=ct.adapters.SkfolioCovariance(estimator))
    weights = MeanRisk(prior_estimator=prior, min_weights=-1).fit(returns).weights_
    fitted = ct.BestCovariance().fit(returns) if estimator is None else estimator.fit(returns).forecast()
    np.testing.assert_allclose(weights, ct.minimum_variance(fitted), atol=1e-3)


def test_pyportfolioopt(returns):
    from pypfopt import EfficientFrontier

    fitted = ct.BestCovariance().fit(returns)
    weights = pd.Series(EfficientFrontier(None, 252 * fitted.to_frame()).min_volatility())
    pd.testing.assert_series_equal(weights, ct.minimum_variance(fitted, long_only=True), atol=1e-3, check_names=False)


def test_pyriemann(runs):
    from pyriemann.estimation import Covariances

    trials = np.transpose(runs, (0, 2, 1))
    plain = partial(ct.adapters.channel_covariance, estimator=ct.SampleCovariance())
    np.testing.assert_allclose(Covariances(plain).fit_transform(trials), Covariances("scm").fit_transform(trials))
    shrunk = Covariances(ct.adapters.channel_covariance).fit_transform(trials)
    np.testing.assert_allclose(shrunk[1], ct.ShrinkageCovariance().fit(runs[1]).covariance_)


def test_mne_whitens_with_an_exported_covariance(runs, tmp_path):
    import mne

    info = mne.create_info([f"EEG{k}" for k in range(9)], 100.0, "eeg")
    fitted = ct.BestCovariance().fit(1e-5 * np.c_[runs[0], np.zeros(90)])
    ct.adapters.to_mne(fitted, info).save(tmp_path / "noise-cov.fif")
    with mne.use_log_level("error"):
        covariance = mne.read_cov(tmp_path / "noise-cov.fif")
        whitener = mne.cov.compute_whitener(covariance, info, picks=range(8))[0]
    assert covariance["bads"] == ["EEG8"]
    np.testing.assert_allclose(whitener @ fitted.covariance_[:8, :8] @ whitener.T, np.eye(8), atol=1e-8)


@pytest.mark.parametrize("estimator", [ct.BestCovariance(), ct.ShrinkageCovariance(), ct.GraphicalLasso(0.2)])
@pytest.mark.parametrize("gaps", [False, True])
def test_mne_sees_the_rank_of_the_recording(rng, tmp_path, estimator, gaps):
    import mne

    info = mne.create_info([f"EEG{k}" for k in range(30)], 100.0, "eeg")
    removed = np.linalg.qr(np.c_[np.ones(30), rng.normal(size=(30, 3))]).Q
    rows = 1e-5 * rng.normal(size=(1000, 30)) * rng.uniform(0.5, 2, 30) @ (np.eye(30) - removed @ removed.T)
    sample = np.cov(rows.T)
    rows[100:130] = np.nan if gaps else rows[100:130]
    ct.save(estimator.fit(rows), tmp_path / "fit")
    covariance = ct.adapters.to_mne(ct.load(tmp_path / "fit"), info)
    assert mne.compute_rank(covariance, info=info, verbose="error") == {"eeg": 26}
    assert np.abs(covariance.data @ removed).max() < 1e-10 * sample.max()
    assert np.trace(covariance.data) == pytest.approx(np.trace(sample), rel=0.1, abs=0)
