"""`covtide eof`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import covtide as ct
from covtide.cli import options
from covtide.cli.terminal import say

_PATTERN = {
    "long_name": "orthonormal patterns of the weighted field",
    "units": "1",
    "comment": "Each cell is multiplied by its weight: by default the square root of its area, which is 0 at a pole.",
}
_REGRESSION = {
    "long_name": "change in the field for one standard deviation of each score",
    "comment": "Not weighted, and in the units of the field after any transform.",
}


def eof(
    file: Path,
    /,
    *,
    output: options.Output = options.OUTPUT,
    modes: Annotated[int | None, Parameter(alias="--n-modes", validator=options.POSITIVE)] = None,
    rotation: Literal["varimax"] | None = None,
    area_weights: bool = True,
    standardize: options.Flag = False,
    confound: options.Confounds = (),
    model: options.Model = options.MODEL,
    reading: options.Reading = options.READING,
    machine: options.Machine = options.MACHINE,
) -> None:
    """Find the leading patterns of a field (empirical orthogonal functions, or principal components).

    Without --method they are those of the sample covariance. Give --variable several times for joint patterns.

    Parameters
    ----------
    file
        The data, as for fit.
    modes
        How many patterns to keep; by default, those that stand above the noise.
    rotation
        Rotate the patterns that are kept into regional ones; give --modes too.
    area_weights
        Weight each cell by its area, where there are latitudes.
    standardize
        Divide each variable by its standard deviation first.
    confound
        A column to regress out of the others, and not to estimate.
    """
    from covtide.cli.job import start
    from covtide.io.arrays.images import write_like_input
    from covtide.io.results.writing import SAVED_FIT, by_mode, write_table
    from covtide.io.wording import counted

    outputs = ["modes.csv", "scores.csv", "patterns.csv", "regression.csv", "patterns.nc", SAVED_FIT]
    with start("eof", file, output, reading, machine, outputs, model.coords, confound) as job:
        job.summary["method"] = "sample"
        covariance = None if model == options.MODEL else job.estimator(model, "taper" if model.coords else "sample")
        fitted = ct.EOF(modes or "auto", covariance, "auto" if area_weights else None, standardize=standardize)
        data = _fields(job.data) if len(reading.variable) > 1 and job.data.ndim > 2 else job.data
        fitted.set_params(rotation=rotation, independent=reading.independent, group_means=reading.group_means)
        fitted.fit(data, groups=job.groups, confounds=job.confounds)
        table = fitted.summary()
        settings: dict[str, Any] = {"n_modes": len(table), "area_weights": area_weights, "standardize": standardize}
        settings |= {"rotation": rotation} if rotation else {}
        job.summary["settings"] = getattr(fitted.estimator_, "settings_", {}) | settings
        job.summary |= {"explained_variance_ratio": table["ratio"], "n_significant": fitted.n_significant_}
        job.summary["null_hypothesis"] = fitted.null_hypothesis_
        shares = ", ".join(f"{share:.1%}" for share in table["ratio"].head(5)) + " and less" * (len(table) > 5)
        say(f"Kept {counted(len(table), 'mode')}, with {table['ratio'].sum():.1%} of the variance: {shares}.")
        when = " before rotation" * bool(rotation)
        say(f"Significant{when}: {fitted.n_significant_}, against {fitted.null_hypothesis_}.")
        with job.writing() as folder:
            write_table(table, folder / "modes.csv", index=True)
            write_table(by_mode(fitted.scores_), folder / "scores.csv", index=True)
            write_like_input(fitted.maps_, file, folder / "patterns")
            _write_patterns(fitted, folder)
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("eof_page", folder, fitted)


def _fields(stacked: Any) -> Any:
    """Return a Dataset of the fields that were read together, each with its units."""
    fields = stacked.to_dataset("variable")
    for name, field in fields.items():
        if units := stacked.attrs.get(f"{name}_units"):
            field.attrs["units"] = units
    return fields


def _write_patterns(fitted: Any, folder: Path) -> None:
    import xarray as xr

    from covtide.io.results.writing import by_mode, write_table

    maps, slopes = fitted.maps_, fitted.regression_maps_
    pattern = _PATTERN | ({"long_name": "rotated unit patterns of the weighted field"} if fitted.rotation else {})
    if fitted.fields_ is None and fitted.layout_.grid is None:
        write_table(by_mode(maps), folder / "patterns.csv", index=True)
        write_table(by_mode(slopes), folder / "regression.csv", index=True)
        return
    if not isinstance(maps, dict):
        fields = {"patterns": maps.assign_attrs(pattern), "regression": slopes.assign_attrs(_REGRESSION)}
    else:
        fields = {name: each.assign_attrs(pattern) for name, each in maps.items()}
        fields |= {f"{name}_regression": each.assign_attrs(_REGRESSION) for name, each in slopes.items()}
    xr.Dataset(fields).to_netcdf(folder / "patterns.nc")
