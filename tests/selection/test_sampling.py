"""Tuning on some of the folds or variables gives about what tuning on all of them does."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import covtide as ct
from covtide.data.table import ingest
from covtide.families.components import falls_into_clusters
from covtide.families.glasso import Glasso
from covtide.moments.rows import RowMoments
from covtide.norms import stein_loss
from covtide.selection.folds import blocked_splits, make_folds
from covtide.selection.losses import likelihood
from covtide.selection.sampling import linked_variables
from covtide.selection.screening import on_all_folds, screening
from covtide.selection.search import Search


def correlations(rows):
    return RowMoments(rows, np.ones(len(rows))).standardized


def search_of(rows):
    series = ingest(rows).series
    whole = series.moments()
    return Search(whole, make_folds(series, blocked_splits(series), whole), likelihood)


def test_a_screened_trial_is_completed_to_its_loss_on_all_folds(rng):
    search = search_of(ct.simulate.series(ct.simulate.design("er", 20, rng), 200, 0.0, random_state=rng))
    screen = screening(search)
    assert len(screen.folds) == 2
    completed = on_all_folds(search, screen, screen.tune(Glasso()))
    plain = search.attempt(completed.family, [None] * 6)
    assert completed.loss == pytest.approx(plain.loss, abs=1e-3)
    for ours, expected in zip(completed.estimates, plain.estimates, strict=True):
        np.testing.assert_allclose(ours.matrix.dense(), expected.matrix.dense(), atol=0.03)


@pytest.mark.parametrize(("design", "n"), [("chain", 200), ("spatial", 2000), ("factor", 60)])
def test_a_quick_search_finds_the_minimum_in_fewer_steps(design, n, rng):
    rows = ct.simulate.series(ct.simulate.design(design, 25, rng), n, 0.0, random_state=rng)
    full, quick = search_of(rows), search_of(rows)
    quick.quick = True
    assert quick.tune(Glasso()).loss < full.tune(Glasso()).loss + 2 * full.min_gain(Glasso())
    assert len(quick.curve) < len(full.curve)


def test_linked_variables_follow_the_graph_beneath_common_factors(rng):
    chain = ct.simulate.series(ct.simulate.design("chain", 600, rng), 300, 0.0, random_state=rng)
    order = rng.permutation(600)
    rows = chain[:, order] + rng.standard_normal((300, 2)) @ rng.standard_normal((2, 600))
    chosen = np.sort(order[linked_variables(correlations(rows), 150)])
    assert np.mean(np.diff(chosen) == 1) > 0.7  # a quarter, for a random sample


def test_clusters_are_refused_where_they_would_cut_real_edges(rng, monkeypatch):
    monkeypatch.setattr("covtide.families.components._MOST_CLUSTERED", 60)
    assert falls_into_clusters(correlations(ct.simulate.wide_chain(400, 300, 20, rng)))
    assert not falls_into_clusters(correlations(ct.simulate.wide_chain(400, 300, 400, rng)))


@pytest.mark.parametrize(
    ("estimator", "design"),
    [(ct.GraphicalLasso, "chain"), (ct.GraphicalLasso, "factor"), (ct.Clime, "chain"), (ct.BestCovariance, "er")],
)
def test_a_sample_of_variables_tunes_as_well_as_all(estimator, design, rng, monkeypatch):
    sigma = ct.simulate.design(design, 200, rng)
    rows = ct.simulate.series(sigma, 200, 0.0, random_state=rng)
    full = estimator().fit(rows)
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 199)
    sampled = estimator().fit(rows)
    assert stein_loss(sampled.precision_, sigma) < 1.2 * stein_loss(full.precision_, sigma)


def test_a_sample_confirms_none_of_its_own_chance_links(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 150)
    assert len(ct.GraphicalLasso().fit(rng.standard_normal((100, 600))).edges()) <= 2


def test_a_given_number_of_factors_stays(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_FULLY_SEARCHED", 100)
    rows = ct.simulate.series(ct.simulate.design("factor", 120, rng), 200, 0.0, random_state=rng)
    assert ct.FactorCovariance(1, residual=ct.GraphicalLasso()).fit(rows).n_factors_ == 1


def test_a_large_field_is_left_to_the_cheap_families(rng, monkeypatch):
    smooth = gaussian_filter(rng.standard_normal((60, 24, 24)), (0, 1, 1)) + 0.05 * rng.standard_normal((60, 24, 24))
    field = xr.DataArray(smooth, dims=("time", "y", "x"))
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_FOLD", 500)
    every = ct.BestCovariance().fit(field).ranking_.set_index("candidate")
    assert set(every.loss.dropna().index) == {"vecchia", "shrinkage", "linear shrinkage", "factor"}
    monkeypatch.setattr("covtide.cutoffs.MOST_CONTESTED", 575)
    sampled = ct.BestCovariance().fit(field).ranking_.set_index("candidate")
    assert sampled.index[0] == "vecchia"
    assert sampled.loss["shrinkage"] != every.loss["shrinkage"]
    assert sampled.loss["shrinkage"] == pytest.approx(every.loss["shrinkage"], abs=0.1)


@pytest.mark.parametrize("most_cubic", [1000, 100])
def test_a_blend_does_not_finish_candidates_that_cannot_help(most_cubic, rng, monkeypatch):
    rows = gaussian_filter(rng.standard_normal((160, 12, 12)), (0, 2, 2)).reshape(160, -1)[:, rng.permutation(144)]
    rows += 0.003 * rng.standard_normal(rows.shape)
    (rows, later), finished = np.split(rows, [60]), []

    def counted(*arguments):
        finished.append(arguments)
        return on_all_folds(*arguments)

    monkeypatch.setattr("covtide.selection.blending.on_all_folds", counted)
    with monkeypatch.context() as patch:
        patch.setattr("covtide.selection.blending._CHANCE", np.inf)
        full = ct.BestCovariance().fit(rows)
    assert len(finished) == 5
    finished.clear()
    monkeypatch.setattr("covtide.cutoffs.MOST_CUBIC_PER_TRIAL", most_cubic)
    quick = ct.BestCovariance().fit(rows)
    assert len(finished) < 5
    assert quick.score(later) > full.score(later) - 0.03 * 144
    assert set(quick.ranking_.candidate) == set(full.ranking_.candidate)


@pytest.mark.parametrize("loss", ["likelihood", "frobenius"])
def test_candidates_are_compared_in_the_same_units(loss, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", 20, rng), 200, 0.0, random_state=rng)
    best = ct.BestCovariance([ct.GraphicalLasso(standardize=False), ct.ShrinkageCovariance()], loss=loss)
    small, large = (best.fit(unit * rows).ranking_.set_index("candidate").behind for unit in (1, 100))
    assert large.to_dict() == pytest.approx(small.to_dict(), abs=1e-3)
