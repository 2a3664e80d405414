"""`covtide cohort`."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

import covtide as ct
from covtide.cli import options
from covtide.cli.terminal import say
from covtide.registry import METHODS

_OUTPUTS = "subjects.csv", "features.csv", "tests.csv"


def cohort(
    *files: Path,
    output: options.Output = options.OUTPUT,
    design: Path | None = None,
    test: str | None = None,
    covariate: tuple[str, ...] = (),
    kind: Literal["partial-correlation", "correlation", "tangent"] = "partial-correlation",
    fdr: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.05,
    confound: options.Confounds = (),
    model: options.Model = options.MODEL,
    reading: options.Reading = options.READING,
    machine: options.Machine = options.MACHINE,
) -> None:
    """Estimate a population and each of its subjects, and test which links differ between them.

    Parameters
    ----------
    files
        One file for each subject, in which --groups marks runs; or one file, in which it marks the subjects.
    design
        A table with a header and a row for each subject, whose name is in the first column.
    test
        The column of the design to test, of labels or numbers; by default the second.
    covariate
        A column of the design to hold fixed, such as age or site.
    kind
        What features.csv holds. With correlation, the test compares those too, and else partial correlations.
    fdr
        The false discovery rate at which a difference counts as significant.
    confound
        A column to regress out within each subject, such as motion.
    """
    from covtide.cli.job import ESTIMATE_FILES, Job, bytes_held, refuse_prices
    from covtide.cohort.subjects import split_subjects
    from covtide.io.results.folders import ResultFolder
    from covtide.io.results.writing import SAVED_FIT, write_table
    from covtide.moments.footprint import holding

    if design is None and (test or covariate):
        raise ValueError("--test and --covariate name columns of a --design file, which is not given.")
    if not files or (len(files) == 1 and reading.groups is None):
        raise ValueError("Give a file for each subject, or one file and --groups with the column that names them.")
    if METHODS[model.named or "best"].graph_only:
        raise ValueError(f"{model.named} estimates no strengths for subjects to borrow. Use --method glasso.")
    started, inputs = time.perf_counter(), [*files, *filter(None, (design, model.coords))]
    folder = ResultFolder(output.out or Path("study-cohort"), "cohort", inputs)
    folder.check([*ESTIMATE_FILES, *_OUTPUTS, *["report.html"] * output.report])
    with machine.running(), ExitStack() as stack:
        tables, runs, notes = _read(files, reading)
        stack.enter_context(holding(sum(map(bytes_held, tables.values()))))
        names = {str(name): name for name in getattr(next(iter(tables.values())), "columns", ())}
        given: dict[str, Any] = {"groups": runs, "confounds": [names.get(name, name) for name in confound] or None}
        columns = None if design is None else _design(design, list(tables), test, covariate)
        first = split_subjects(tables, **given)[0][0]
        diagnosis = ct.diagnose(first.X, first.runs, confounds=first.confounds, independent=reading.independent)
        refuse_prices(diagnosis, reading, f"The columns of {first.name}")
        source = files[0].name if len(files) == 1 else f"{len(files):,} files"
        say(f"Read {source}: {len(tables):,} subjects with {diagnosis.n_variables:,} variables.")
        for note in notes:
            say(f"  {note}")
        if columns is not None:
            say(_as_read(*columns))
        summary = {"read": {"file": source, "notes": notes}, "transform": list(reading.transform or ["none"])}
        job = Job(first.X, diagnosis, folder, summary | {"confounds": confound}, started, output, reading)
        study = ct.Cohort(job.estimator(model), kind=kind, confounds=given["confounds"])
        features = study.fit_transform(tables, groups=runs)
        subjects = _describe(study, tables)
        job.summary |= {
            "n_subjects": len(tables),
            "n_rows": int(subjects["rows"].sum()),
            "diagnosis": f"Of the first subject: {diagnosis.gist}",
            "settings": study.settings_,
            "population": study.population_.settings_,
        }
        say(f"Each subject's estimate is {1 - study.settings_['weights']['borrowed']:.0%} its own fit alone.")
        tests = None
        if columns is not None:
            compared = "correlation" if kind == "correlation" else "partial-correlation"
            tests = ct.group_test(tables, *columns, kind=compared, independent=reading.independent, **given)
            job.summary["test"] = {"column": columns[0].name, "covariates": covariate, "fdr": fdr, **tests.attrs}
            tests = tests.sort_values("p_value", kind="stable", ignore_index=True)
            tests["significant"] = tests["q_value"] <= fdr
            found = tests[tests["significant"]]
            job.summary["n_differences"] = len(found)
            say(f"{len(found):,} link(s) depend on {columns[0].name}, at a false discovery rate of {fdr:g}.")
            for link in found.head(5).itertuples():
                say(f"  {link.source} ~ {link.target}: {link.estimate:+.2g} (q = {link.q_value:.1g})")
        with job.writing() as scratch:
            job.write_estimate(study.population_, scratch)
            write_table(subjects, scratch / "subjects.csv")
            write_table(features, scratch / "features.csv", index=True)
            if tests is not None:
                write_table(tests, scratch / "tests.csv")
            ct.save(study, scratch / SAVED_FIT)
            job.write_report("cohort_page", scratch, study, subjects, tests)


def _names(files: tuple[Path, ...]) -> list[str]:
    """Return each file's name without suffixes, or where those repeat, its path from the folder that they share."""
    paths = [file.expanduser().parent.resolve() / file.name for file in files]
    if len(set(paths)) < len(paths):
        raise ValueError(f"{max(paths, key=paths.count).name} is given twice.")
    stems = [path.name.partition(".")[0] for path in paths]
    shared = os.path.commonpath(paths)
    return stems if len(set(stems)) == len(stems) else [path.relative_to(shared).as_posix() for path in paths]


def _read(files: tuple[Path, ...], reading: options.Reading) -> tuple[dict[str, Any], Any, list[str]]:
    """Return the transformed rows and the runs of each subject, and each distinct note on reading them."""
    from covtide.cli.job import transformed
    from covtide.cohort.subjects import naming, split_subjects
    from covtide.io.reading import read_with_notes

    tables, runs = {}, {}
    notes: dict[str, list[str]] = {}
    for name, file in zip(_names(files), files, strict=True):
        with naming(name):
            data, remarks = read_with_notes(file, reading)
            tables[name], runs[name] = transformed(data, reading)
        for remark in remarks:
            notes.setdefault(remark, []).append(name)
    if len(files) == 1:
        subjects = split_subjects(tables[name], runs[name])[0]
        return {str(each.name): each.X for each in subjects}, None, list(notes)
    where = {note: f"{len(names)} files" if len(names) > 1 else names[0] for note, names in notes.items()}
    return tables, runs, [f"In {place}: {note}" for note, place in where.items()]


def _design(path: Path, names: list[str], test: str | None, covariates: tuple[str, ...]) -> tuple[Any, Any]:
    """Return the column to test and those to hold fixed, checked before the long work starts."""
    from covtide.cohort.regression import Model
    from covtide.io.tables.designs import read_design, refuse_stray_text
    from covtide.io.wording import listing

    table = read_design(path, names)
    test = test or table.columns[0]
    if unknown := [name for name in (test, *covariates) if name not in table.columns]:
        raise ValueError(f"{path.name} has no column {listing(unknown)}. It has {listing(table.columns)}.")
    for name in (test, *covariates):
        refuse_stray_text(table[name], path)
    columns = table[test], table[list(covariates)] if covariates else None
    Model.of(*columns, names, True)
    return columns


def _as_read(tested: Any, covariates: Any) -> str:
    """Say which columns of the design count as numbers and which as labels, and what an estimate's sign means."""
    if tested.dtype.kind in "iuf":
        text = f"Testing the slope on {tested.name}, as a number"
    else:
        groups = [f"{label} ({count})" for label, count in tested.value_counts().sort_index().items()]
        text = f"Testing {tested.name}: " + (" less ".join(groups[::-1]) if len(groups) == 2 else ", ".join(groups))
    held = [
        f"{name} (a number)" if column.dtype.kind in "iuf" else f"{name} ({column.nunique()} labels)"
        for name, column in (() if covariates is None else covariates.items())
    ]
    return text + (f", with {', '.join(held)} held fixed." if held else ".")


def _describe(study: Any, tables: dict[str, Any]) -> Any:
    """Return a row for each subject."""
    import numpy as np
    import pandas as pd

    from covtide.data.containers import unpack

    fits = study.subjects_.values()
    columns = {
        "subject": list(tables),
        "rows": [unpack(table).values.shape[0] for table in tables.values()],
        "effective_rows": [each.effective_sample_size_ for each in fits],
        "outliers": [len(each.outliers_) for each in fits],
        "distance": np.linalg.norm(study._features(study.subjects_, "tangent"), axis=1),
    }
    return pd.DataFrame(columns)
