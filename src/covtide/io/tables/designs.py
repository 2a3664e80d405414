"""Tables that describe the subjects of a study, one a row."""

import io
import re
from pathlib import Path

import pandas as pd

from covtide.io.wording import listing


def read_design(path: Path, subjects: list[str]) -> pd.DataFrame:
    """Return the row of each subject. The first column has its name, or its start, as sub-01 of sub-01_rest."""
    path = path.expanduser()
    try:
        lines = [line.rstrip(",\t; ") for line in path.read_text(encoding="utf-8-sig").splitlines()]
        header = next(filter(None, lines), "")
        separator = max(",\t;", key=header.count)
        text, pattern = io.StringIO("\n".join(lines)), separator if separator in header else r"\s+"
        table = pd.read_csv(text, sep=pattern, dtype=str, keep_default_na=False, skipinitialspace=True)
    except ValueError as error:
        raise ValueError(f"{path.name} is not a text table in UTF-8: {error}") from None
    if table.shape[1] < 2:
        raise ValueError(f"{path.name} needs a header, a column of subjects' names, and a column to test.")
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError(f"The rows of {path.name} have more entries than its header.")
    table = table.rename(columns=str.strip)
    keys = table.iloc[:, 0].str.strip()
    rows = [_row(subject, keys, path) for subject in subjects]
    if lacking := [subject for subject, row in zip(subjects, rows, strict=True) if row is None]:
        raise ValueError(f"The first column of {path.name} does not name {listing(lacking)}.")
    if (shared := pd.Index(rows).duplicated(keep=False)).any():
        raise ValueError(
            f"{listing(pd.Index(subjects)[shared])} share rows of {path.name}, but the test needs separate "
            "individuals. Join each one's runs in one file, and mark them with --groups."
        )
    return table.iloc[rows, 1:].set_axis(subjects).apply(_values, decimal_comma=separator == ";")


def _row(subject: str, keys: pd.Series, path: Path) -> int | None:
    """Return the row with a subject's name, with or without a suffix, or else with the longest start of it."""
    starts = [subject[: end.start()] for end in re.finditer(r"[\W_]", subject) if end.start()][::-1]
    for matches in (keys == subject, keys.str.partition(".")[0] == subject, *(keys == start for start in starts)):
        if matches.sum() > 1:
            raise ValueError(f"{path.name} has several rows for {listing([subject])}.")
        if matches.any():
            return int(matches.argmax())
    return None


def _values(column: pd.Series, decimal_comma: bool) -> pd.Series:
    """Return a column as numbers if all its entries are, and else as labels."""
    text = column.str.strip()
    text = text.mask(text.str.lower().isin(["", "na", "n/a", "nan"]))
    numbers = pd.to_numeric(text.str.replace(",", ".") if decimal_comma else text, errors="coerce")
    return numbers if numbers.isna().equals(text.isna()) else text


def refuse_stray_text(column: pd.Series, path: Path) -> None:
    """Refuse a column of numbers with some other entry, which would make each number a label."""
    entries = column.dropna().drop_duplicates()
    stray = entries[pd.to_numeric(entries.astype(str).str.replace(",", "."), errors="coerce").isna()]
    if 0 < len(stray) < len(entries) / 2:
        raise ValueError(
            f"The column {column.name!r} of {path.name} has numbers, but {listing(stray.iloc[:1])} for "
            f"{listing(stray.index[:1])}. Correct that, or if the entries are labels, put a letter in each."
        )
