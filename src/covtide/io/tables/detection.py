"""Finding the table among the lines of a file: its separator, header and rows."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from covtide.io.options import ReadOptions
from covtide.io.tables.lines import COMMENT, evenly_sampled, joined, kind_of, records_of, separator_of, split, tabbed
from covtide.io.tables.numbers import MISSING_MARKS, NUMBER
from covtide.io.wording import listing

LEVELS = " / "  # joins the names that several header rows give one column
IDENTIFIER = re.compile(r"id|Id|\w+[_ .](id|ID)|(id|ID)[_ .]\w+")  # ID alone is a ticker and a state
_KINDS = ("number", "date", "text", "missing")  # in order of precedence, where a column has as many of two
_HEADER_LINES = 5  # the most that are joined into names
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|mean|average|avg|median|std|transform)\b[\w ]*:?$", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|units?:?|.{0,4}[/°%].{0,5}|[kcm]?[mgsVW]|k?Pa|hPa|K|deg\w*|USD|EUR|pp[mb]")


@dataclass
class TextTable:
    """A table as text: every row has `width` cells, and `lines` holds each row's line number."""

    separator: str
    header: list[str] | None
    rows: list[str]
    lines: list[int]
    width: int


def find_table(lines: Iterable[tuple[int, str]], options: ReadOptions, notes: list[str]) -> TextTable:
    """Return the table that the options ask for among numbered lines, and note the lines around it."""
    records = records_of(lines)
    separator = separator_of([line for line in records.values() if not COMMENT.match(line)])
    if separator == " ":
        records = {number: tabbed(line) for number, line in records.items()}
    classifier = _LineClassifier(records, separator, MISSING_MARKS.union(options.missing))
    tables = classifier.tables()
    if not 1 <= options.table <= len(tables):
        raise ValueError(f"There is no table {options.table}: the file holds {len(tables)}.")
    above, body, below = tables[options.table - 1]
    if len(tables) > 1:
        notes.append(f"The file holds {len(tables)} tables. Read table {options.table}; --table picks another.")
    header, body, unused = classifier.split_header(above, body, None if options.transpose else options.header)
    if skipped := sorted(unused + below):
        shown = listing((records[number].strip() for number in skipped), 3)
        notes.append(f"Skipped {len(skipped)} line(s) that are not data, from line {skipped[0]}: {shown}.")
    block = classifier.rectangular(header, body, notes)
    if not options.transpose:
        return block
    rows = ([block.header] if block.header else []) + [split(row, block.separator) for row in block.rows]
    transposed = (joined(column, "\t") for column in zip_longest(*rows, fillvalue=""))
    return find_table(enumerate(transposed, 1), ReadOptions(header=options.header, missing=options.missing), [])


class _LineClassifier:
    """Tells rows of data from other lines by comparing them with a typical row."""

    def __init__(self, records: dict[int, str], separator: str, missing: frozenset[str]) -> None:
        self.records, self.missing = records, missing
        self.spaced = separator == " "
        self.separator = mark = "\t" if self.spaced else separator
        self.comments = {number for number, line in records.items() if COMMENT.match(line)}
        lines = [line for number, line in records.items() if number not in self.comments]
        number = rf'(?:^|[{mark}]) *"?{NUMBER.pattern}"? *(?:[{mark}]|$)'
        numeric = list(compress(lines, pc.match_substring_regex(pa.array(lines, pa.large_string()), number).tolist()))
        if not numeric:
            raise ValueError("No row of numbers was found.")
        self.numeric = set(numeric)
        sample = [split(line, mark) for line in evenly_sampled(numeric[len(numeric) > 1 :], 15)]
        self.width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
        sample = [cells for cells in sample if len(cells) == self.width]
        # The kinds of the first columns are enough to tell a header or a footer from a row of data.
        self.kinds = [
            max(_KINDS, key=[kind_of(cell) for cell in column if cell not in missing].count)
            for column in zip(*(cells[:50] for cells in sample), strict=True)
        ]
        self.first_number = [*self.kinds, "number"].index("number")
        self.top = self.cells(next(iter(records)))

    def cells(self, number: int) -> list[str]:
        line = self.records[number]
        return split(COMMENT.sub("", line, count=1) if number in self.comments else line, self.separator)

    def is_typical(self, number: int) -> bool:
        """Whether a line looks like a typical row."""
        cells = self.cells(number)
        if 2 * len(cells) <= self.width or (self.spaced and len(cells) != self.width):
            return False
        if _SUMMARY.match(cells[0]) and cells[0] not in self.top[1:]:  # in a matrix, "Total" may be a variable
            return False
        if dated := {kind_of(cell) for cell in self.cells_of_kind("date", cells)}:
            return dated == {"date"}
        numeric = self.cells_of_kind("number", cells)
        words = {cell for cell in numeric if kind_of(cell) == "text"}  # one that repeats may be a missing-value code
        numbers = sum(kind_of(cell) == "number" for cell in numeric)
        if numeric and numeric[0] in words and self.kinds[0] == "number":  # a label, or a malformed number
            return bool(re.search(r"(?i)\d|^[-+]?inf(inity)?$", cells[0])) and numbers > 1
        return len(words) <= numbers

    def cells_of_kind(self, kind: str, cells: list[str]) -> list[str]:
        """Return the cells, other than missing values, that stand where a typical row has this kind."""
        pairs = zip(self.kinds, cells, strict=False)
        return [cell for want, cell in pairs if want == kind and cell not in self.missing]

    def is_row(self, number: int) -> bool:
        """The quick test for a line inside a table: it holds a number, a date in its place, or only missing values."""
        if self.records[number] in self.numeric:
            return True
        cells = self.cells(number)
        if number in self.comments or len(cells) != self.width:
            return False
        pairs = [(want, kind_of(cell, self.missing)) for want, cell in zip(self.kinds, cells, strict=False)]
        return ("date", "date") in pairs or all(got in ("missing", want) for want, got in pairs)

    def tables(self) -> list[tuple[list[int], list[int], list[int]]]:
        """Return the line numbers above, in and below each table. A header under a title or a blank starts one."""
        tables: list[tuple[list[int], list[int], list[int]]] = []
        pending: list[int] = []
        headers: set[str] = set()
        for number, line in self.records.items():
            if line in headers or not self.is_row(number) or ((pending or not tables) and not self.is_typical(number)):
                pending.append(number)
                continue
            if not tables or (pending and self._starts_table(pending, tables[-1][1], number, headers)):
                headers.update(self.records[above] for above in pending)
                tables.append((pending, [], []))
            elif pending:  # lines with numbers stay, so that a bad cell is reported and not skipped
                for other in pending:
                    is_data = self.records[other] not in headers and self.is_row(other)
                    tables[-1][1 if is_data else 2].append(other)
            tables[-1][1].append(number)
            pending = []
        if not tables:
            raise ValueError("No row of numbers was found.")
        tables[-1][2].extend(pending)
        while len(tables) > 1 and 4 * len(tables[0][1]) < len(tables[1][1]) and self._is_preamble(tables[0][1]):
            preamble = sorted(number for part in tables.pop(0) for number in part)
            tables[0][0][:0] = preamble
        for _, body, below in tables:
            while len(body) > 1 and not self.is_typical(body[-1]):
                below.append(body.pop())
        return tables

    def _is_preamble(self, rows: list[int]) -> bool:
        """Whether rows are only pairs that describe an export, such as "Rows,40"."""
        return len(rows) < 50 and all(sum(map(bool, self.cells(number))) <= 2 for number in rows)

    def _starts_table(self, between: list[int], body: list[int], next_row: int, headers: set[str]) -> bool:
        """Whether the lines between two rows hold a new header: distinct names, one for each cell of the next row."""
        width = len(self.cells(next_row))
        for number in reversed(between):
            names = self.cells(number)
            if number in self.comments or not max(2, width - self.spaced) <= len(names) <= width:
                continue
            if 2 * len(set(names) - {""}) < max(3, width) - ("" in names):
                continue
            if number > body[-1] + 1 or (width > 2 and self._is_preamble(body)):
                return True
            if self.records[number] not in headers:
                raise ValueError(
                    f"Line {number} holds text between two rows of numbers. Remove it, or put a blank line before it "
                    "if it starts another table."
                )
        return False

    def split_header(
        self, above: list[int], body: list[int], header: bool | None
    ) -> tuple[list[str] | None, list[int], list[int]]:
        """Return the names of the columns, the rows of data, and the lines above them that are neither."""
        if header is False:
            return None, body, above
        candidates = [number for number in above[-20:] if self._could_name(number, body[0])]
        if not candidates:
            if header or (len(body) > 2 and self._numeric_names(body)):
                return self.cells(body[0]), body[1:], above
            return None, body, above
        best = max(candidates[-3:], key=lambda number: self._header_rank(number, candidates[-1], body[0]))
        is_bare = self.kinds[0] == "text" and not any(self.cells(body[0])[1:])  # so it may be the index's name
        names, used = self._levels(best, (above + body[:is_bare])[-_HEADER_LINES:])
        return names, body[body[0] in used :], [number for number in above if number not in used]

    def _levels(self, best: int, near: list[int]) -> tuple[list[str], list[int]]:
        """Join to a header the rows beside it that tell its repeated names apart. Return the names, and their lines."""
        rows = {n: cells for n in near if len(cells := self.cells(n)) == self.width and n not in self.comments}
        for cells in list(rows.values())[:-1]:
            for j in range(2, self.width):  # a merged cell names the empty ones after it
                cells[j] = cells[j] or cells[j - 1]
        used, names = [best], self.cells(best)
        for number in sorted(rows, key=lambda n: abs(n - best)) if best in rows and len(rows) > 1 else []:
            wider = list(zip(*(rows[n] for n in sorted({*used, number})), strict=True))
            tells_apart = len(set(wider)) > len(set(zip(*(rows[n] for n in used), strict=True)))
            if tells_apart and number in (min(used) - 1, max(used) + 1):
                used, names = [*used, number], [LEVELS.join(filter(None, label)) for label in wider]
        if len(used) > 1 and not any((last := self.cells(near[-1]))[1:]):  # pandas gives the index's name its own row
            return [last[0], *names[1:]], [*used, near[-1]]
        return names, used

    def _could_name(self, number: int, first_row: int) -> bool:
        cells, row = self.cells(number), self.cells(first_row)
        spare = len(cells) - self.width
        is_summary = self.records[number] in self.numeric and _SUMMARY.match(cells[0])
        if is_summary or 2 * sum(map(bool, cells)) < self.width:
            return False
        if number in self.comments or (self.spaced and spare > 0):  # else any sentence would do
            return spare == 0
        # One name short is right only if each row starts with a label, as in R, or ends in a separator.
        return spare >= 0 or (spare == -1 and (not re.fullmatch(r"-?\d*[.,].*", row[0]) or row[-1] == ""))

    def _header_rank(self, number: int, last: int, first_row: int) -> tuple[bool, bool, int, bool]:
        """Names are near the data, unlike a title; they differ, unlike groups; and they do not look like units."""
        cells = self.cells(number)
        spaced = ", " in re.sub('".*"', "", self.records[number]) and ", " not in self.records[first_row]
        is_prose = spaced or any(cells[self.width :])
        names = cells[self.first_number :] if len(cells) >= self.width else cells
        adjoins = all(line in self.records for line in range(number, last))
        distinct = {name for name in names if name and not _UNIT.fullmatch(name)}
        return adjoins, not is_prose, len(distinct), number not in self.comments

    def _numeric_names(self, body: list[int]) -> bool:
        """Whether a first row of numbers names the columns: it is quoted, evenly spaced or whole, unlike the rest."""
        first, *rest = (self.cells(number) for number in body[:6])
        names = first[max(first[0] in MISSING_MARKS, self.first_number) :]
        if not names or len(set(names)) < len(names) or MISSING_MARKS.intersection(names):
            return False
        if self.records[body[0]].count('"') >= 2 * len(names) > 2 * self.records[body[1]].count('"'):
            return True
        is_corner = [cells[0] == "" or bool(IDENTIFIER.fullmatch(cells[0])) for cells in (first, *rest)]
        if is_corner[0] and not any(is_corner[1:]) and self.kinds[0] != "number":
            return True
        if _evenly_spaced(names) and not any(_evenly_spaced(cells[-len(names) :]) for cells in rest):
            return True
        whole = [cell.isdecimal() for cells in rest for cell in cells[1:]]
        return len(names) > 1 and all(name.isdecimal() for name in names) and 10 * sum(whole) < len(whole)

    def rectangular(self, header: list[str] | None, body: list[int], notes: list[str]) -> TextTable:
        """Give the header and every row the same number of cells."""
        if not body:
            raise ValueError("There is no row of numbers below the header.")
        mark = self.separator
        rows = [self.records[number] for number in body]
        width = Counter(len(split(row, mark)) for row in evenly_sampled(rows, 7)).most_common(1)[0][0]
        if header is not None:
            if len(header) == width - 1:  # either each row ends in a separator, or it starts with a name, as in R
                ends_bare = all(split(row, mark)[-1] == "" for row in evenly_sampled(rows, 15))
                header = [*header, ""] if ends_bare else ["", *header]
            width = max(width, len(header))
            header = header + [""] * (width - len(header))
        short = []
        for i, row in enumerate(rows):
            if row.count(mark) == width - 1 and "\n" not in row:
                continue
            cells = split(row.replace("\n", " "), mark)
            if any(cells[width:]) or (self.spaced and len(cells) < width):
                raise ValueError(f"Line {body[i]} has {len(cells)} cells, and the table has {width} columns.")
            if len(cells) < width and (header is None or any(header[len(cells) :])):
                short.append(body[i])
            rows[i] = joined((cells + [""] * width)[:width], mark)
        if short == body[-1:] and len(body) > 1:
            notes.append(f"Skipped line {body[-1]}, the last row, which seems to have been cut off.")
            rows, body = rows[:-1], body[:-1]
        elif short:
            notes.append(f"{len(short)} row(s) end early, from line {short[0]}; their last cells are missing values.")
        return TextTable(mark, header, rows, body, width)


def _evenly_spaced(cells: list[str]) -> bool:
    steps = np.diff(pd.to_numeric(cells, errors="coerce").astype(float))
    return len(steps) > 1 and steps[0] > 0 and bool(np.allclose(steps, steps[0]))
