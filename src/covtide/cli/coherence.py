"""`covtide coherence`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import covtide as ct
from covtide.cli import options
from covtide.cli.terminal import say


def _bands(texts: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    bands = {}
    for text in texts:
        name, _, edges = text.rpartition("=")
        try:
            low, high = map(float, edges.split(":"))
        except ValueError:
            raise ValueError(f"--band takes NAME=LOW:HIGH, such as alpha=8:12; got {text!r}.") from None
        if (name := name or edges) in bands:
            raise ValueError(f"The band {name!r} is given twice.")
        bands[name] = low, high
    return bands


def coherence(
    file: Path,
    /,
    *,
    band: tuple[str, ...],
    rate: Annotated[float | None, Parameter(validator=options.POSITIVE)] = None,
    output: options.Output = options.OUTPUT,
    model: options.Model = options.MODEL,
    reading: options.Reading = options.READING,
    machine: options.Machine = options.MACHINE,
) -> None:
    """Estimate the ordinary, partial and imaginary coherence in bands of frequency.

    The methods are best, sample, shrinkage, factor, taper and glasso, which gives a sparse graph for each band.

    Parameters
    ----------
    file
        The data, as for fit, at evenly spaced times.
    band
        A band as NAME=LOW:HIGH, in cycles per unit of time, such as alpha=8:12. Repeat it for several.
    rate
        The number of rows in a unit of time. By default it comes from a recording, from times that are fractions, or
        from dates less than a second apart (in Hz); otherwise it is 1.
    """
    from covtide.cli.job import axes_of, headline, start
    from covtide.io.results.writing import SAVED_FIT, write_table
    from covtide.matrices.strongest import MOST_EDGES
    from covtide.spectral.bands import rate_of_times
    from covtide.spectral.pairs import pair_table

    if reading.independent:
        raise ValueError("A spectrum needs rows in time order, so --independent has no meaning here.")
    bands, outputs = _bands(band), ["coherence.csv", "power.csv", "edges.csv", SAVED_FIT]
    with start("coherence", file, output, reading, machine, outputs, model.coords) as job:
        rate = rate or rate_of_times(axes_of(job.data)[0])
        say(f"The sampling rate is {rate:g}.")
        fitted = ct.CrossSpectrum(bands, rate, job.estimator(model)).fit(job.data, groups=job.groups)
        described: dict[str, Any] = {}
        for name, (low, high) in fitted.bands_.items():
            settings, count = fitted.at(name).settings_, fitted.n_rows_[name]
            described[name] = {"low": low, "high": high, "n_rows": count, "settings": settings}
            say(f"Fitted {name} ({low:g} to {high:g}) on {count:,} Fourier rows: {headline(settings) or 'sample'}.")
        job.summary |= {"rate": rate, "bands": described}
        pairs = pair_table(fitted, MOST_EDGES)
        singular = pairs["band"][pairs["partial"].isna()].unique().tolist()
        if singular:
            job.notes.append(f"There is no partial coherence in {', '.join(singular)}, where the estimate is singular.")
        if len(pairs) >= MOST_EDGES:
            job.notes.append(f"coherence.csv holds up to {MOST_EDGES:,} pairs for each band, the most coherent.")
        with job.writing() as folder:
            write_table(pairs, folder / "coherence.csv")
            write_table(fitted.power().rename_axis("variable"), folder / "power.csv", index=True)
            if not singular:
                write_table(fitted.edges(), folder / "edges.csv")
            ct.save(fitted, folder / SAVED_FIT)
            job.write_report("coherence_page", folder, fitted, pairs)
