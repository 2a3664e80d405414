"""`covtide fit`."""

import re
from pathlib import Path
from typing import Any

from covtide.cli.options import MACHINE, MODEL, OUTPUT, READING, Confounds, Machine, Model, Output, Reading, literal


def fit(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    confound: Confounds = (),
    base_point: str | None = None,
    model: Model = MODEL,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Estimate the covariance and precision matrices of a file's columns.

    The default method, best, cross-validates every method over blocks of time and blends the best.

    Parameters
    ----------
    file
        A table (CSV, TSV, Excel, Parquet) or an array (NetCDF, Zarr, .npy, .mat), with time down the rows.
    confound
        A column to regress out of the others, and not to estimate.
    base_point
        The cell of a field whose correlations the report maps, such as lat=0,lon=210; by default the most variable.
    """
    from covtide.cli.job import ESTIMATE_FILES, start

    with start("fit", file, output, reading, machine, ESTIMATE_FILES, model.coords, confound) as job:
        if base_point is not None:
            job.summary["base_point"] = _cell(base_point, job.data)
        fitted = job.fit(job.estimator(model))
        job.describe(fitted)
        with job.writing() as folder:
            job.write_fit(fitted, folder)


def _cell(point: str, data: Any) -> str:
    """Return the name of the cell nearest to a point, before any time is spent on the fit."""
    import numpy as np

    from covtide.data.lookup import variable_position
    from covtide.data.table import ingest

    if data.ndim < 3:
        raise ValueError("--base-point is for gridded fields, and this file holds a table.")
    parts = [part.rpartition("=") for part in re.findall(r"[^,\s]+", point)]
    names, values = [name for name, _, _ in parts], tuple(literal(value) for _, _, value in parts)
    if any(names) and not all(names):
        raise ValueError(f"--base-point takes coordinates, such as lat=0,lon=210 or 0,210; got {point!r}.")
    layout = ingest(data, independent=True).layout
    position = variable_position(dict(zip(names, values, strict=True)) if any(names) else values, layout)
    name = layout.names(np.array([position]))[0]
    if position not in layout.kept:
        raise ValueError(f"The cell at {name} is constant, so it has no correlations. Choose another --base-point.")
    return str(name)
