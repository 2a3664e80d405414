"""`covtide fill`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from covtide.cli.options import MACHINE, MODEL, OUTPUT, READING, Confounds, Machine, Model, Output, Reading
from covtide.cli.terminal import say

_RESULTS = 2  # copies of the table that are held beside those of filling: as read, and as transformed


def fill(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    confound: Confounds = (),
    model: Model = MODEL,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Fill the missing values of a file, and give the standard error of each.

    Observed values never change. With --transform the gaps are filled on that scale, and written in the file's units.

    Parameters
    ----------
    file
        The data, as for fit.
    confound
        A column that helps to predict the others, and is not filled itself.
    """
    import numpy as np

    import covtide as ct
    from covtide.cli.job import start
    from covtide.data.inversion import check_invertible
    from covtide.estimators.imputing import FILLING
    from covtide.io.results.filled import filled_files, write_filled
    from covtide.io.results.writing import SAVED_FIT
    from covtide.io.wording import counted
    from covtide.registry import METHODS

    check_invertible(reading.transform)
    if model.named and METHODS[model.named].graph_only:
        raise ValueError(f"The method {model.named} gives only a graph, but filling needs a covariance.")
    outputs = [*filled_files(file), SAVED_FIT]
    with start("fill", file, output, reading, machine, outputs, model.coords, confound) as job:
        assert job.table is not None
        replace(FILLING, copies=FILLING.copies + _RESULTS).require("Filling", job.table.series)
        fitted = job.fit(job.estimator(model))
        job.describe(fitted)
        filled, errors, lags = _filled(fitted, job.given, job.confounds, reading)
        left = int(np.isnan(filled.to_numpy()).sum())
        count = int(np.isnan(job.given.to_numpy()).sum()) - left
        job.summary |= {"n_filled": count, "n_left_missing": left, "lags": lags}
        sources = f"their own rows and {counted(lags, 'row')} on each side" if lags else "their own rows"
        say(f"Filled {counted(count, 'value')}, from {sources}." if count else "There was no gap to fill.")
        if left:
            causes = "masked, never observed" + " or lacking a confound" * bool(confound)
            job.notes.append(f"Left {counted(left, 'value')} missing: {causes}.")
        with job.writing() as folder:
            write_filled(filled, errors, file, reading, folder, job.notes)
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("fit_page", folder, fitted, job.table, job.comparison.gains)


def _filled(fitted: Any, given: Any, confounds: Any, reading: Reading) -> tuple[Any, Any, int]:
    """Return the rows that were read with their gaps filled, the errors likewise, and the number of lags used."""
    import covtide as ct
    from covtide.cli.job import split_groups
    from covtide.data.containers import unpack
    from covtide.data.inversion import untransformed
    from covtide.data.labelling import like_table, with_gaps_filled
    from covtide.moments.columns import read

    data, groups = split_groups(given)
    rows = ct.transform(data, reading.transform, groups=groups, period=reading.period)
    (filled, std), lags = fitted._impute_rows(rows, True, groups, None if confounds is None else list(confounds))
    if confounds is not None:
        std = std.reindex_like(filled).fillna(0 * filled)
    source, (filled, std) = unpack(data), (read(unpack(each).values) for each in (filled, std))
    values = read(source.values)
    filled, std = untransformed(filled, std, values, reading.transform, source.index, groups, reading.period)
    return with_gaps_filled(given, like_table(given, filled)), like_table(given, std), lags
