"""Reference values of the tuning rules that estimators take from theory."""

import numpy as np
import pytest

import covtide as ct
from covtide.families.neighborhood import Neighborhoods
from covtide.moments.base import GivenMoments


def test_ledoit_wolf_weight_and_target():
    rows = [[1, 6, 0], [-1, 0, 1], [2, 3, -1], [0, -9, 1], [-2, 0, -1]]
    fitted = ct.ShrinkageCovariance("linear", standardize=False, independent=True).fit(rows)
    assert fitted.shrinkage_ == pytest.approx(0.498572, abs=1e-6)
    expected = (1 - 0.498572) * np.cov(np.transpose(rows), bias=True) + 0.498572 * 9.333333 * np.eye(3)
    assert fitted.covariance_ == pytest.approx(expected, abs=1e-4)


def test_meinshausen_buhlmann_penalty_is_twice_the_lasso_alpha():
    assert 2 * Neighborhoods().formula(GivenMoments(np.eye(50), np.zeros(50), 100)) == pytest.approx(0.852978, abs=1e-6)
