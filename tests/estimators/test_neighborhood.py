import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import zscore
from sklearn.linear_model import Lasso
from sklearn.utils.estimator_checks import check_estimator

import covtide as ct
from covtide.families import neighborhood


def draw(design, p, n, phi=0.0, seed=0):
    return ct.simulate.series(ct.simulate.design(design, p, seed), n, phi, random_state=seed)


def chain_f1(edges, p):
    return 2 * (edges.target - edges.source == 1).sum() / (len(edges) + p - 1)


def test_check_estimator():
    excused = {"check_sample_weight_equivalence_on_dense_data": "weights scale rows and never repeat them"}
    check_estimator(ct.NeighborhoodSelection(), expected_failed_checks=excused, on_skip=None)


@pytest.mark.parametrize("standardize", [True, False])
def test_same_coefficients_and_graphs_as_scikit_learn(standardize):
    rows = draw("er", 15, 60) * np.linspace(0.5, 2, 15)
    seen, scale = (zscore(rows), rows.std(axis=0)) if standardize else (rows, np.ones(15))
    lasso = Lasso(0.1, tol=1e-12, max_iter=100_000)
    expected = np.array([np.insert(lasso.fit(np.delete(seen, j, 1), seen[:, j]).coef_, j, 0) for j in range(15)])
    chosen = expected != 0
    assert (chosen != chosen.T).any()
    for rule, graph in [("and", chosen & chosen.T), ("or", chosen | chosen.T)]:
        fitted = ct.NeighborhoodSelection(0.1, rule=rule, standardize=standardize).fit(rows)
        np.testing.assert_allclose(fitted.coef_.toarray(), expected * scale[:, None] / scale, atol=1e-7)
        np.testing.assert_array_equal(fitted.adjacency_.toarray(), graph)
        assert len(fitted.edges()) == graph.sum() / 2


def test_without_a_penalty_the_weights_are_the_partial_correlations():
    rows = draw("er", 8, 100)
    edges = ct.NeighborhoodSelection(0).fit(rows).edges()
    expected = ct.SampleCovariance().fit(rows).to_frame("partial-correlation").to_numpy()
    np.testing.assert_allclose(edges.weight, expected[edges.source, edges.target], atol=1e-8)


@pytest.mark.parametrize("phi", [0.0, 0.8, "mixed"])
def test_the_automatic_graph_is_the_chain(phi):
    assert chain_f1(ct.NeighborhoodSelection().fit(draw("chain", 50, 400, phi)).edges(), 50) > 0.95


def test_gaps_groups_and_excluded_columns(rng):
    rows = draw("chain", 20, 600, 0.5)
    rows[rng.random(rows.shape) < 0.15] = np.nan
    frame = pd.DataFrame(np.c_[np.ones(600), rows])
    fitted = ct.NeighborhoodSelection().fit(frame, groups=np.arange(600) // 200)
    assert fitted.excluded_ == [0]
    assert chain_f1(fitted.edges(), 20) > 0.9
    assert fitted.adjacency_[1, 2] and fitted.coef_[1, 2] > 0.3 and not fitted.adjacency_[[0]].nnz


def test_unrelated_persistent_series_get_almost_no_edges():
    draws = (ct.simulate.series(np.eye(20), 200, 0.9, random_state=seed) for seed in range(5))
    assert sum(len(ct.NeighborhoodSelection().fit(rows).edges()) for rows in draws) <= 3


def test_duplicate_columns_are_joined():
    rows = draw("chain", 6, 100)
    assert ct.NeighborhoodSelection().fit(np.c_[rows, rows[:, 2]]).adjacency_[2, 6]


@settings(max_examples=10)
@given(st.sampled_from(["chain", "er", "factor", "spatial"]), st.floats(0.05, 0.7), st.booleans(), st.integers(0, 99))
def test_working_from_the_rows_gives_the_dense_answer(design, alpha, standardize, seed):
    rows = draw(design, 120, 150, seed=seed) * np.linspace(0.7, 1.4, 120)
    estimator = ct.NeighborhoodSelection(alpha, rule="or", standardize=standardize)
    dense, weights = estimator.fit(rows).coef_, estimator.matrix_.graph()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("covtide.cutoffs.MOST_DENSE", 0)
        np.testing.assert_allclose(estimator.fit(rows).coef_.toarray(), dense.toarray(), atol=1e-7)
    np.testing.assert_allclose(estimator.matrix_.graph().toarray(), weights.toarray(), atol=1e-7)


def test_a_neighbour_without_any_correlation_is_found_from_the_rows(monkeypatch, rng):
    """Two causes of one effect are uncorrelated, so no screen of S joins them."""
    monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", 0)
    rows = rng.standard_normal((2000, 60))
    rows[:, 2] = rows[:, 0] + rows[:, 1] + 0.2 * rows[:, 2]
    assert ct.NeighborhoodSelection(0.2).fit(rows).adjacency_[0, 1]


@pytest.mark.parametrize("rule", ["and", "or"])
def test_too_little_memory_for_the_matrix_changes_no_answer(rule):
    rows, estimator = draw("er", 300, 80), ct.NeighborhoodSelection(rule=rule)
    dense = estimator.fit(rows).coef_
    with ct.config(memory_limit="4MB"):
        assert neighborhood.is_wide(300)
        np.testing.assert_allclose(estimator.fit(rows).coef_.toarray(), dense.toarray(), atol=1e-7)
        rows[3, 5] = np.nan
        with pytest.raises(MemoryError, match="with gaps"):
            estimator.fit(rows)


@pytest.mark.parametrize("gaps", [0, 0.05])
@pytest.mark.parametrize("rule", ["and", "or"])
def test_a_sample_of_the_regressions_chooses_as_well_as_all(rule, gaps, rng, monkeypatch):
    rows, estimator = draw("chain", 400, 150), ct.NeighborhoodSelection(rule=rule)
    rows[rng.random(rows.shape) < gaps] = np.nan
    below = chain_f1(estimator.fit(rows).edges(), 400)
    monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", 399)
    monkeypatch.setattr(neighborhood, "_SAMPLED", 100)
    monkeypatch.setattr("covtide.cutoffs.MOST_PAIRWISE", 399)
    assert chain_f1(estimator.fit(rows).edges(), 400) > below - 0.03 > 0.85


def test_a_few_edges_that_the_sample_misses_are_found(rng, monkeypatch):
    monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", 299)
    monkeypatch.setattr(neighborhood, "_SAMPLED", 30)
    rows, (first, second) = rng.standard_normal((200, 300)), np.setdiff1d(range(300), neighborhood._sample(300))[:2]
    rows[:, first] += rows[:, second]
    assert ct.NeighborhoodSelection().fit(rows).edges()[["source", "target"]].to_numpy().tolist() == [[first, second]]
