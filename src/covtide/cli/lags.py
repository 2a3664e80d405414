"""`covtide lags`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

import covtide as ct
from covtide.cli import options
from covtide.cli.terminal import say

_MOST_TESTED = 5_000_000  # links; more would take gigabytes


def lags(
    file: Path,
    /,
    *,
    output: options.Output = options.OUTPUT,
    lags: Annotated[int | None, Parameter(validator=options.POSITIVE)] = None,
    steps: Annotated[int, Parameter(validator=options.POSITIVE)] = 10,
    structure: Literal["auto", "separate", "sparse", "shrunk", "low-rank"] = "auto",
    fdr: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.05,
    model: options.Model = options.MODEL,
    reading: options.Reading = options.READING,
    machine: options.Machine = options.MACHINE,
) -> None:
    """Find what leads what, and forecast the next rows, with a vector autoregression.

    The estimator's options are for the covariance of the one-step errors.

    Parameters
    ----------
    file
        The data, as for fit, at evenly spaced times.
    lags
        How many earlier rows to use; by default, as held-out prediction chooses.
    steps
        How many rows ahead to forecast.
    structure
        How the other series enter: not at all, by a lasso, by a ridge, or through leading components.
    fdr
        The false discovery rate at which a link counts as significant.
    """
    from covtide.cli.job import headline, start
    from covtide.compute.memory import TooLargeError
    from covtide.dynamics.links import links_in
    from covtide.io.results.writing import SAVED_FIT, write_table
    from covtide.matrices.strongest import MOST_EDGES

    if reading.independent:
        raise ValueError("Lags need rows in time order, so --independent has no meaning here.")
    outputs = ["links.csv", "graph.graphml", "forecast.csv", "forecast_std.csv", "forecast.nc", "skill.csv", SAVED_FIT]
    with start("lags", file, output, reading, machine, outputs, model.coords) as job:
        assert job.table is not None
        fitted = ct.VectorAutoregression(
            lags or "auto", job.estimator(model), structure=structure, group_means=reading.group_means
        )
        fitted._fit_table(job.table)
        mean, std = fitted.forecast(steps, return_std=True)
        skill = float(fitted.skill_["skill"].median())
        settings = fitted.settings_ | {"steps": steps, "fdr": fdr}
        job.summary |= {"settings": settings, "innovations": fitted.innovations_.settings_, "median_skill": skill}
        say(f"Fitted a vector autoregression: {headline(fitted.settings_)}.")
        say(f"On held-out rows, the median series has {1 - skill:.0%} of the squared error of persistence.")
        tests = None
        if (count := fitted.lags_ * len(fitted.scale_) ** 2) > _MOST_TESTED:
            job.notes.append(f"The {count:,} possible links are too many to test. Choose fewer variables or lags.")
        else:
            try:
                tests = links_in(job.table, fitted.lags_)
            except TooLargeError as error:  # the lags were not known before, and the fit is worth keeping
                job.notes.append(f"The links were not tested. {error}")
        if tests is not None:
            tests = tests.sort_values("p_value", kind="stable", ignore_index=True)
            tests["significant"] = tests["q_value"] <= fdr
            found = tests[tests["significant"] & (tests["source"] != tests["target"])]
            job.summary |= {"n_tests": len(tests), "n_links": len(found)}
            say(f"{len(found):,} lagged link(s) between different series, at a false discovery rate of {fdr:g}.")
            for link in found.head(5).itertuples():
                say(f"  {link.source} -> {link.target}, lag {link.lag}: {link.estimate:+.2f} (q = {link.q_value:.1g})")
            if job.diagnosis.filtered_rows is not None:
                job.notes.append(
                    "Do not trust these links: a filter mixes later values into earlier ones, and beyond about four "
                    "lags it makes the p-values too small. Test the unfiltered rows if you have them."
                )
            if len(tests) > MOST_EDGES:
                job.notes.append(f"links.csv holds the {MOST_EDGES:,} links with the smallest p-values.")
        with job.writing() as folder:
            if tests is not None:
                write_table(tests.head(MOST_EDGES), folder / "links.csv")
                job.write_graph(found, len(found), folder)
            if fitted.layout_.grid is None:
                write_table(mean, folder / "forecast.csv", index=True)
                write_table(std, folder / "forecast_std.csv", index=True)
            else:
                mean.to_dataset(name="forecast").assign(forecast_std=std).to_netcdf(folder / "forecast.nc")
            write_table(fitted.skill_.rename_axis("variable"), folder / "skill.csv", index=True)
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("lags_page", folder, fitted, tests, job.data, job.groups, mean, std)
