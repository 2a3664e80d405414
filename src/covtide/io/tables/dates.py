"""Dates and times, in the spellings that tables use."""

import calendar
import re

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array

_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_MONTHS |= {"mär": 3, "mrz": 3, "mai": 5, "okt": 10, "dez": 12}
_NAME = rf"(?P<m>(?:{'|'.join(_MONTHS)})[a-z]*)\.?"
FIRST_YEAR, LAST_YEAR = 1600, 2400  # an unlabelled number is taken for a year only in this range
LEAST_DIGIT_DATE = 1e5  # YYYYMM has six digits
_LONG_WEEKEND = 4  # days by which a step between dates may exceed the shortest, as at Easter
_YEAR = r"(?P<y>\d{4}|\d{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
CLOCK = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d{2}(?::?\d{2})?))?"
# Year y, quarter q, week w, month m, day d; a and b are the day and the month in an unknown order.
_FORMATS = [
    r"(?P<y>\d{4})[-/.](?P<m>\d{1,2})[-/.](?P<d>\d{1,2})",
    rf"(?P<a>\d{{1,2}})(?P<mark>[-/.])(?P<b>\d{{1,2}})[-/.]{_YEAR}",
    rf"(?P<d>\d{{1,2}})\.?[-/ ]?{_NAME}[-/ ,]*{_YEAR}",
    rf"{_NAME}[-/ ](?P<d>\d{{1,2}})(?:st|nd|rd|th)?[-/ ,]+{_YEAR}",
    rf"(?P<y>\d{{4}})[-/ ]{_NAME}(?:[-/ ](?P<d>\d{{1,2}}))?",
    rf"{_NAME}[-/ ]{_YEAR}",
    r"(?P<y>[12]\d{3})(?:[-/:]|[- ]?m)(?P<m>0?[1-9]|1[0-2])",
    r"(?P<m>\d{1,2})[-/](?P<y>[12]\d{3})",
    r"(?P<y>\d{4})[-/: ]?q(?P<q>[1-4])",
    r"q(?P<q>[1-4])[-/ ]?(?P<y>\d{4})",
    r"(?P<y>\d{4})-?w(?P<w>\d{2})",
]
_PATTERNS = [re.compile(rf"^{_WEEKDAY}{date}(?:(?:t|,? +)(?P<clock>{CLOCK}))?$", re.I) for date in _FORMATS]
DATE = re.compile(re.sub(r"\?P<\w+>", "?:", "|".join(pattern.pattern for pattern in _PATTERNS)), re.I)


def from_text(cells: pd.Series, dayfirst: bool | None, notes: list[str]) -> pd.Series:
    """Return the times that text spells, with NaT where it spells none."""
    if cells.dropna().head(20).str.match(r"\d{4}-\d\d-\d\d").all():  # the usual case, and far quicker
        times = _parse(cells, "ISO8601")
        if times.count() == cells.count():
            return times
    pieces, rest = [], cells.dropna()
    for pattern in _PATTERNS:
        parts = rest.str.extract(pattern).dropna(subset="y")
        if len(parts):
            pieces.append(_either_order(parts, rest, dayfirst, notes) if "a" in parts else _assemble(parts))
            rest = rest.drop(parts.index)
    return pd.concat(pieces).reindex(cells.index) if pieces else pd.Series(pd.NaT, cells.index)


def from_parts(**parts: Array | pd.Series) -> pd.Series:
    """Return the times given by year, month, day, hour, minute and second, with NaT where they make none."""
    frame = pd.DataFrame({"month": 1, "day": 1} | {unit: np.asarray(part, float) for unit, part in parts.items()})
    frame["year"] = _full_years(frame["year"])
    times = pd.to_datetime(frame, errors="coerce")
    return times.where(frame["month"].between(1, 12) & frame["day"].between(1, 31))


def from_digits(values: Array) -> pd.Series | None:
    """Return the dates if whole numbers all spell YYYYMM, YYMMDD, YYYYMMDD or that with hours, minutes and seconds."""
    known = values[np.isfinite(values)]
    if not len(known) or (known % 1).any() or known.min() < 101:
        return None
    spellings = [["month"], ["month", "day"]]
    if known.min() >= 1e9:
        spellings = [["month", "day", "hour", "minute", "second"][: (len(str(int(known.min()))) - 4) // 2]]
    for units in spellings:
        year = values // 100 ** len(units)
        full = np.nanmin(year) >= FIRST_YEAR and np.nanmax(year) <= LAST_YEAR
        if full or (len(units) == 2 and np.nanmax(year) < 100):
            times = from_parts(year=year, **{unit: values // 100**i % 100 for i, unit in enumerate(reversed(units))})
            if times.count() == len(known):
                return times
    return None


def from_count(values: Array) -> pd.Series | None:
    """Return the dates if numbers are plausibly a spreadsheet's day numbers or Unix times."""
    # The ranges span about 1927 to 2119 in days, and 1979 to 2128 in seconds or milliseconds.
    for low, high, unit, origin in [(1e4, 8e4, "D", "1899-12-30"), (3e8, 5e9, "s", "unix"), (3e11, 5e12, "ms", "unix")]:
        if low <= np.nanmin(values) and np.nanmax(values) <= high:
            return pd.Series(pd.to_datetime(values, unit=unit, origin=origin)).dt.round("ms")
    return None


def month_numbers(cells: pd.Series) -> pd.Series:
    """Return the months that names or numbers spell."""
    return cells.str[:3].str.lower().map(_MONTHS).astype(float).fillna(pd.to_numeric(cells, errors="coerce"))


def with_clock(days: pd.Series, clock: pd.Series) -> pd.Series:
    """Return dates moved to the given times of day."""
    return _parse(days.dt.strftime("%Y-%m-%d ") + clock.fillna("00:00").str.upper(), "mixed")


def _parse(cells: pd.Series, spelling: str) -> pd.Series:
    zoned = cells.dropna().head(20).str.contains(r":\d\d.*(?:[-+]\d\d|Z|UTC|GMT)").any()
    return pd.to_datetime(cells, format=spelling, errors="coerce", utc=bool(zoned))


def _full_years(years: pd.Series) -> pd.Series:
    """Give two-digit years the centuries that keep them together, ending between 1950 and 2049."""
    if not years.max() < 100:
        return years
    seen = np.unique(years.dropna())
    last = seen[np.argmax(np.diff(seen, append=seen[0] + 100))]
    return years - 100 * (years > last) + (2000 if last < 50 else 1900)


def _assemble(parts: pd.DataFrame) -> pd.Series:
    if "w" in parts:
        return pd.to_datetime(parts["y"] + parts["w"] + "1", format="%G%V%u", errors="coerce")
    month = 3 * parts["q"].astype(int) - 2 if "q" in parts else month_numbers(parts["m"])
    day = parts["d"].fillna("1") if "d" in parts else np.ones(len(parts))
    days = from_parts(year=parts["y"], month=month, day=day).set_axis(parts.index)
    return with_clock(days, parts["clock"]) if parts["clock"].notna().any() else days


def _either_order(parts: pd.DataFrame, cells: pd.Series, dayfirst: bool | None, notes: list[str]) -> pd.Series:
    """Read dates such as 01/02/2024 in the only order that makes them all dates, or that spaces them evenly."""
    day_month = _assemble(parts.rename(columns={"a": "d", "b": "m"}))
    month_day = _assemble(parts.rename(columns={"a": "m", "b": "d"}))
    if dayfirst is None:
        if day_month.count() != month_day.count() or day_month.equals(month_day) or (parts["mark"] == ".").all():
            dayfirst = day_month.count() >= month_day.count()
        elif _is_evenly_spaced(day_month) != _is_evenly_spaced(month_day):
            dayfirst = _is_evenly_spaced(day_month)
            notes.append(
                f"Day and month are ambiguous. Took the {'day' if dayfirst else 'month'} to come first, which spaces "
                f"the dates evenly; --{'no-' * dayfirst}dayfirst says otherwise."
            )
        else:
            line = parts.index[day_month != month_day][0]
            raise ValueError(
                f"Day and month are ambiguous in {cells[line]!r} on line {line}. Pass --dayfirst if the day comes "
                "first, or --no-dayfirst if the month does."
            )
    return day_month if dayfirst else month_day


def _is_evenly_spaced(times: pd.Series) -> bool:
    """Whether times run one way in like steps, allowing for long weekends."""
    steps = times.drop_duplicates().diff().dropna() / pd.Timedelta(days=1)
    return bool(((steps > 0).all() or (steps < 0).all()) and steps.abs().max() <= steps.abs().min() + _LONG_WEEKEND)
