"""`covtide eof`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from covtide.cli.options import (
    MACHINE,
    MODEL,
    OUTPUT,
    POSITIVE,
    READING,
    Confounds,
    Flag,
    Machine,
    Model,
    Output,
    Reading,
)
from covtide.cli.terminal import say


def eof(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    modes: Annotated[int | None, Parameter(alias="--n-modes", validator=POSITIVE)] = None,
    area_weights: bool = True,
    standardize: Flag = False,
    confound: Confounds = (),
    model: Model = MODEL,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Find the leading patterns of a field (empirical orthogonal functions, or principal components).

    Without --method they are those of the sample covariance. Give --variable several times for joint patterns.

    Parameters
    ----------
    file
        The data, as for fit.
    modes
        How many patterns to keep; by default, those that stand above the noise.
    area_weights
        Weight each cell by its area, where there are latitudes.
    standardize
        Divide each variable by its standard deviation first.
    confound
        A column to regress out of the others, and not to estimate.
    """
    import covtide as ct
    from covtide.cli.job import start
    from covtide.io.images import write_like_input
    from covtide.io.results import SAVED_FIT, by_mode, write_table
    from covtide.io.wording import counted

    outputs = ["modes.csv", "scores.csv", "patterns.csv", "patterns.nc", SAVED_FIT]
    with start("eof", file, output, reading, machine, outputs, model.coords, confound) as job:
        job.summary["method"] = "sample"
        covariance = None if model == MODEL else job.estimator(model, "taper" if model.coords else "sample")
        fitted = ct.EOF(modes or "auto", covariance, "auto" if area_weights else None, standardize=standardize)
        data = job.data.to_dataset("variable") if len(reading.variable) > 1 and job.data.ndim > 2 else job.data
        fitted.set_params(independent=job.independent, group_means=job.group_means)
        fitted.fit(data, groups=job.groups, confounds=job.confounds)
        table = fitted.summary()
        settings = {"n_modes": len(table), "area_weights": area_weights, "standardize": standardize}
        job.summary["settings"] = getattr(fitted.estimator_, "settings_", {}) | settings
        job.summary |= {"explained_variance_ratio": table["ratio"], "n_significant": fitted.n_significant_}
        shares = ", ".join(f"{share:.1%}" for share in table["ratio"].head(5)) + " and less" * (len(table) > 5)
        say(f"Kept {counted(len(table), 'mode')}, with {table['ratio'].sum():.1%} of the variance: {shares}.")
        with job.writing() as folder:
            write_table(table, folder / "modes.csv", index=True)
            write_table(by_mode(fitted.scores_), folder / "scores.csv", index=True)
            _write_patterns(fitted, folder)
            write_like_input(fitted.maps_, file, folder / "patterns")
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("eof_page", folder, fitted)


def _write_patterns(fitted: Any, folder: Path) -> None:
    import xarray as xr

    from covtide.io.results import by_mode, write_table

    maps = fitted.maps_
    if fitted.fields_ is None and fitted.layout_.grid is None:
        write_table(by_mode(maps), folder / "patterns.csv", index=True)
    else:
        xr.Dataset(maps if isinstance(maps, dict) else {"patterns": maps}).to_netcdf(folder / "patterns.nc")
