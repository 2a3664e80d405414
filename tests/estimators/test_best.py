import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

import covtide as ct
from covtide.norms import stein_loss


@pytest.mark.parametrize(("design", "winner"), [("er", "glasso"), ("factor", "factor"), ("chain", "cholesky")])
def test_the_true_structure_wins(design, winner, rng):
    sigma = ct.simulate.design(design, 50, rng)
    rows = ct.simulate.series(sigma, 300, 0.5, random_state=rng)
    fitted = ct.BestCovariance().fit(rows)
    assert fitted.ranking_.candidate[0].startswith(winner)
    assert fitted.ranking_.weight.sum() == pytest.approx(1)
    assert stein_loss(fitted.precision_, sigma) < stein_loss(LedoitWolf().fit(rows).precision_, sigma) / 3


def test_coordinates_are_used(rng):
    order = rng.permutation(60)
    sigma = ct.simulate.design("banded", 60)[np.ix_(order, order)]
    rows = ct.simulate.series(sigma, 60, random_state=rng)
    blind, placed = ct.BestCovariance().fit(rows), ct.BestCovariance(coords=order).fit(rows)
    assert "skipped" in blind.ranking_.set_index("candidate").note["taper"]
    assert stein_loss(placed.precision_, sigma) < 0.8 * stein_loss(blind.precision_, sigma)


def test_a_blend_is_the_weighted_mean_of_its_members_precisions(rng):
    rows = ct.simulate.series(ct.simulate.design("spatial", 50), 80, random_state=rng)
    members = [ct.GraphicalLasso(0.05), ct.ShrinkageCovariance("linear", shrinkage=0.2), ct.GraphicalLasso(0.9)]
    fitted = ct.BestCovariance(members, prewhiten=False, robust=False).fit(rows)
    weights = fitted.ranking_.set_index("candidate").weight[["glasso", "linear shrinkage", "glasso 2"]]
    expected = sum(weight * member.fit(rows).precision_ for weight, member in zip(weights, members, strict=True))
    np.testing.assert_allclose(fitted.precision_, expected, atol=1e-4)


def test_candidates_that_cannot_fit_are_skipped_and_named(rng):
    rows = rng.standard_normal((30, 1500))
    with ct.config(memory_limit=60_000_000):
        fitted = ct.BestCovariance().fit(rows)
    assert "memory" in fitted.ranking_.set_index("candidate").note["glasso"]
    assert np.isfinite(fitted.score(rows))


def test_beats_ledoit_wolf_on_brain_signals(data):
    rows = ct.read(data / "nitime_fmri_timeseries.csv")
    train, test = rows.iloc[:166], rows.iloc[166:]
    assert ct.BestCovariance().fit(train).score(test) > LedoitWolf().fit(train).score(test) + 1
