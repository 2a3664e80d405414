"""`covtide edges`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

import covtide as ct
from covtide.cli.options import MACHINE, OUTPUT, READING, Confounds, Machine, Output, Reading
from covtide.cli.terminal import say


def edges(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    kind: Literal["partial-correlation", "correlation"] = "partial-correlation",
    fdr: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.05,
    confound: Confounds = (),
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Test every pair of variables for a link, allowing for autocorrelation.

    Parameters
    ----------
    file
        The data, as for fit.
    kind
        A partial correlation is the link that remains given all other variables.
    fdr
        The false discovery rate at which an edge counts as significant.
    confound
        A column to regress out of the others, and not to test.
    """
    from covtide.cli.job import start
    from covtide.io.results.writing import write_table
    from covtide.matrices.strongest import MOST_EDGES

    with start("edges", file, output, reading, machine, ["edges.csv", "graph.graphml"], confound=confound) as job:
        flags = {"group_means": reading.group_means, "independent": reading.independent}
        tests = ct.edge_test(job.data, kind, groups=job.groups, confounds=job.confounds, **flags)
        settings = {**tests.attrs, "kind": kind, "fdr": fdr, "confounds": confound, "independent": reading.independent}
        tests = tests.sort_values("p_value", kind="stable", ignore_index=True)
        tests["significant"] = tests["q_value"] <= fdr
        found = tests[tests["significant"]]
        job.summary |= {"method": "edge-test", "settings": settings, "n_pairs": len(tests), "n_edges": len(found)}
        say(f"{len(found):,} of {len(tests):,} pairs are linked, at a false discovery rate of {fdr:g}.")
        for edge in found.head(5).itertuples():
            say(f"  {edge.source} ~ {edge.target}: {edge.estimate:+.2f} (q = {edge.q_value:.1g})")
        if len(tests) > MOST_EDGES:
            job.notes.append(f"edges.csv holds the {MOST_EDGES:,} pairs with the smallest p-values.")
        with job.writing() as folder:
            write_table(tests.head(MOST_EDGES), folder / "edges.csv")
            job.write_graph(found, len(found), folder)
            job.write_report("edges_page", folder, tests)
