"""MNE's objects as input, and flat channels inside other libraries."""

import mne
import numpy as np
import pytest

import covtide as ct


def info():
    made = mne.create_info(["Fz", "Cz", "Pz", "Oz", "eye", "trigger"], 100.0, ["eeg"] * 4 + ["eog", "stim"])
    made["bads"] = ["Cz"]
    return made


def test_raw_leaves_out_bad_spans_and_channels(rng):
    volts = 1e-5 * rng.normal(size=(6, 1000))
    volts[:, 300:400] *= 30
    raw = mne.io.RawArray(volts, info(), first_samp=250, verbose="error")
    raw.set_annotations(mne.Annotations([3, 6], [1, 1], ["BAD_motion", "stimulus"]))
    good = np.cov(np.delete(volts, slice(300, 400), axis=1)[[0, 2, 3]], bias=True)
    np.testing.assert_allclose(ct.SampleCovariance().fit(raw).covariance_, good)
    exported = ct.adapters.to_mne(ct.BestCovariance().fit(raw), raw.info)
    assert exported.ch_names == ["Fz", "Pz", "Oz"]
    assert np.trace(exported.data) == pytest.approx(np.trace(good), rel=0.05)


@pytest.mark.parametrize("group_means", [True, False])
def test_epochs_are_runs(group_means, rng):
    volts = 1e-5 * (rng.normal(size=(8, 6, 50)) + rng.normal(size=(8, 6, 1)))
    epochs = mne.EpochsArray(volts, info(), verbose="error").drop([2], verbose="error")
    X = np.delete(volts, 2, axis=0)[:, [0, 2, 3]]
    with pytest.raises(ValueError, match=r"np.hstack\(X\).T with groups=np.repeat\(np.arange\(len\(X\)\), X.shape"):
        ct.ShrinkageCovariance().fit(X)
    rows, groups = np.hstack(X).T, np.repeat(np.arange(len(X)), X.shape[2])
    estimator = ct.ShrinkageCovariance(group_means=group_means)
    np.testing.assert_allclose(estimator.fit(epochs).covariance_, estimator.fit(rows, groups=groups).covariance_)
    assert ct.diagnose(epochs).gist == ct.diagnose(rows, groups).gist
    tracker = ct.TimeVarying(ct.SampleCovariance(), bandwidth=30)
    np.testing.assert_allclose(
        tracker.fit(epochs).forecast().covariance_, tracker.fit(rows, groups=groups).forecast().covariance_
    )


def test_a_recording_without_data_channels_is_refused(rng):
    raw = mne.io.RawArray(rng.normal(size=(3, 50)), mne.create_info(3, 100.0, "misc"), verbose="error")
    with pytest.raises(ValueError, match="no good data channel"):
        ct.SampleCovariance().fit(raw)


@pytest.fixture(params=[1, 1e-6])
def subjects(request, rng):
    rows = request.param * rng.normal(size=(4, 80, 6)) @ (np.eye(6) + 0.3)
    rows[1, :, 2] = 0
    return rows


@pytest.mark.parametrize("kind", ["correlation", "partial correlation", "precision", "tangent"])
def test_nilearn_with_a_flat_channel(kind, subjects):
    from nilearn.connectome import ConnectivityMeasure

    matrices = ConnectivityMeasure(ct.ShrinkageCovariance(), kind=kind).fit_transform(list(subjects))
    assert np.isfinite(matrices).all()
    if kind == "partial correlation":
        np.testing.assert_allclose(matrices[1, 2], np.eye(6)[2], atol=1e-9)


def test_pyriemann_with_a_flat_channel(subjects):
    from pyriemann.estimation import Covariances
    from pyriemann.tangentspace import TangentSpace

    matrices = Covariances(ct.adapters.channel_covariance).fit_transform(subjects.transpose(0, 2, 1))
    assert np.isfinite(TangentSpace().fit_transform(matrices)).all()
    assert not np.delete(matrices[1, 2], 2).any()
    assert 0 < matrices[1, 2, 2] < 1e-5 * matrices[1, 0, 0]
