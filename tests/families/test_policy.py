"""What families share: the policy that a factor model passes on, and the floor of residual variances."""

from dataclasses import replace

import numpy as np
import pytest

import covtide as ct
from covtide.families.clime import ClimeFamily
from covtide.families.factor import Factor
from covtide.families.threshold import Stage, Threshold


@pytest.mark.parametrize("residual", [ClimeFamily(), Threshold(), Threshold(stage=Stage.REPAIRED)])
def test_a_factor_model_stops_as_its_residual_does_and_is_scored_by_likelihood(residual):
    assert Factor(residual=residual).policy == replace(residual.policy, loss="likelihood", from_empty_graph=False)


@pytest.mark.parametrize(
    ("estimator", "noise"),
    [
        (ct.FactorCovariance(), 1e-3),
        (ct.FactorCovariance(n_factors=2, residual=ct.SampleCovariance()), 0),
        (ct.CholeskyPrecision(alpha="auto"), 1e-3),
        (ct.CholeskyPrecision(alpha="auto"), 0),
    ],
)
def test_a_copied_column_keeps_its_small_residual_variance_and_an_inverse(estimator, noise, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 10), 400, random_state=rng)
    rows /= rows.std(axis=0)
    covariance = estimator.fit(np.c_[rows, rows[:, 0] + noise * rng.standard_normal(400)]).covariance_
    difference = covariance[0, 0] + covariance[-1, -1] - 2 * covariance[0, -1]
    assert noise**2 / 2 < difference < 2 * noise**2 + 1e-6
    assert np.linalg.eigvalsh(covariance)[0] > 1e-8
