"""A default graph has no edges among independent columns, and its quality does not jump with size or memory."""

import numpy as np
import pytest

import covtide as ct
from covtide.families import components
from covtide.families.levels import chance_level, percolation_errors, percolation_level
from covtide.matrices.repair import repaired
from covtide.moments.base import GivenMoments
from covtide.simulate.cells import cell

METHODS = [ct.GraphicalLasso, ct.Clime, ct.NeighborhoodSelection]


def pairs(fitted):
    edges = fitted.edges()
    return set(zip(edges.source, edges.target, strict=True))


def f1(fitted, sigma):
    found, true = pairs(fitted), set(zip(*np.nonzero(abs(np.triu(np.linalg.inv(sigma), 1)) > 1e-6), strict=True))
    return 2 * len(found & true) / (len(found) + len(true))


@pytest.mark.parametrize(
    ("margin", "dynamics", "n"),
    [
        ("lognormal", "white", 2000),
        ("lognormal", "garch", 2000),
        ("rain", "runs", 2000),
        ("counts", "seasonal", 480),
        ("items", "long_memory", 200),
        ("student", "filtered", 200),
        ("gaussian", "own_ar", 200),
    ],
)
def test_independent_columns_get_no_graph(margin, dynamics, n, rng):
    cells = [cell(margin, dynamics, n, 12, rng) for _ in range(3)]
    for method in (*METHODS, ct.PCAlgorithm):
        fits = [method().fit(each.rows, groups=each.groups, confounds=each.confounds) for each in cells]
        assert sum(len(fitted.edges()) for fitted in fits) <= (6 if method is ct.PCAlgorithm else 3)  # of 198 pairs


def test_pc_keeps_its_level_on_rare_events(rng):
    counts = [len(ct.PCAlgorithm().fit(cell("rare", "white", 200, 20, rng).rows).edges()) for _ in range(15)]
    assert np.mean(counts) < 0.015 * 190


def test_pc_still_joins_rare_events_that_coincide(rng):
    rows = (rng.random((500, 6)) < 0.03) * 1.0
    rows[:250, 1] = rows[:250, 0]
    assert (0, 1) in {tuple(sorted(pair)) for pair in pairs(ct.PCAlgorithm().fit(rows))}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["near_copy", "seasonal"])
def test_lifelike_graphs_are_found(method, name, rng):
    problems = [ct.simulate.lifelike(name, rng) for _ in range(3)]
    assert np.mean([f1(method().fit(each.rows), each.covariance) for each in problems]) > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_a_near_copy_adds_one_edge(method, rng):
    rows = rng.standard_normal((300, 31))
    rows[:, [1, 3]] += 0.6 * rows[:, [2, 4]]
    rows[:, 30] = rows[:, 0] + 0.03 * rows[:, 30]
    found = pairs(method().fit(rows))
    assert {(1, 2), (3, 4), (0, 30)} <= found and len(found) <= 4


@pytest.mark.parametrize("method", METHODS)
def test_a_short_chain_is_neither_lost_nor_buried(method):
    sigma = ct.simulate.design("chain", 30)
    counts = [len(method().fit(ct.simulate.series(sigma, 60, random_state=seed)).edges()) for seed in range(8)]
    assert 20 < min(counts) <= max(counts) < 70


def test_a_step_in_the_mean_does_not_end_the_path_early(rng):
    sigma, step = ct.simulate.design("factor", 6, rng), rng.normal(0, 2, 6)
    rows = ct.simulate.series(sigma, 30_000, random_state=rng) + np.outer(np.arange(30_000) >= 15_000, step)
    with pytest.warns(ct.NonstationaryWarning):
        np.testing.assert_allclose(ct.Clime().fit(rows).covariance_, np.cov(rows.T), atol=0.04)


def test_components_go_below_the_chance_level_where_they_are_joined_already(rng, monkeypatch):
    sigma = 0.8 ** abs(np.subtract.outer(range(200), range(200)))
    tables = [ct.simulate.series(sigma, 60, random_state=rng) for _ in range(4)]
    below = np.mean([f1(ct.GraphicalLasso().fit(rows), sigma) for rows in tables])
    monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", 199)
    above = [ct.GraphicalLasso().fit(rows) for rows in tables]
    assert all(fitted.settings_["pilot_alpha"] < 0.25 for fitted in above)  # chance reaches 0.44
    assert np.mean([f1(fitted, sigma) for fitted in above]) > below - 0.1


@pytest.mark.parametrize("most_clustered", [30, 500])
def test_weak_edges_are_found_as_well_just_above_the_dense_size(most_clustered, rng, monkeypatch):
    sigma = 0.5 ** abs(np.subtract.outer(range(300), range(300)))  # chance reaches 0.46
    tables = [ct.simulate.series(sigma, 60, random_state=rng) for _ in range(2)]
    monkeypatch.setattr(components, "_MOST_CLUSTERED", most_clustered)
    scores = []
    for most_dense in (300, 299):
        monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", most_dense)
        fits = [ct.GraphicalLasso().fit(rows) for rows in tables]
        scores.append(np.mean([f1(fitted, sigma) for fitted in fits]))
    assert scores[1] > scores[0] - 0.03
    assert all(fitted.settings_["largest_component"] < max(most_clustered + 1, 256) for fitted in fits)  # or a bundle


def test_a_given_alpha_is_never_solved_in_clusters(rng, monkeypatch):
    rows = rng.standard_normal((60, 200))
    expected = ct.GraphicalLasso(0.3).fit(rows).precision_
    monkeypatch.setattr("covtide.cutoffs.MOST_DENSE", 199)
    monkeypatch.setattr(components, "_MOST_CLUSTERED", 10)
    np.testing.assert_allclose(ct.GraphicalLasso(0.3).fit(rows).precision_, expected, atol=1e-4)


@pytest.mark.parametrize("most", [1, 7, 60])
def test_clusters_are_those_of_a_plain_single_linkage(most, rng, monkeypatch):
    monkeypatch.setattr(components, "_MOST_CLUSTERED", most)
    values = np.corrcoef(ct.simulate.series(ct.simulate.design("chain", 60), 40, random_state=rng).T)
    moments = GivenMoments(values, np.zeros(60), 40)
    error = percolation_level(moments) / percolation_errors(60)
    least, sure = error * chance_level(60), error * np.sqrt(4 * np.log(60))
    expected = np.arange(60)
    for j, k in sorted(zip(*np.nonzero(np.triu(abs(values), 1) > least), strict=True), key=lambda at: -abs(values[at])):
        both = np.isin(expected, expected[[j, k]])
        if abs(values[j, k]) > sure or both.sum() <= most:
            expected[both] = expected[j]
    labels = components.cluster_labels(moments)
    assert most == 60 or 1 < labels.max() < 59
    np.testing.assert_array_equal(labels == labels[:, None], expected == expected[:, None])


@pytest.mark.parametrize(
    "estimator",
    [ct.ThresholdedCovariance(), ct.ThresholdedCovariance(0.3), ct.TaperedCovariance(), ct.GraphicalLasso()],
    ids=repr,
)
def test_a_memory_limit_gives_the_same_answer_or_none(estimator, rng):
    rows = ct.simulate.series(ct.simulate.design("spatial", 225), 50, random_state=rng)
    expected, outcomes = estimator.fit(rows).covariance_, set()
    for limit in ("20kB", "500kB", "2MB", "3MB", "50MB"):
        try:
            with ct.config(memory_limit=limit):
                estimator.fit(rows)
        except MemoryError:
            outcomes.add("refused")
        else:
            outcomes.add("ran")
            np.testing.assert_allclose(estimator.covariance_, expected, atol=1e-6)
    assert outcomes == {"refused", "ran"}


def test_a_repair_that_does_not_fit_is_refused():
    band = 1.0 * (abs(np.subtract.outer(range(300), range(300))) < 30)
    with ct.config(memory_limit="5MB"), pytest.raises(MemoryError, match="Repairing 300 variables"):
        repaired(band, "auto")
