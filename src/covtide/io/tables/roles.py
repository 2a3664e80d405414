"""Giving each column of a table its role: a variable, the time, the group, or nothing."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.io.checks import check_codes, check_header, check_orientation
from covtide.io.options import ReadOptions
from covtide.io.results.formulas import unescape
from covtide.io.tables.columns import RawTable
from covtide.io.tables.detection import IDENTIFIER
from covtide.io.tables.long_form import select_columns, to_wide
from covtide.io.tables.times import find_times
from covtide.io.wording import listing

# RUN is a ticker.
_KEY = re.compile(rf"{IDENTIFIER.pattern}|(?i:subject|session|trial|participant|index|sample)|run|Run")


def to_frame(table: RawTable, options: ReadOptions, notes: list[str], numbered: bool = False) -> pd.DataFrame:
    """Return the variables, in order of time. With groups, the index is the group and then the time.

    If `numbered`, each value is replaced by the number of the table's cell that holds it, counting along the rows.
    """
    cells = np.arange(table.values.size, dtype=float).reshape(table.values.shape) if numbered else table.values
    if options.transpose is None and table.names:
        check_header(table.names)
    dropped = {j for name in options.drop for j in table.matching(name, "drop")}
    group = None if options.groups is None else table.find(options.groups, "groups")
    free = [j for j in range(table.values.shape[1]) if j not in dropped and j != group]
    if _is_labelled_matrix(table):
        assert table.names is not None
        return pd.DataFrame(cells[:, 1:], table.names[1:], table.names[1:])
    times, timing = find_times(table, free, group, options, notes)
    variables, labels = _variables(table, [j for j in free if j not in timing], notes)
    rows = _data_rows(table, times, variables, notes)
    _refuse_bad_cells(table, timing[:1] + variables, rows)

    is_key = 0 in free and 0 not in variables and _KEY.fullmatch(table.name(0)) is not None
    index = _index(table, times, rows, 0 in labels or is_key)
    if len(timing) > (times is not None and times.dtype.kind == "M"):
        notes.append(
            f"Took the column(s) {listing(map(table.name, timing))} for times or row numbers, not for variables."
        )
    adjacent = len(variables) == variables[-1] + 1 - variables[0]  # then nothing is copied
    values = cells[rows[0] : rows[-1] + 1, slice(variables[0], variables[-1] + 1) if adjacent else variables]
    frame = pd.DataFrame(values, index, _names(table, variables, notes), copy=False)
    frame = frame if numbered else options.masked(frame)
    if group is not None:
        groups, title = table.column(group).iloc[rows], table.name(group)
        if groups.isna().any():
            raise ValueError(f"Line {groups.isna().idxmax()} has no value in {title!r}, the column of groups.")
        frame = frame.set_axis(pd.MultiIndex.from_arrays([_whole(groups).rename(title), frame.index]))
    if times is not None and not frame.index.is_unique:
        keys = labels + [j for j in free[:5] if j not in labels and j not in timing]
        frame, key = to_wide(frame, table, keys, rows, options, notes)
        labels = [j for j in labels if j != key]
    elif options.variable:
        frame = select_columns(frame, table, variables, options.variable)
    if labels:
        notes.append(f"Left out the text column(s) {listing(map(table.name, labels))}.")
    if times is not None:
        frame = _in_order(frame, notes)
    if numbered:
        return frame
    check_codes(frame.to_numpy(), frame.columns, options)
    if options.transpose is None and (times is None or times.dtype.kind != "M"):
        check_orientation(frame, notes)
    return frame


def _is_labelled_matrix(table: RawTable) -> bool:
    """Whether the rows carry the columns' names, as in covariance.csv; they may be numbers, and are not times."""
    if not table.names or len(table.names) != len(table.values) + 1 or table.names[0] or set(table.text) - {0}:
        return False
    if 0 in table.text:
        return [unescape(str(name)) for name in table.text[0]] == table.names[1:]
    first = pd.to_numeric(pd.Series(table.names[1:]), errors="coerce").to_numpy()
    return bool(((first == table.values[:, 0]) | np.isnan(first) & np.isnan(table.values[:, 0])).all())


def _variables(table: RawTable, free: list[int], notes: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns of numbers and those of text. A column with neither a name nor a value is nothing."""
    empty = np.isnan(np.fmax.reduce(table.values, initial=np.nan))
    labels = [j for j in free if j in table.text]
    numeric = [j for j in free if j not in table.text and (not empty[j] or (table.names and table.names[j]))]
    if table.names and numeric[:1] == [0] and table.names[0] in ("", "Unnamed: 0") and all(table.names[1:2]):
        notes.append("Skipped the first column, which has no name and so labels the rows.")
        numeric = numeric[1:]
    keys = [j for j in numeric if _KEY.fullmatch(table.name(j)) and (table.values[:, j] % 1 == 0).all()]
    if keys:
        notes.append(f"Took {listing(map(table.name, keys))} for labels; --groups takes one to mark separate runs.")
        numeric = [j for j in numeric if j not in keys]
    if all(empty[j] for j in numeric):
        text = f" {listing(map(table.name, labels))} hold text." if labels else ""
        raise ValueError(f"No column of numbers is left to be a variable.{text}")
    return numeric, labels


def _data_rows(table: RawTable, times: pd.Series | None, variables: list[int], notes: list[str]) -> Array:
    """Return the rows to keep: not those without a time at either end, nor a last row of totals."""
    rows = np.arange(len(table.values))
    if times is not None:
        timed = np.flatnonzero(times.notna())
        if not len(timed):
            raise ValueError(f"No date in {times.name!r} is valid. Check --dayfirst, or pass --time none.")
        rows = rows[timed[0] : timed[-1] + 1]
        if len(rows) > len(timed) or len(table.values) - len(rows) > max(10, len(rows) // 10):
            line = times.index[times.isna()][0] if len(rows) == len(timed) else times.iloc[rows].isna().idxmax()
            raise ValueError(
                f"Line {line} has no valid time in {times.name or 'the time column'!r}. Correct it, or leave the "
                "column out with --drop."
            )
    elif len(rows) > 5:
        last, above = table.values[-1, variables], table.values[:-1]
        sums = above.sum(axis=0, where=~np.isnan(above))[variables]
        if last.any() and np.allclose(last, sums, rtol=1e-4):
            rows = rows[:-1]
    if len(rows) < len(table.values):
        lines = ", ".join(map(str, np.delete(table.lines, rows)))
        notes.append(f"Skipped line(s) {lines}, which have no valid time or hold totals.")
    return rows


def _refuse_bad_cells(table: RawTable, columns: list[int], rows: Array) -> None:
    for j in sorted(table.bad_cells.keys() & columns):
        row, cell = table.bad_cells[j]
        if rows[0] <= row <= rows[-1] or np.isnan(table.values[rows, j]).any():
            remedy = "Pass --header if it is a name" if row == 0 and table.names is None else "Correct it"
            raise ValueError(
                f"Line {table.lines[row]} has {cell[:60]!r} in the column {table.name(j)!r}, which otherwise holds "
                f"numbers. {remedy}, pass it to --missing if it marks a missing value, or leave the column out "
                "with --drop."
            )


def _index(table: RawTable, times: pd.Series | None, rows: Array, labelled: bool) -> pd.Index:
    if times is not None:
        return pd.Index(_whole(times.iloc[rows]))
    if labelled and (first := table.column(0).iloc[rows]).is_unique and first.notna().all():
        first = first.astype(str).map(unescape) if 0 in table.text else _whole(first)
        return pd.Index(first, name=table.names and (table.names[0] or None))
    return pd.RangeIndex(len(rows))


def _whole(column: pd.Series) -> pd.Series:
    return column.astype(int) if column.dtype.kind == "f" and (column % 1 == 0).all() else column


def _names(table: RawTable, variables: list[int], notes: list[str]) -> pd.Index:
    if table.names is None:
        notes.append("Found no header, so the variables are numbered from 0; --header takes the first row for one.")
        return pd.RangeIndex(len(variables))
    names = [table.names[j] or f"column {j + 1}" for j in variables]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        notes.append(f"Numbered the repeats of the column name(s) {listing(repeated)}.")
        taken, seen = set(names), Counter[str]()
        for i, name in enumerate(names):
            seen[name] += 1
            while seen[name] > 1 and names[i] in taken:
                names[i] = f"{name} ({seen[name]})"
                seen[name] += names[i] in taken
            taken.add(names[i])
    return pd.Index(names)


def _in_order(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Sort by time within each group, keeping the groups in the file's order."""
    keys = [pd.factorize(frame.index.get_level_values(-1), sort=True)[0]]
    if frame.index.nlevels > 1:
        keys.append(pd.factorize(frame.index.get_level_values(0))[0])
    order = np.lexsort(keys)
    if (np.diff(order) == 1).all():
        return frame
    notes.append("Put the rows in order of time, oldest first.")
    return frame.iloc[order]
