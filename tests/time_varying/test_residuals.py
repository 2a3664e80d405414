import pickle

import numpy as np
import pytest

import covtide as ct
from covtide.preprocess.means import Design

GROUPS = np.repeat([0, 1, 2], 50)


@pytest.fixture
def rows_and_confounds(rng):
    """Of six variables, one is constant and one is explained by the confounds."""
    confounds = rng.standard_normal((150, 2))
    rows = rng.standard_normal((150, 6)) + confounds @ rng.standard_normal((2, 6)) + GROUPS[:, None]
    rows[:, 1], rows[:, 3], rows[7, 0] = 5, confounds @ [1, 2], np.nan
    return rows, confounds


def test_groups_and_confounds_are_regressed_out_once(rows_and_confounds, monkeypatch):
    rows, confounds = rows_and_confounds
    calls, fit = [], Design.fit
    monkeypatch.setattr(Design, "fit", lambda self, values: calls.append(1) or fit(self, values))
    model = ct.TimeVarying(ct.SampleCovariance(), bandwidth=30).fit(rows, groups=GROUPS, confounds=confounds)
    model.at(70)
    assert len(calls) == 1
    static = ct.SampleCovariance().fit(rows, groups=GROUPS, confounds=confounds)
    np.testing.assert_allclose(model.confound_coef_, static.confound_coef_)
    np.testing.assert_allclose(model.group_means_, static.group_means_)


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("bandwidth", [30, "auto"])
def test_a_copy_that_regresses_afresh_gives_the_same_estimate(rows_and_confounds, centered, bandwidth):
    rows, confounds = rows_and_confounds
    model = ct.TimeVarying(ct.SampleCovariance(assume_centered=centered), bandwidth=bandwidth)
    estimate = model.fit(rows, groups=GROUPS, confounds=confounds).at(70)
    again = pickle.loads(pickle.dumps(model)).at(70)
    assert estimate.excluded_ == again.excluded_ == [1, 3]
    np.testing.assert_allclose(again.covariance_, estimate.covariance_, atol=1e-12)
    np.testing.assert_allclose(again.location_, estimate.location_, atol=1e-12)
