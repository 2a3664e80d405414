"""Graphs for networkx, and as GraphML for Gephi, Cytoscape and igraph."""

import io
import re
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_networkx(source: Any) -> nx.Graph:
    """Return the graph of a fitted estimator, or of a table of edges, for networkx.

    Parameters
    ----------
    source : estimator or DataFrame
        A fitted estimator, or a table of edges with ``source`` and ``target`` columns, as ``edge_test`` returns.

    Returns
    -------
    networkx.Graph
        The table's other columns are attributes of the edges. An estimator's variables are all nodes, with edges or
        without. A ``directed`` column gives a ``DiGraph``, in which an undirected edge runs both ways. A ``lag``
        column gives a ``MultiDiGraph``, with an edge for each lag.

    See Also
    --------
    covtide.adapters.write_graphml : Write the same graph to a file.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 4), 400, random_state=0)
    >>> sorted(ct.adapters.to_networkx(ct.GraphicalLasso(0.35).fit(rows)).edges)
    [(0, 1), (1, 2), (2, 3)]
    """
    is_table = isinstance(source, pd.DataFrame)
    if not (is_table or (hasattr(source, "fit") and hasattr(source, "edges"))):
        raise TypeError(f"Expected a fitted covtide estimator or a table of edges; got {type(source).__name__}.")
    edges = source if is_table else source.edges()
    if not {"source", "target"} <= set(edges.columns):
        raise ValueError(f"A table of edges needs the columns source and target; got {list(edges.columns[:6])}.")
    graph = nx.MultiDiGraph() if "lag" in edges else nx.DiGraph() if "directed" in edges else nx.Graph()
    if not is_table:
        names = source.layout_.names().to_flat_index()
        if not names.is_unique:
            raise ValueError(f"Two variables are both called {names[names.duplicated()][0]!r}. Rename one of them.")
        graph.add_nodes_from(names.tolist())
    # Records hold Python's own numbers, which every writer of networkx accepts.
    for record in edges.to_dict("records"):
        ends = record.pop("source"), record.pop("target")
        graph.add_edges_from([ends] if record.get("directed", True) else [ends, ends[::-1]], **record)
    return graph


def write_graphml(source: Any, path: str | PathLike[str]) -> None:
    """Write a graph as a GraphML file, for Gephi, Cytoscape or igraph.

    Characters that XML cannot hold become U+FFFD.

    Parameters
    ----------
    source : estimator or DataFrame
        A fitted estimator, or a table of edges with ``source`` and ``target`` columns, as ``edge_test`` returns.
    path : str or path-like
        The file to write. One that exists is replaced.

    See Also
    --------
    covtide.adapters.to_networkx : The graph that is written.

    Examples
    --------
    >>> import pathlib, tempfile, networkx as nx, pandas as pd, covtide as ct
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "edges.graphml")
    ...     ct.adapters.write_graphml(pd.DataFrame({"source": ["a"], "target": ["b"]}), path)
    ...     list(nx.read_graphml(path).edges)
    [('a', 'b')]
    """
    graph = to_networkx(source)
    names = {node: _NOT_XML.sub("\ufffd", str(node)) for node in graph}
    if len(set(names.values())) < len(names):
        raise ValueError("Two variables have the same name as text, so GraphML cannot tell them apart. Rename one.")
    content = io.BytesIO()
    nx.write_graphml(nx.relabel_nodes(graph, names), content, named_key_ids=True)
    Path(path).write_bytes(content.getbuffer())
