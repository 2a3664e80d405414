"""`covtide track`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import covtide as ct
from covtide.cli import options
from covtide.cli.terminal import say

_HISTORIES = ("edge_history.csv", "eigenvalue_history.csv", "history.csv")


def track(
    file: Path,
    /,
    *,
    output: options.Output = options.OUTPUT,
    bandwidth: str = "auto",
    kernel: str = "epanechnikov",
    causal: options.Flag = False,
    times: Annotated[int, Parameter(validator=options.POSITIVE)] = 100,
    edges: Annotated[int, Parameter(validator=options.POSITIVE)] = 50,
    confound: options.Confounds = (),
    model: options.Model = options.MODEL,
    reading: options.Reading = options.READING,
    machine: options.Machine = options.MACHINE,
) -> None:
    """Follow a covariance and its graph through time, and write the latest estimate.

    Without --method, the method is chosen by cross-validation.

    Parameters
    ----------
    file
        The data, as for fit.
    bandwidth
        The half-width of the window, in rows or as a span such as 90D.
    kernel
        The shape of the window, such as uniform or exponential (the bandwidth is then a half-life).
    causal
        Use no later row for the estimate at any time.
    times
        How many evenly spaced times the histories have.
    edges
        How many of the strongest edges to follow.
    confound
        A column to regress out of the others, and not to estimate.
    """
    from covtide.cli.job import ESTIMATE_FILES, start
    from covtide.io.results.writing import SAVED_FIT, write_table
    from covtide.io.wording import format_time, listing

    if model.method == "pc":
        raise ValueError("The method pc cannot be followed through time; glasso and neighborhood give graphs that can.")
    if reading.independent:
        raise ValueError("track follows rows in their order, so it has no use for --independent.")
    with start("track", file, output, reading, machine, [*ESTIMATE_FILES, *_HISTORIES], model.coords, confound) as job:
        inner = None if model == options.MODEL else job.estimator(model)
        job.summary.setdefault("method", "auto")
        fitted = ct.TimeVarying(
            inner, bandwidth=options.literal(bandwidth), kernel=kernel, causal=causal, group_means=reading.group_means
        )
        fitted.fit(job.data, groups=job.groups, confounds=job.confounds)
        job.describe(fitted)
        history = fitted.history(times, n_edges=edges)
        frames = (history.edges, history.eigenvalues, history.summary)
        for frame in frames:
            frame.index = job.times(frame.index)
        job.summary["changes"] = changes = [format_time(time) for time in job.times(fitted.changes_)]
        if changes:
            say(f"The covariance changes abruptly at {listing(changes)}.")
        with job.writing() as folder:
            for name, frame in zip(_HISTORIES, frames, strict=True):
                write_table(frame, folder / name, index=True)
            job.write_estimate(latest := fitted.forecast(), folder)
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("track_page", folder, fitted, history, latest, job.times(fitted.times_))
