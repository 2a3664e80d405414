from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, sparse, stats
from sklearn.utils.estimator_checks import check_estimator

import covtide as ct
from covtide.solvers.pc.orientation import orient


def plain_skeleton(rows, level):
    """PC-stable, as the textbook has it, each test on its own complete rows."""
    p = rows.shape[1]
    graph = ~np.eye(p, dtype=bool)
    for depth in range(p):
        frozen = graph.copy()
        for i, j in np.argwhere(frozen):
            for others in combinations(set(np.flatnonzero(frozen[i])) - {j}, depth):
                block = rows[:, [i, j, *others]]
                block = block[~np.isnan(block).any(axis=1)]
                inverse = np.linalg.inv(np.corrcoef(block.T))
                score = np.arctanh(abs(inverse[0, 1]) / np.sqrt(inverse[0, 0] * inverse[1, 1]))
                if score * np.sqrt(len(block) - depth - 3) <= stats.norm.isf(level / 2):
                    graph[i, j] = graph[j, i] = False
                    break
    return graph


def random_model(p, rng, density=0.4):
    """weights[a, b] is the effect of a on b."""
    order = rng.permutation(p)
    weights = np.triu(rng.uniform(0.5, 1, (p, p)) * rng.choice([-1, 1], (p, p)) * (rng.random((p, p)) < density), 1)
    return weights[np.ix_(order, order)]


def rows_of(weights, noise):
    return noise @ np.linalg.inv(np.eye(len(weights)) - weights)


def pattern_by_enumeration(dag):
    """The union of all acyclic orientations of the skeleton that have the same v-structures."""

    def v_structures(graph):
        pairs = ((a, c, b) for c in range(len(graph)) for a, b in combinations(np.flatnonzero(graph[:, c]), 2))
        return {(a, c, b) for a, c, b in pairs if not (graph[a, b] or graph[b, a])}

    edges, union, wanted = np.argwhere(dag), np.zeros_like(dag), v_structures(dag)
    for flips in product([1, -1], repeat=len(edges)):
        graph = np.zeros_like(dag)
        for edge, flip in zip(edges, flips, strict=True):
            graph[tuple(edge[::flip])] = True
        if v_structures(graph) == wanted and nx.is_directed_acyclic_graph(nx.DiGraph(graph)):
            union |= graph
    return union


def skeleton(fitted):
    return (fitted.adjacency_ + fitted.adjacency_.T).toarray()


def test_check_estimator():
    excused = {"check_sample_weight_equivalence_on_dense_data": "weights scale rows and never repeat them"}
    check_estimator(ct.PCAlgorithm(), expected_failed_checks=excused, on_skip=None)


@pytest.mark.parametrize(("seed", "gaps", "level"), [(0, 0, 0.01), (1, 0, 0.3), (2, 0.05, 0.05)])
def test_same_skeleton_as_the_textbook(seed, gaps, level):
    rng = np.random.default_rng(seed)
    rows = rows_of(random_model(10, rng, 0.5), rng.standard_normal((400, 10)))
    rows[rng.random(rows.shape) < gaps] = np.nan
    expected = plain_skeleton(rows, level)
    for independent in (True, False):
        fitted = ct.PCAlgorithm(level, independent=independent).fit(rows)
        np.testing.assert_array_equal(skeleton(fitted), expected)
    assert fitted.settings_["depth"] >= 2


def test_a_wide_chain_with_gaps_is_found_when_correlations_pick_the_sets(rng, monkeypatch):
    monkeypatch.setattr("covtide.solvers.pc.skeleton._MOST_READ", 0)
    rows = signal.lfilter([1], [1, -0.9], rng.standard_normal((150, 400)), axis=1)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    found = skeleton(ct.PCAlgorithm().fit(rows))
    assert found.diagonal(1).mean() > 0.97
    assert np.triu(found, 2).sum() < 10


@given(st.integers(0, 10_000))
def test_an_exact_covariance_gives_the_exact_pattern(seed):
    rng = np.random.default_rng(seed)
    weights = random_model(6, rng)
    noise = rng.standard_normal((2000, 6))
    rows = rows_of(weights, np.linalg.qr(noise - noise.mean(axis=0))[0])
    fitted = ct.PCAlgorithm(0.999, independent=True).fit(rows)
    np.testing.assert_array_equal(fitted.adjacency_.toarray(), pattern_by_enumeration(weights != 0))


@given(st.integers(0, 10_000))
def test_the_order_and_units_of_the_columns_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    rows, order = rows_of(random_model(12, rng), rng.standard_normal((80, 12))), rng.permutation(12)
    first, second = (ct.PCAlgorithm(0.1).fit(table) for table in (rows, 7 + rows[:, order] * 10.0**order))
    np.testing.assert_array_equal(first.adjacency_.toarray()[np.ix_(order, order)], second.adjacency_.toarray())
    np.testing.assert_allclose(first.edges().weight, second.edges().weight)
    arrows = first.edges().query("directed")
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(zip(arrows.source, arrows.target, strict=True))))


def test_arrows_that_disagree_are_dropped():
    path = sparse.csr_array(np.eye(4, k=1) + np.eye(4, k=-1))
    assert orient(path, {(0, 1), (2, 1), (1, 2), (3, 2)}) == {(0, 1), (3, 2)}


@pytest.mark.parametrize("shared", [True, False])
def test_the_level_holds_on_persistent_series(shared, rng):
    memory = np.full(100, 0.8) if shared else rng.uniform(0.3, 0.95, 100)
    rows = np.column_stack([signal.lfilter([1], [1, -phi], rng.standard_normal(500))[100:] for phi in memory])
    ours, naive = (len(ct.PCAlgorithm(0.05, max_depth=0, independent=flag).fit(rows).edges()) for flag in (False, True))
    assert 0.035 < ours / 4950 < 0.065 < naive / 4950 / 2


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("most_read", [0, np.inf])
def test_conditional_tests_allow_for_the_dynamics_of_the_residuals(gaps, most_read, rng, monkeypatch):
    """Two unrelated slow series share a fast one, which hides their persistence until it is conditioned on."""
    monkeypatch.setattr("covtide.solvers.pc.skeleton._MOST_READ", most_read)
    kept = 0
    for _ in range(60):
        slow = signal.lfilter([0.44], [1, -0.9], rng.standard_normal((600, 2)), axis=0)[100:]
        fast = rng.standard_normal((500, 1))
        rows = np.c_[slow + 1.5 * fast, fast]
        rows[rng.random(rows.shape) < gaps] = np.nan
        kept += skeleton(ct.PCAlgorithm(0.05).fit(rows))[0, 1]
    assert kept <= 8  # 3 are expected, and about 30 from a test that ignores the dynamics


def test_duplicate_and_constant_columns():
    rows = ct.simulate.series(ct.simulate.design("chain", 3), 300, random_state=0)
    fitted = ct.PCAlgorithm().fit(np.c_[np.ones(300), rows, rows[:, 1]])
    assert fitted.excluded_ == [0]
    assert skeleton(fitted)[[2, 1, 2], [4, 2, 3]].all()


def test_too_many_sets_are_narrowed_to_the_strongest_neighbours(rng, monkeypatch):
    rows = ct.simulate.series(ct.simulate.design("factor", 40, rng), 1500, random_state=rng)
    full, order = ct.PCAlgorithm().fit(rows), rng.permutation(40)
    monkeypatch.setattr("covtide.solvers.pc.skeleton._MOST_TESTS", 6e4)
    narrowed, shuffled = (ct.PCAlgorithm().fit(each) for each in (rows, rows[:, order]))
    assert full.settings_["exhaustive"] and not narrowed.settings_["exhaustive"]
    assert (skeleton(narrowed) & skeleton(full)).sum() > 0.75 * (skeleton(narrowed) | skeleton(full)).sum()
    np.testing.assert_array_equal(skeleton(shuffled), skeleton(narrowed)[np.ix_(order, order)])
    assert ct.PCAlgorithm(max_depth=1).fit(rows).settings_["depth"] == 1


@pytest.mark.parametrize("parameters", [{"level": 0}, {"level": "auto"}, {"max_depth": -1}, {"max_depth": 1.5}])
def test_bad_parameters(parameters, rng):
    with pytest.raises(ValueError, match="must be"):
        ct.PCAlgorithm(**parameters).fit(rng.standard_normal((20, 3)))


@pytest.mark.parametrize("kind", ["plain", "serial", "gappy"])
def test_scanning_whole_rows_finds_the_conditions_that_lists_do(kind, monkeypatch, rng):
    rows = ct.simulate.series(ct.simulate.design("factor", 90), 150, 0.6 * (kind == "serial"), random_state=rng)
    rows[:, 1] = rows[:, 0]
    rows[3:9, 5] = np.nan if kind == "gappy" else rows[3:9, 5]
    monkeypatch.setattr("covtide.solvers.pc.skeleton._MOST_READ", 0)
    patterns = []
    for share in (0, np.inf):
        monkeypatch.setattr("covtide.solvers.pc.skeleton._DENSE_SHARE", share)
        patterns.append(ct.PCAlgorithm(max_depth=1, prewhiten=False).fit(rows).pattern_)
    np.testing.assert_array_equal(patterns[0].pairs, patterns[1].pairs)
    np.testing.assert_allclose(patterns[0].weights, patterns[1].weights)
