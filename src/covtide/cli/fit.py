"""`covtide fit`."""

from pathlib import Path

from covtide.cli.options import MACHINE, MODEL, OUTPUT, READING, Machine, Model, Output, Reading


def fit(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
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
    """
    from covtide.cli.job import ESTIMATE_FILES, start

    with start("fit", file, output, reading, machine, ESTIMATE_FILES, model.coords) as job:
        fitted = job.estimator(model).fit(job.data, groups=job.groups)
        job.describe(fitted)
        with job.writing() as folder:
            job.write_fit(fitted, folder)
