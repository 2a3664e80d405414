"""Taking the variables from a table: the columns that are asked for, or rows of time, name and value."""

import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.io.options import ReadOptions
from covtide.io.results.formulas import unescape
from covtide.io.tables.columns import RawTable
from covtide.io.tables.detection import LEVELS
from covtide.io.wording import listing


def select_columns(frame: pd.DataFrame, table: RawTable, variables: list[int], wanted: tuple[str, ...]) -> pd.DataFrame:
    """Return the columns that --variable names, labelled by the header rows in which they differ."""
    found = pd.Index(variables).get_indexer([j for name in wanted for j in table.matching(name, "variable")])
    if (found < 0).any():
        raise ValueError(f"--variable names a column that is not data. Pass one of {listing(frame.columns, 12)}.")
    frame = frame.iloc[:, pd.unique(found)]
    if set(frame) <= set(wanted):  # named in full, as "EUR / USD" may be
        return frame
    levels = pd.DataFrame(str(name).split(LEVELS) for name in frame).fillna("")
    names = [LEVELS.join(filter(None, row)) for row in levels.loc[:, levels.nunique() > 1].to_numpy()]
    return frame.set_axis(names, axis=1) if all(names) else frame


def to_wide(
    frame: pd.DataFrame, table: RawTable, keys: list[int], rows: Array, options: ReadOptions, notes: list[str]
) -> tuple[pd.DataFrame, int]:
    """Return a long table with one column a name, and which of `keys` held the names; or say why the times repeat."""
    key = next((j for j in keys if _tells_apart(frame.index, table.column(j).iloc[rows])), None)
    if key is None:
        raise _repeats(frame, table.lines[rows], "Correct it, mark separate runs with --groups, or --drop that column.")
    name, choices = table.name(key), listing(frame.columns.drop(table.name(key), errors="ignore"))
    if not options.variable and (key not in table.text or frame.shape[1] > 1):
        remedy = f"Pass --groups {name} if that column marks separate runs, or --variable with one of {choices}"
        raise _repeats(frame, table.lines[rows], f"{remedy} to make a variable of each {name!r}.")
    value = table.name(table.find(options.variable[0], "variable")) if options.variable else frame.columns[0]
    if value not in frame or len(options.variable) > 1:
        raise ValueError(f"Pass --variable once, with one of {choices}.")
    names = pd.Index(table.column(key).iloc[rows].map(unescape if key in table.text else "{:.15g}".format))
    require(16 * names.nunique() * frame.index.nunique(), "The wide form of this table", "Keep fewer series.")
    notes.append(f"Read a long table: one variable for each {name!r}, with values from {value!r}.")
    wide = frame[[value]].set_index(names, append=True)[value].unstack()
    return wide[names.unique()].rename_axis(columns=None), key


def _tells_apart(times: pd.Index, keys: pd.Series) -> bool:
    if keys.isna().any() or keys.nunique() > len(keys) / 2:
        return False
    return not times.to_frame(index=False).assign(_=keys.to_numpy()).duplicated().any()


def _repeats(frame: pd.DataFrame, lines: Array, remedy: str) -> ValueError:
    row = frame.index.duplicated().argmax()
    return ValueError(f"The time {frame.index.get_level_values(-1)[row]} repeats on line {lines[row]}. {remedy}")
