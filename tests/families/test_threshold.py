from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.families import threshold_rules
from covtide.families.threshold import Threshold
from covtide.moments.base import GivenMoments
from covtide.moments.rows import RowMoments


def test_rules():
    values = np.array([0.9, -1, 1.5, -2, 3, -3.7, 5])
    assert threshold_rules.shrunk(values, 1, "hard").tolist() == [0, -1, 1.5, -2, 3, -3.7, 5]
    assert threshold_rules.shrunk(values, 1, "soft") == pytest.approx([0, 0, 0.5, -1, 2, -2.7, 4])
    assert threshold_rules.shrunk(values, 1, "scad") == pytest.approx([0, 0, 0.5, -1, 4.4 / 1.7, -3.7, 5])


def test_the_floor_of_chen_xu_and_wu():
    moments = GivenMoments(np.array([[1, 0.8, 0.45], [0.8, 1, 0.8], [0.45, 0.8, 1]]), np.zeros(3), 100)
    plain, floored = (Threshold(value=0.5, repair=how).estimate(moments).matrix.dense() for how in (None, "floor"))
    assert np.linalg.eigvalsh(plain)[0] == pytest.approx(-0.131371, abs=1e-6)
    assert np.linalg.eigvalsh(floored)[0] == pytest.approx(0.763763, abs=1e-6)
    assert floored[0] == pytest.approx([1.223783, 0.483523, 0.223783], abs=1e-6)


@given(rule=st.sampled_from(list(threshold_rules.RULES)), standardize=st.booleans(), seed=st.integers(0, 99))
def test_the_curve_is_the_loss_of_each_estimate(rule, standardize, seed):
    rng = np.random.default_rng(seed)
    table = ct.simulate.series(ct.simulate.design("banded", 12), 90, df=4, random_state=rng) * rng.uniform(0.2, 5, 12)
    whole, train, test = (RowMoments(part, np.ones(len(part))) for part in (table, table[:60], table[60:]))
    family = Threshold(rule=rule, standardize=standardize, adaptive="auto", repair=None)
    path = family.scorable_path(whole, "frobenius")[::-9]
    scale = whole.scale if standardize else np.ones(12)
    errors = [(recipe.estimate(train).matrix.dense() - test.dense) / np.outer(scale, scale) for recipe in path]
    expected = np.square(errors).sum(axis=(1, 2)) / 12
    np.testing.assert_allclose(family.path_losses(path, train, test, scale, "frobenius"), expected)


def test_a_sample_of_tiles_predicts_the_whole_curve(monkeypatch):
    table = ct.simulate.wide_chain(2600, 150, 50, random_state=0)
    train, test = (RowMoments(part, np.ones(len(part))) for part in (table[:100], table[100:]))
    path = [replace(Threshold(adaptive=kind), value=u) for kind in (False, True) for u in (0.2, 0.3, 0.4, 0.5, 0.7)]
    exact = path[0].path_losses(path, train, test, np.ones(2600), "frobenius")
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    sampled = path[0].path_losses(path, train, test, np.ones(2600), "frobenius")
    np.testing.assert_allclose(sampled, exact, rtol=0.01)
    np.testing.assert_allclose(sampled - sampled[4], exact - exact[4], rtol=0.1, atol=0.03)


def test_noise_that_the_folds_agree_on_is_not_kept(monkeypatch):
    sigma = ct.simulate.ar1(40, 0.5)
    samples = [ct.simulate.series(sigma, 200, "mixed", random_state=seed) for seed in range(10)]
    plain = ct.ThresholdedCovariance(prewhiten=False, adaptive=False, standardize=False, repair=None)

    def worst_loss():
        return max(ct.norms.frobenius_loss(plain.fit(rows), sigma) for rows in samples)

    cautious = worst_loss()
    monkeypatch.delattr(Threshold, "select")
    assert cautious < 0.6 * worst_loss()
