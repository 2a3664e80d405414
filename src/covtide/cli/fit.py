"""`covtide fit`."""

from pathlib import Path

from covtide.cli.options import MACHINE, MODEL, READING, Machine, Model, Reading


def fit(
    file: Path,
    /,
    *,
    out: Path | None = None,
    model: Model = MODEL,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Estimate the covariance and precision matrices of a file's columns.

    The default method, best, validates every family on held-out blocks of time and blends the winners.

    Parameters
    ----------
    file
        A table (CSV, TSV, Excel, Parquet) or an array (NetCDF, Zarr, .npy, .mat), with time down the rows.
    out
        The folder for the results; NAME-fit by default.
    """
    from covtide.cli.job import ESTIMATE_FILES, start
    from covtide.io.results import write_fit

    with start("fit", file, out, reading, machine, ESTIMATE_FILES, model.coords) as job:
        fitted = job.estimator(model).fit(job.data, groups=job.groups)
        job.describe(fitted)
        with job.writing() as folder:
            job.write_estimate(fitted, folder)
            write_fit(fitted, folder)
