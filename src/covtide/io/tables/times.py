"""Finding the columns of a table that say when, or which row, and so are never data."""

import re
from itertools import permutations

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.io.options import ReadOptions
from covtide.io.tables import dates
from covtide.io.tables.columns import RawTable
from covtide.io.tables.detection import IDENTIFIER

_TIME = re.compile(
    r"(\w*[_ .]|sas|cal)?(date|datum|fecha|dates|timestamp|datetime)|date[_ ]\w+|y{2,4}-?mm(-?dd)?|year_?month"
    r"|(time|zeit)([_ ]?(s|ms|secs?|seconds|min|h|utc|stamp|step|point|index))?"
)
# These could also name a variable (T is a ticker and a temperature), so the values must run like times too.
_MAYBE_TIME = re.compile(r"t|tr|ts|epoch|period|step|frame|volume|scan|onset|week|seconds?|ms|days?|month|hour|year")
_ROW = re.compile(
    r"|#|unnamed: 0|\.\.\.1|x|n|no\.?|nr\.?|id|idx|index|obs|row|rownames|row[_ .]?(names|id|number)|sample"
)
# A beep is a prompt of an experience-sampling study. Only its name tells this counter within each day from
# the numbered series of a long table.
_BEEP = re.compile(r"(beep|prompt|ping|occasion|trial)[_ .]?(no|nr|num|number)?")
_DAY = re.compile(r"day[_ .]?(no|nr|num|number)?")
_LEADING = 6  # columns among which counters are sought: up to three, and some that describe the run
_LEAST_FILLED = 0.25  # of the places that counters span must have a row; measurements spread more thinly
_LEAST_DISTINCT = 0.9  # of the rows must have a place of their own; the few repeats are then reported
_LEAST_TIES = 5  # tied rows that random values would give, so that having none is no accident
_LEAST_STEPS = 7  # from row to row, so that their all rising is no accident
_REGULAR = 0.9  # of the steps of a time column must go one way, or be equal; the rest may be breaks between runs
_SMALL_STEPS = 0.7  # of the steps of a month or an hour must be at most 1; the rest may wrap around
_PARTS = {
    "year": ("year|yr|yy|yyyy|jahr", 0, 9999),
    "quarter": ("quarter|qtr", 1, 4),
    "month": ("month|mon|mo|mm|mth|monat", 1, 12),
    "day": ("day|dy|dd|da|tag", 1, 31),
    "doy": ("doy|dayofyear|day_of_year|yday|jday|day", 1, 366),
    "week": ("week|wk", 1, 53),
    "hour": ("hour|hr|hh", 0, 24),
    "minute": ("minute|min|mn|mm", 0, 59),
    "second": ("second|sec|ss", 0, 60),
}


def find_times(
    table: RawTable, free: list[int], group: int | None, options: ReadOptions, notes: list[str]
) -> tuple[pd.Series | None, list[int]]:
    """Return the rows' times, if `free` columns hold any, and the columns that hold times or row numbers."""
    if options.time == "none":
        return None, []
    # A unit after the name does not change its meaning: "Time (s)".
    words = {j: re.sub(r"\s*[(\[].*", "", table.names[j]).casefold() if table.names else "" for j in free}
    parts = _calendar_parts(table, words)
    counters = _counters(table, words)
    if options.time is not None:
        named = [table.find(options.time, "time")]
    else:
        named = [j for j in free if _is_time(table, j, words[j]) and j not in parts.values()]
    dated = [j for j in free if j in table.text and _mostly_match(table.text[j], dates.DATE.pattern)]
    clocks = [j for j in free if j in table.text and _mostly_match(table.text[j], dates.CLOCK)]

    times, source = None, None
    if options.time is None and not dated and "year" in parts and (len(parts) > 1 or not named):
        times, source = _from_parts(table, parts), parts["year"]
    else:
        preferred = named if options.time else sorted(dated, key=lambda j: j not in named) + named
        for source in preferred + [j for j in clocks if options.time is None]:
            if (times := _from_column(table, source, words.get(source, "date"), options, notes)) is not None:
                break
    if times is not None and times.dtype.kind == "M" and (times == times.dt.normalize()).all():
        if clocks:
            times = dates.with_clock(times, table.text[clocks[0]])
        elif "hour" in parts and source != parts.get("year"):
            times = times + pd.to_timedelta(table.values[:, parts["hour"]], "h")
    if times is None and options.time is not None:
        raise ValueError(f"--time names {options.time!r}, which holds neither dates nor numbers.")
    if times is None and named:
        notes.append(f"Could not read {table.name(named[0])!r} as times, so it does not order the rows.")
    if group is not None or (times is None and not options.variable):
        others = [j for j in free if j not in counters and (j not in named or times is None)]
        nested = _nested_counters(table, others, group)
        if times is None and nested:
            return _row_keys(table, nested), [*nested, *{*counters, *parts.values()} - {*nested}]
        # Beside times, a column that merely rises may be a running total.
        counters += [j for j in nested if _is_counter(table.values[:, j], words[j])]
    if times is None and counters:
        times, source = table.column(counters[0]), counters[0]
    if times is None or source is None:
        return None, list(parts.values())
    used = {*(j for j in named if j not in table.text), *dated, *clocks, *counters, *parts.values()}
    name = "time" if source == parts.get("year") and len(parts) > 1 else table.names and table.names[source]
    is_long = len(options.variable) == 1  # it names the values, and each beep would be a variable
    if group is not None and not is_long and (beep := _beep(table, words, times, group)) is not None:
        times, name = _within(times.sub(times.min()).dt.days, table.column(beep)), f"{name}, {table.name(beep)}"
        used |= {beep, *(j for j in free if _DAY.fullmatch(words[j]))}
    return times.rename(name or None), [source, *sorted(used - {source})]


def _beep(table: RawTable, words: dict[int, str], times: pd.Series, group: int) -> int | None:
    """Return the column that numbers the rows within each day, if a run has several rows with the same date."""
    named = [j for j, word in words.items() if _BEEP.fullmatch(word) and (table.values[:, j] % 1 == 0).all()]
    if not named or times.dtype.kind != "M" or not times.dt.normalize().equals(times):
        return None
    return named[0] if pd.MultiIndex.from_arrays([table.column(group), times]).has_duplicates else None


def _mostly_match(cells: pd.Series, pattern: str) -> bool:
    if cells.dtype.kind in "mM":
        return cells.dtype.kind == "M" and pattern == dates.DATE.pattern
    known = cells.dropna()
    sample = known.iloc[:: len(known) // 20 + 1]
    return 2 * sum(bool(re.fullmatch(pattern, cell, re.I)) for cell in sample) > len(sample)


def _known(values: Array) -> Array:
    return values[np.isfinite(values)]


def _runs_like_time(values: Array) -> bool:
    """Whether values only rise or only fall, apart from starting again for each of a few runs."""
    steps = np.diff(_known(values))
    return len(steps) > 1 and max((steps > 0).mean(), (steps < 0).mean()) > _REGULAR


def _is_time(table: RawTable, j: int, word: str) -> bool:
    values = table.values[:, j]
    if _TIME.fullmatch(word):
        return j in table.text or bool(np.isfinite(values).any())
    is_first = j == 0 and not IDENTIFIER.fullmatch(word)  # identifiers may rise evenly too
    if j in table.text and table.text[j].dtype.kind == "m":  # durations are times only if they run like them
        seconds = table.text[j].dt.total_seconds().to_numpy()
        return bool(is_first or _MAYBE_TIME.fullmatch(word)) and _runs_like_time(seconds)
    if j in table.text or not (is_first or _MAYBE_TIME.fullmatch(word)) or not _runs_like_time(values):
        return False
    steps = np.diff(_known(values))
    even = len(steps) >= _LEAST_STEPS and np.isclose(steps, np.median(steps), rtol=0.02).mean() > _REGULAR
    if word in ("t", "tr", "ts", "ms", "volume") or not _MAYBE_TIME.fullmatch(word):
        return bool(even or (np.nanmin(values) > dates.LEAST_DIGIT_DATE and dates.from_digits(values) is not None))
    return True


def _counters(table: RawTable, words: dict[int, str]) -> list[int]:
    """Return the columns of row numbers."""
    values = table.values
    if len(values) < 2:
        return []
    found = []
    for j in np.flatnonzero((values[1] != values[0]) & np.isfinite(values[:2]).all(axis=0)).tolist():
        word = words.get(j)
        if word is None or (abs(values[1, j] - values[0, j]) != 1 and j > 0):
            continue
        column = _known(values[:, j])
        steps = np.diff(column)
        named = bool(table.names) and _ROW.fullmatch(word) and word not in ("x", "n")
        counts = (steps == 1).all() or (steps == -1).all()
        ordered = (steps > 0).all() or (steps < 0).all()
        if not (column % 1).any() and ((counts and len(steps) >= _LEAST_STEPS) or (named and ordered)):
            found.append(j)
    return found


def _nested_counters(table: RawTable, columns: list[int], group: int | None) -> list[int]:
    """Return the columns, such as day and beep, that together number the rows of each run, outermost first."""
    runs = np.zeros(len(table.values), int) if group is None else pd.factorize(table.column(group))[0]
    for start in sorted({0, group or 0}):  # they lead the table, or follow the column of runs
        found, slots = list[int](), np.ones(1)
        for j in [j for j in columns if j >= start and j not in table.text][:_LEADING]:
            column = table.column(j)
            is_named = found or group is not None or _MAYBE_TIME.fullmatch(table.name(j).casefold())
            if not is_named or len(found) == 3 or (column % 1 != 0).any():
                break
            span = np.ptp(column.groupby(runs).agg(["min", "max"]).to_numpy(), axis=1) + 1
            found, slots = found + [j] * bool(span.max() > 1), slots * span
            if _LEAST_FILLED * slots.sum() > len(runs):
                break
            if found and slots.sum() >= _LEAST_DISTINCT * len(runs) and (order := _nesting(table, found, runs, slots)):
                return order
    return []


def _is_counter(values: Array, word: str) -> bool:
    """Whether a column is named like a counter, or never rises by more than one."""
    return any(name.fullmatch(word) for name in (_MAYBE_TIME, _DAY, _BEEP)) or bool(np.diff(values).max() <= 1)


def _nesting(table: RawTable, found: list[int], runs: Array, slots: Array) -> list[int]:
    """Return the columns, outermost first, if they order or tell apart the rows of each run as chance would not."""
    sizes = np.unique(runs, return_counts=True)[1]
    distinct = _row_keys(table, found).groupby(runs).nunique().sum() / len(runs)
    if distinct >= (_LEAST_DISTINCT if len(found) > 1 else 1) and len(runs) - len(sizes) >= _LEAST_STEPS:
        for order in map(list, permutations(found)):
            if not (_row_keys(table, order).groupby(runs).diff() < 0).any():
                return order
    is_designed = distinct == 1 and (sizes * (sizes - 1) / (2 * slots)).sum() >= _LEAST_TIES
    return found if is_designed and len(found) > 1 else []  # one column out of order may hold ranks


def _row_keys(table: RawTable, counters: list[int]) -> pd.Series:
    """Return one number for each row that sorts as its nested counters do."""
    place = table.column(counters[0])
    for j in counters[1:]:
        place = _within(place, table.column(j))
    return place.rename(", ".join(map(table.name, counters)))


def _within(outer: pd.Series, inner: pd.Series) -> pd.Series:
    return outer * (np.ptp(inner.to_numpy()) + 1) + inner.to_numpy()


def _calendar_parts(table: RawTable, words: dict[int, str]) -> dict[str, int]:
    """Return the columns of the year, the month and so on, by name or, without a header, by their values."""
    if table.names is None:
        leading = [j for j in range(3) if j in words]
        words = dict(zip(leading, ["year", "month", "day"], strict=False))
        years = _known(table.values[:, 0])
        steps = np.abs(np.diff(years))
        plausible = len(steps) and years.min() >= dates.FIRST_YEAR and years.max() <= dates.LAST_YEAR
        if not (plausible and steps.max() <= 1 and steps.min() == 0):
            return {}
    short = {j: word for j, word in words.items() if word.isalpha() or "_" in word}
    parts: dict[str, int] = {}
    for unit, (spellings, low, high) in _PARTS.items():
        for j in (j for j, word in short.items() if word in spellings.split("|") and j not in parts.values()):
            values = _known(_part(table, j))
            if len(values) and not (values % 1).any() and low <= values.min() and values.max() <= high:
                parts.setdefault(unit, j)
    if "year" not in parts:  # then MO, DD and HR are more likely to be variables, and a day may count from any start
        parts = {unit: j for unit, j in parts.items() if words[j] == unit and _cycles(_part(table, j))}
        parts = parts if "month" in parts else {unit: j for unit, j in parts.items() if unit not in ("day", "week")}
    for unit, needs in (("minute", "hour"), ("second", "minute")):
        if needs not in parts:
            parts.pop(unit, None)
    return parts


def _cycles(values: Array) -> bool:
    """Whether values mostly stay or move one step, as a part of a date does."""
    return len(values) > 1 and bool((np.abs(np.diff(values)) <= 1).mean() > _SMALL_STEPS)


def _part(table: RawTable, j: int) -> Array:
    if j in table.text and table.text[j].dtype.kind not in "mM":
        return dates.month_numbers(table.text[j]).to_numpy(float)
    return table.values[:, j]


def _from_parts(table: RawTable, parts: dict[str, int]) -> pd.Series:
    values = {unit: _part(table, j) for unit, j in parts.items()}
    if len(values) == 1:
        return table.column(parts["year"])
    quarter, week, day_of_year = (values.pop(unit, None) for unit in ("quarter", "week", "doy"))
    if "month" not in values:
        day_of_year = values.pop("day", day_of_year)
        if day_of_year is None and week is not None:
            day_of_year = 7 * week - 6
        if day_of_year is not None:
            return (dates.from_parts(**values) + pd.to_timedelta(day_of_year - 1, "D")).set_axis(table.lines)
        if quarter is not None:
            values["month"] = 3 * quarter - 2
    return dates.from_parts(**values).set_axis(table.lines)


def _from_column(table: RawTable, j: int, word: str, options: ReadOptions, notes: list[str]) -> pd.Series | None:
    cells = table.column(j)
    if cells.dtype.kind in "mM":
        return cells
    if j in table.text:
        if _mostly_match(cells, dates.CLOCK):
            clock = dates.with_clock(pd.Series(pd.Timestamp(0), cells.index), cells)
            return clock - clock.dt.normalize() if clock.is_monotonic_increasing else None  # else it passes midnight
        times = dates.from_text(cells, options.dayfirst, notes)
        return times if times.count() else None
    values = cells.to_numpy()
    if not np.isfinite(values).any():
        return None
    is_date = bool(re.search("dat|fecha|stamp|yy|month", word))
    times = dates.from_digits(values) if is_date or np.nanmin(values) > dates.LEAST_DIGIT_DATE else None
    if times is None and (is_date or np.nanmin(values) > 1e8) and (counted := dates.from_count(values)) is not None:
        times = counted
        notes.append(f"Read the numbers in {table.name(j)!r} as dates: {values[0]:.15g} is {counted.iloc[0]}.")
    return cells if times is None else times.set_axis(table.lines)
