"""`covtide fit`."""

from pathlib import Path

from covtide.cli.options import MACHINE, MODEL, OUTPUT, READING, Confounds, Machine, Model, Output, Reading


def fit(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    confound: Confounds = (),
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
    """
    from covtide.cli.job import ESTIMATE_FILES, start

    with start("fit", file, output, reading, machine, ESTIMATE_FILES, model.coords, confound) as job:
        fitted = job.estimator(model).fit(job.data, groups=job.groups, confounds=job.confounds)
        job.describe(fitted)
        with job.writing() as folder:
            job.write_fit(fitted, folder)
