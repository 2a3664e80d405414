"""The ways of giving many subjects, and checking that they have the same variables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.memory import TooLargeError
from covtide.data.containers import is_field, time_dimension, unpack
from covtide.data.layout import Layout
from covtide.data.rows import confound_rows, group_codes, matched, split_confounds
from covtide.data.table import Table, without_empty_rows
from covtide.data.vectors import listed
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint, require_if_tall


@dataclass(frozen=True, eq=False)
class Subject:
    """One subject's input, as it was given."""

    name: Any
    X: Any
    runs: Any = None
    confounds: Any = None


@contextmanager
def naming(name: Any) -> Iterator[None]:
    """Put a subject's name in any complaint about its rows."""
    try:
        yield
    except TooLargeError:
        raise
    except ValueError as error:
        raise ValueError(f"Subject {name!r}: {error}") from error


def split_subjects(subjects: Any, groups: Any = None, confounds: Any = None) -> tuple[list[Subject], bool]:
    """Return each subject, and whether they have names and not just positions."""
    if is_field(subjects) and subjects.ndim > 2 and groups is None:
        first = subjects.dims[0]
        if first == "time" or subjects[first].dtype.kind == "M":
            raise ValueError("The first dimension must run over the subjects. For one long field, pass groups.")
        labelled = first in subjects.indexes
        parts = [subjects.isel({first: k}, drop=True) for k in range(len(subjects))]
        subjects = _keyed(subjects.indexes[first], parts) if labelled else parts
    elif isinstance(subjects, pd.Series):
        subjects = _keyed(subjects.index, list(subjects))
    elif isinstance(subjects, np.ndarray) and (subjects.ndim == 3 or (subjects.ndim, subjects.dtype) == (1, object)):
        subjects = list(subjects)
    if isinstance(subjects, Mapping | list | tuple):
        named = isinstance(subjects, Mapping)
        tables = dict(subjects) if isinstance(subjects, Mapping) else dict(enumerate(subjects))
        extras = _for_each("groups", groups, list(tables)), _for_each("confounds", confounds, list(tables))
        found = [Subject(*each) for each in zip(tables, tables.values(), *extras, strict=True)]
    else:
        found, named = _from_one_table(subjects, groups, confounds), True
    if not found:
        raise ValueError("There are no subjects.")
    return found, named


def _keyed(names: pd.Index, tables: list[Any]) -> dict[Any, Any]:
    if not names.is_unique:
        raise ValueError(f"Two subjects have the name {names[names.duplicated()][0]!r}.")
    return dict(zip(names, tables, strict=True))


def _is_names(given: Any) -> bool:
    listed = isinstance(given, list | tuple | pd.Index) and all(isinstance(each, str) for each in given)
    return listed or isinstance(given, str)


def _for_each(what: str, given: Any, names: list[Any]) -> list[Any]:
    """Return what is `given` for each subject. Names of columns hold for all."""
    if given is None or (isinstance(given, str) if what == "groups" else _is_names(given)):
        return [given] * len(names)
    if isinstance(given, Mapping):
        if lacking := [name for name in names if name not in given]:
            raise ValueError(f"{what} has no entry for the subjects {listed(lacking)}.")
        return [given[name] for name in names]
    if len(given) != len(names) or any(np.isscalar(each) for each in given):
        raise ValueError(
            f"With {len(names)} separate tables, {what} needs one entry for each, with a value for each of its rows; "
            "or it may name columns."
        )
    return list(given)


def _from_one_table(X: Any, groups: Any, confounds: Any) -> list[Subject]:
    if groups is None and isinstance(X, pd.DataFrame) and X.index.nlevels > 1:
        X, groups = X.droplevel(0), X.index.get_level_values(0).to_numpy()
    if groups is None:
        raise ValueError(
            "Give the subjects as a list or dict of tables, as an array of subjects × time × variables, or as one "
            "table with groups."
        )
    if (isinstance(X, pd.DataFrame) and _is_names(groups) and len(groups) != len(X)) or isinstance(groups, str):
        X, groups = _without_columns(X, groups)
    runs = None
    if np.ndim(groups) == 2:
        if np.shape(groups)[1] != 2:
            raise ValueError("groups must be the subject of each row, or two columns: the subject and the run.")
        groups, runs = (
            (each for _, each in groups.items()) if isinstance(groups, pd.DataFrame) else np.transpose(groups)
        )
    X, confounds = split_confounds(X, confounds)
    source = unpack(X)
    n = source.values.shape[0]
    codes, names = group_codes(groups, source.index, n)
    assert names is not None
    runs = None if runs is None else np.asarray(matched("groups", runs, source.index))
    effects, effect_names = confound_rows(confounds, source.index, n)
    values, subjects = None if is_field(X) else read(source.values), []
    for name, rows in zip(names, pd.Series(codes).groupby(codes).indices.values(), strict=True):
        if values is None:
            part = X.isel({time_dimension(X): rows})
        elif source.index is None:
            part = values[rows]
        else:
            part = pd.DataFrame(values[rows], source.index[rows], source.columns)
        index = None if source.index is None else source.index[rows]
        own = pd.DataFrame(effects[rows], index, effect_names) if effects.size else None
        subjects.append(Subject(name, part, None if runs is None else runs[rows], own))
    return subjects


def _without_columns(X: Any, names: Any) -> tuple[Any, Any]:
    """Return a frame without the columns that `groups` names, and those."""
    wanted = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in wanted if name not in getattr(X, "columns", ())]:
        raise ValueError(f"groups names columns that the table does not have: {unknown}.")
    taken = np.column_stack([np.asarray(X[name], dtype=object) for name in wanted])
    return X[[name for name in X.columns if name not in wanted]], taken[:, 0] if len(wanted) == 1 else taken


def tables_of(subjects: list[Subject], ingest: Callable[..., Table], layout: Layout | None = None) -> list[Table]:
    """Check each subject with `ingest(X, None, runs, confounds)`, in the variables of `layout` or else of the first."""
    tables, reference = [], "the cohort" if layout else f"subject {subjects[0].name!r}"
    for subject in subjects:
        with naming(subject.name):
            X, runs = subject.X, subject.runs
            if isinstance(runs, str):
                X, runs = _without_columns(X, runs)
            X, confounds = split_confounds(X, subject.confounds)
            table = ingest(X if layout is None else _in_order(X, layout), None, runs, confounds)
        layout = layout or table.layout
        _require_same(table.layout, layout, subject.name, reference)
        labels: dict[str, Any] = {} if table.layout.is_labelled else {"columns": layout.columns, "grid": layout.grid}
        tables.append(without_empty_rows(replace(table, layout=replace(table.layout, **labels))))
    return tables


def require_rows(footprint: Footprint, doing: str, tables: list[Table]) -> None:
    """Refuse subjects whose rows, taken together, make a tall table that is too large to work on."""
    shape = sum(table.series.shape[0] for table in tables), tables[0].series.shape[1]
    require_if_tall(footprint.size(shape, any(table.series.gappy for table in tables)), doing, shape)


def _in_order(X: Any, layout: Layout) -> Any:
    """Return a table with its columns in the order of a layout, if they are the same in another order."""
    source, wanted = unpack(X), layout.columns
    given = source.columns
    if wanted is None or given is None or source.grid is not None or given.equals(wanted):
        return X
    if not (given.is_unique and wanted.is_unique) or len(given.symmetric_difference(wanted, sort=False)):
        return X
    return pd.DataFrame(read(source.values, given.get_indexer(wanted)), source.index, wanted)


def _require_same(given: Layout, wanted: Layout, name: Any, reference: str) -> None:
    """Refuse a subject whose variables are not those of the `reference`."""
    numbered = all(each.names().equals(pd.RangeIndex(each.size)) for each in (given, wanted))
    if given.is_labelled and wanted.is_labelled and not numbered and not given.names().equals(wanted.names()):
        lacks, adds = (a.names().difference(b.names(), sort=False) for a, b in ((wanted, given), (given, wanted)))
        faults = [f"{verb} {listed(names)}" for verb, names in (("lacks", lacks), ("also has", adds)) if len(names)]
        fault = " and ".join(faults) or "has them in another order"
        raise ValueError(f"Subjects need the same variables, but beside {reference}, subject {name!r} {fault}.")
    if given.size != wanted.size:
        raise ValueError(
            f"Subjects need the same variables, but subject {name!r} has {given.size} and {reference} has "
            f"{wanted.size}. Rows must be times, and columns variables."
        )
    sides = (wanted, given, f"subject {name!r}", reference), (given, wanted, reference, f"subject {name!r}")
    for full, short, lacking, having in sides:
        if len(dead := np.setdiff1d(full.kept, short.kept)):
            raise ValueError(
                f"The variables {listed(wanted.names(dead))} are constant or never observed in {lacking}, but vary in "
                f"{having}. Leave out those variables, or the subjects who lack them."
            )
