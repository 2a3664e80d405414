"""The lines of a text table: which are blank, what separates their cells, and what each cell holds."""

import csv
import io
import re
from collections.abc import Container, Iterable, Sequence

import numpy as np

from covtide.io.tables.dates import DATE
from covtide.io.tables.numbers import MISSING_MARKS, NUMBER

_HASH = r"#(?![,;\t|]|[A-Z/0]+[!?]|N/A)"  # neither a whole cell nor a spreadsheet's error
# A "#" that also starts the next cell is part of a name, as in "#11 #12".
COMMENT = re.compile(rf"\s*({_HASH}(?!\w[^\s,;|]*[\s,;|]+{_HASH}\w)|%(?![,;\t|\w])|!(?![,;\t|])|//|```)\s*")
_BLANK = re.compile(r'[-=_+:\s,;|"\x1a]*')  # or a rule under a header
_SPACE_DISCOUNT = 0.6  # empirical: splitting at spaces also finds the numbers inside other cells, so must win clearly
_OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*$')


def split(line: str, separator: str) -> list[str]:
    """Return the cells of a line, without the space around them."""
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    if separator == " ":
        line = line.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def evenly_sampled(items: Sequence[str], count: int) -> list[str]:
    """Return up to `count` items from all over a sequence."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, count).astype(int))] if items else []


def joined(cells: Iterable[object], separator: str) -> str:
    """Return cells as one line, quoted where needed."""
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def kind_of(cell: str, missing: Container[str] = MISSING_MARKS) -> str:
    """Return what a cell holds."""
    if cell in missing:
        return "missing"
    return "number" if NUMBER.fullmatch(cell) else "date" if DATE.fullmatch(cell) else "text"


def records_of(lines: Iterable[tuple[int, str]]) -> dict[int, str]:
    """Return the lines that are not blank, joining those that a quoted cell runs across."""
    records: dict[int, str] = {}
    numbered = iter(lines)
    for number, line in numbered:
        if '"' in line and line.count('"') % 2 and _OPEN_QUOTE.search(line):
            for _, rest in numbered:
                line += "\n" + rest
                if rest.count('"') % 2:
                    break
            else:
                raise ValueError(f"The quotation mark on line {number} is never closed.")
        if not _BLANK.fullmatch(line):
            records[number] = line
    if not records:
        raise ValueError("The file is empty.")
    return records


def separator_of(lines: list[str]) -> str:
    """Return the separator that leaves the most text inside cells that are numbers."""
    sample = [line[:500].replace("\n", " ") for line in evenly_sampled(lines, 20)]
    if sample and "," not in sample[0] and all(NUMBER.fullmatch(line) and "." not in line for line in sample[1:]):
        return ";"  # one column under one name, so any comma is a decimal mark

    def coverage(separator: str) -> tuple[float, bool]:
        rows = [cells for line in sample if len(cells := split(line, separator)) > 1]
        if 2 * len(rows) < len(sample):
            return 0, False
        size = sum(len(cell) for cells in rows for cell in cells if kind_of(cell) in ("number", "date"))
        return (_SPACE_DISCOUNT * size, False) if separator == " " else (size, True)

    return max("\t;|, ", key=coverage)


def tabbed(line: str) -> str:
    """Return a line that is separated by spaces with tabs in their place."""
    if COMMENT.match(line):
        return "# " + tabbed(COMMENT.sub("", line, count=1))
    return joined(split(line, " "), "\t") if '"' in line else "\t".join(line.split())
