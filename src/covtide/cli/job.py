"""The steps that every command on a file shares: read, transform, diagnose, and write the results."""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import covtide as ct
from covtide.cli.options import OUTPUT, READING, Machine, Model, Output, Reading
from covtide.cli.terminal import say
from covtide.compute.memory import budget
from covtide.compute.tasks import report
from covtide.data.containers import time_dimension
from covtide.data.rows import split_confounds
from covtide.data.table import Table, ingest
from covtide.data.transforms import CHANGES
from covtide.inference.diagnosis import Diagnosis, diagnosis_of, require_room_to_diagnose
from covtide.io.reading import read_with_notes
from covtide.io.results import writing
from covtide.io.results.folders import ResultFolder
from covtide.io.results.writing import SAVED_FIT
from covtide.io.wording import brief, counted, format_time, listing
from covtide.moments.footprint import holding
from covtide.report.gains import FoldComparison
from covtide.solvers.errors import ConvergenceError

# Names that are checked before the work starts; whatever is written is checked again at the end.
ESTIMATE_FILES = ("covariance.csv", "precision.csv", "edges.csv", "graph.graphml", SAVED_FIT)
_MOST_GRAPHML = 100_000  # nodes and edges


@dataclass
class Job:
    """The rows that a command works on, and what is known of them. `summary` becomes summary.json."""

    data: Any
    diagnosis: Diagnosis
    folder: ResultFolder
    summary: dict[str, Any]
    started: float
    output: Output = OUTPUT
    reading: Reading = READING
    groups: Any = None
    confounds: Any = None
    given: Any = None  # the rows as they were read, before any transform
    notes: list[str] = field(default_factory=list)
    table: Table | None = None  # the checked rows, as they were diagnosed and then as they were fitted
    comparison: FoldComparison = field(default_factory=FoldComparison)

    def __post_init__(self) -> None:
        size = {"n_rows": self.diagnosis.n_rows, "n_variables": self.diagnosis.n_variables}
        self.summary = size | self.summary | {"diagnosis": self.diagnosis.gist}

    def coordinates(self, model: Model) -> dict[str, Any]:
        """Return the parameters that --coords stands for."""
        if model.coords is None:
            return {}
        from covtide.io.tables.coordinates import read_coordinates

        if self.data.ndim != 2:
            raise ValueError("--coords is for tables and station data; a gridded field brings its own coordinates.")
        notes: list[str] = []
        coords, metric = read_coordinates(model.coords, axes_of(self.data)[1], notes)
        self.summary["read"]["notes"] += notes
        say(f"  {notes[0]}")
        return {"coords": coords, "metric": metric}

    def times(self, labels: pd.Index) -> pd.Index:
        """Return a fit's labels of rows as the file has them: years or seconds, say, where the fit counts rows."""
        return (axes_of(self.data)[0][labels] if labels.dtype.kind == "i" else labels).rename("time")

    def estimator(self, model: Model, default: str = "best") -> Any:
        """Return the unfitted estimator that the options describe."""
        self.summary["method"] = model.named or default
        estimator = model.estimator(model.named or default, self.reading.independent, self.coordinates(model))
        return estimator if self.reading.group_means else estimator.set_params(group_means=False)

    def fit(self, estimator: Any) -> Any:
        """Fit an estimator to the rows, which are checked again only if it would treat them otherwise."""
        table = self.table
        regressed = self.groups is not None or self.confounds is not None
        if table is None or estimator.assume_centered or (regressed and estimator._robust(table) != "auto"):
            self.table = table = None  # frees its rows first
            self.table = table = estimator._table(self.data, None, self.groups, self.confounds)
        if self.output.report and hasattr(estimator, "solve"):
            return estimator._fit_table(table, self.comparison)
        return estimator._fit_table(table)

    def describe(self, fitted: Any) -> None:
        """Record and print the choices that a fit made."""
        settings = fitted.settings_
        self.summary |= {"settings": settings, "effective_sample_size": getattr(fitted, "effective_sample_size_", None)}
        say(f"Fitted {self.summary['method']}: {headline(settings)}.")

    def write_estimate(self, fitted: Any, folder: Path) -> None:
        """Write the matrices and edges of an estimate, and the graph unless every pair is linked."""
        self.summary["n_edges"] = count = writing.write_estimate(fitted, folder, self.notes)
        p = len(fitted.layout_.kept)
        if count is not None and (count < p * (p - 1) / 2 or not hasattr(fitted, "solve")):
            self.write_graph(fitted, p + count, folder)

    def write_graph(self, source: Any, size: int, folder: Path) -> None:
        """Write an estimator or a table of edges as GraphML, if its nodes and edges are few enough to work with."""
        if size <= _MOST_GRAPHML:
            from covtide.adapters.graph import write_graphml

            write_graphml(source, folder / "graph.graphml")

    def write_fit(self, fitted: Any, folder: Path) -> None:
        """Write all that `covtide fit` does, for the result of `fit`."""
        self.write_estimate(fitted, folder)
        ct.save(fitted, folder / SAVED_FIT)
        self.write_report("fit_page", folder, fitted, self.table, self.comparison.gains)

    def write_report(self, page: str, folder: Path, *results: Any) -> None:
        """Write the page that a function of `covtide.report.pages` makes of the results."""
        if not self.output.report:
            return
        from covtide.report import pages

        try:
            made = getattr(pages, page)(self.summary, self.notes, *results)
        except (ValueError, MemoryError, ConvergenceError) as error:  # no reason to lose the results
            self.notes.append(f"There is no report: {error}")
        else:
            made.write(folder)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield the folder to write to. Its files move into place together, once all are written."""
        with self.folder.writing(self.summary) as scratch:
            report("Writing the results", 0, 1)
            yield scratch
            names = sorted(file.name for file in scratch.iterdir())
            self.summary |= {"notes": self.notes, "seconds": round(time.perf_counter() - self.started, 2)}
        for note in self.notes:
            say(note)
        say(f"Wrote {', '.join(names)} and summary.json to {self.folder.path}")


def headline(settings: dict[str, Any]) -> str:
    """Return the settings that a line has room for."""
    if "weights" in settings:
        return " + ".join(f"{weight:.0%} ({name})" for name, weight in settings["weights"].items())
    shown = {name: value for name, value in settings.items() if name != "method" and np.isscalar(value)}
    return brief(dict(list(shown.items())[:5]))


@contextmanager
def start(
    command: str,
    file: Path,
    output: Output,
    reading: Reading,
    machine: Machine,
    outputs: Iterable[str],
    coords: Path | None = None,
    confound: tuple[str, ...] = (),
) -> Iterator[Job]:
    """Read the file, say what it holds, and yield the job, on the machine that the options describe."""
    started = time.perf_counter()
    out = output.out or Path(f"{file.resolve().name.partition('.')[0]}-{command}")
    folder = ResultFolder(out, command, [file] if coords is None else [file, coords])
    folder.check([*outputs, *["report.html"] * output.report])
    with machine.running(), warnings.catch_warnings(), ExitStack() as stack:
        for kind in (ct.NonstationaryWarning, ct.OutlierWarning):  # the diagnosis below says the same
            warnings.simplefilter("ignore", kind)
        data, notes = read_with_notes(file, reading)
        rows, *columns = axes_of(data)
        dates = rows.get_level_values(-1)
        ends = {"first": dates.min(), "last": dates.max()} if isinstance(dates, pd.DatetimeIndex) else {}
        span = {end: format_time(time) for end, time in ends.items()}
        read = {"file": file.name, "n_rows": len(rows), **span, "notes": notes}
        if reading.groups is not None:
            read["groups"] = reading.groups
        times = f", from {read['first']} to {read['last']}" if "first" in read else ""
        shape = " × ".join(f"{len(axis):,}" for axis in columns)
        width = counted(len(columns[0]), "variable") if data.ndim == 2 else f"{shape} cells"
        say(f"Read {file.name}: {len(rows):,} rows of {width}{times}.")
        for note in notes:
            say(f"  {note}")
        with holding(bytes_held(data)):  # before the rows are transformed and checked, which takes memory too
            require_room_to_diagnose((max(len(rows), 1), data.size // max(len(rows), 1)))
        given = data if command == "fill" else None
        data, groups = transformed(data, reading)
        names = {str(name): name for name in getattr(data, "columns", ())}  # they may be numbers
        data, confounds = split_confounds(data, [names.get(name, name) for name in confound] or None)
        stack.enter_context(holding(bytes_held(data) + bytes_held(confounds)))
        table = ingest(
            data,
            None,
            groups,
            confounds,
            independent=reading.independent,
            group_means=reading.group_means,
            robust="auto",
        )
        diagnosis = diagnosis_of(table)
        refuse_prices(diagnosis, reading)
        if diagnosis.excluded:
            notes.append(f"Left out {listing(diagnosis.excluded)}: constant or never observed.")
            say(f"  {notes[-1]}")
        if data.ndim > 2:
            say(f"  {diagnosis.n_variables:,} cells hold data, and are the variables.")
        say(diagnosis.gist)
        kinds = list(reading.transform or ["none"])
        summary: dict[str, Any] = {"read": read, "transform": kinds if len(kinds) > 1 else kinds[0]}
        if groups is not None:
            summary["group_means"] = reading.group_means
        if confound:
            summary["confounds"] = confound
        job = Job(data, diagnosis, folder, summary, started, output, reading, groups, confounds, given)
        job.table = table if command in ("fit", "fill", "lags") else None
        if job.table is not None and table.means is not None:  # its rows are a copy
            stack.enter_context(holding(bytes_held(data)))
        del table
        yield job


def bytes_held(data: Any) -> float:
    """Return what a table that was read takes in memory. A large array stays on disk, or is read in place from it."""
    size = 8.0 * getattr(data, "size", 0)
    return size if size <= budget() / 2 or (isinstance(data, pd.DataFrame) and not _is_mapped(data)) else 0.0


def _is_mapped(frame: pd.DataFrame) -> bool:
    values: Any = frame.iloc[:, 0].to_numpy()
    while isinstance(values, np.ndarray) and not isinstance(values, np.memmap):
        values = values.base
    return isinstance(values, np.memmap)


def refuse_prices(diagnosis: Diagnosis, reading: Reading, columns: str = "The columns") -> None:
    """Refuse rows that wander, unless the user has chosen a transform."""
    if diagnosis.like_prices and not reading.transform:
        raise ValueError(
            f"{columns} look like prices or random walks (autocorrelation {diagnosis.autocorrelation:.2f}), "
            "whose covariance mostly reflects chance trends. Pass --transform with log-returns, returns, diff, "
            "log, detrend or anomalies, or --transform none to insist on the values as they are."
        )


def axes_of(data: Any) -> list[pd.Index]:
    """Return the labels along each dimension, those of time first."""
    if isinstance(data, pd.DataFrame):
        return data.axes
    return [data.get_index(dim) for dim in dict.fromkeys([time_dimension(data), *data.dims])]


def split_groups(data: Any) -> tuple[Any, Any]:
    """Return the rows that were read, and the run of each: from --groups, or the epoch."""
    if isinstance(data, pd.DataFrame) and data.index.nlevels > 1:
        return data.droplevel(0), data.index.get_level_values(0).to_numpy()
    return data, None


def transformed(data: Any, reading: Reading) -> tuple[Any, Any]:
    data, groups = split_groups(data)
    data = ct.transform(data, reading.transform, groups=groups, period=reading.period)
    if groups is not None and (lost := sum(kind in CHANGES for kind in reading.transform)):
        later = pd.Series(groups).groupby(groups).cumcount().to_numpy() >= lost  # a run's first row has no change
        data, groups = data[later], groups[later]
    return data, groups
