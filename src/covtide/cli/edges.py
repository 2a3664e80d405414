"""`covtide edges`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

import covtide as ct
from covtide.cli.options import MACHINE, OUTPUT, READING, Confounds, Machine, Output, Reading
from covtide.cli.terminal import say


def edges(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    kind: Literal["partial-correlation", "correlation"] | None = None,
    against: str | None = None,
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
        A partial correlation is the link that remains given all other variables: the default without --against.
    against
        Test the correlation of each variable with one series alone: a column of the file, or a table that holds one
        column over the same times. --transform applies to a column, and not to a separate table.
    fdr
        The false discovery rate at which an edge counts as significant.
    confound
        A column to regress out of the others, and not to test.
    """
    import numpy as np
    import xarray as xr

    from covtide.cli.job import start
    from covtide.data.table import ingest
    from covtide.inference.against import maps_of_tests
    from covtide.io.results.writing import write_table
    from covtide.matrices.strongest import MOST_EDGES

    other = Path(against) if against is not None and Path(against).is_file() else None
    outputs = ["edges.csv", "graph.graphml" if against is None else "maps.nc"]
    with start("edges", file, output, reading, machine, outputs, other, confound) as job:
        series = None if against is None else _series(against, other, job.data)
        flags = {"group_means": reading.group_means, "independent": reading.independent}
        tests = ct.edge_test(job.data, kind, against=series, groups=job.groups, confounds=job.confounds, **flags)
        settings = {**tests.attrs, "fdr": fdr, "confounds": confound, "independent": reading.independent}
        settings |= {} if against is None else {"against": str(tests["source"].iloc[0])}
        layout = ingest(job.data, independent=True).layout if job.data.ndim > 2 else None
        n_pairs = len(tests)
        if against is None and n_pairs > MOST_EDGES:  # sort only the pairs that are written or significant
            last = np.partition(tests["p_value"].to_numpy(), MOST_EDGES)[MOST_EDGES]
            tests = tests[~(tests["p_value"] > last) | (tests["q_value"] <= fdr)]
        tests = tests.sort_values("p_value", kind="stable", ignore_index=True)
        tests["significant"] = tests["q_value"] <= fdr
        found = tests[tests["significant"]]
        job.summary |= {"method": "edge-test", "settings": settings, "n_pairs": n_pairs, "n_edges": len(found)}
        say(f"{len(found):,} of {n_pairs:,} pairs are linked, at a false discovery rate of {fdr:g}.")
        for edge in found.head(5).itertuples():
            say(f"  {edge.source} ~ {edge.target}: {edge.estimate:+.2f} (q = {edge.q_value:.1g})")
        if n_pairs > MOST_EDGES:
            job.notes.append(f"edges.csv holds the {MOST_EDGES:,} pairs with the smallest p-values.")
        with job.writing() as folder:
            write_table(tests.head(MOST_EDGES), folder / "edges.csv")
            if against is None:
                job.write_graph(found, len(found), folder)
            elif layout is not None:
                xr.Dataset(maps_of_tests(tests, layout)).to_netcdf(folder / "maps.nc")
            job.write_report("edges_page", folder, tests, layout)


def _series(name: str, file: Path | None, data: Any) -> Any:
    """Return the column that --against names, or else the table in the file of that name."""
    columns = {str(column): column for column in getattr(data, "columns", ())}
    if name in columns:
        return columns[name]
    if file is None:
        raise ValueError(f"--against names neither a column of the data nor a file: {name!r}.")
    return ct.read(file)
