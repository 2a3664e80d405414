import networkx as nx
import numpy as np
import pandas as pd
import pytest

import covtide as ct
from covtide.adapters.graph import to_networkx, write_graphml


@pytest.fixture
def frame(rng):
    rows = rng.standard_normal((1000, 6))
    rows[:, 1] += rows[:, 0] + rows[:, 2]
    rows[:, 4] += rows[:, 3]
    return pd.DataFrame(rows, columns=["a", "<b>&", "c", "d", "é", "alone"])


def test_an_estimator_keeps_its_isolated_variables_and_weights(frame, tmp_path):
    fitted = ct.GraphicalLasso(0.2).fit(frame)
    write_graphml(fitted, tmp_path / "graph.graphml")
    for graph in (to_networkx(fitted), nx.read_graphml(tmp_path / "graph.graphml")):
        assert not graph.is_directed()
        expected = fitted.to_frame("partial-correlation") - np.eye(6)
        pd.testing.assert_frame_equal(nx.to_pandas_adjacency(graph), expected)


def test_an_undirected_edge_of_a_pattern_runs_both_ways(frame):
    graph = to_networkx(ct.PCAlgorithm(0.001).fit(frame))
    arrows = {("a", "<b>&"): True, ("c", "<b>&"): True, ("d", "é"): False, ("é", "d"): False}
    assert nx.get_edge_attributes(graph, "directed") == arrows


def test_the_columns_of_a_table_become_attributes(frame, tmp_path):
    tests = ct.edge_test(frame.rename(columns={"a": "a\x00"})).query("q_value < 1e-6")
    write_graphml(tests, tmp_path / "graph.graphml")
    graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert graph.number_of_edges() == 4
    assert graph.edges["a\ufffd", "<b>&"] == tests.drop(columns=["source", "target"]).iloc[0].to_dict()


def test_bad_input_writes_nothing(frame, tmp_path):
    twins = ct.GraphicalLasso(0.2).fit(frame.set_axis(list("aabcde"), axis=1))
    for source, message in [(frame, "source and target"), (twins, "both called")]:
        with pytest.raises(ValueError, match=message):
            write_graphml(source, tmp_path / "graph.graphml")
    with pytest.raises(TypeError, match="estimator or a table"):
        to_networkx(np.eye(2))
    assert not list(tmp_path.iterdir())
