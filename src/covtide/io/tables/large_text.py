"""The fast path for a large text file: detect the table from its two ends, and parse the middle with Arrow.

The parser is strict, so anything untidy in the middle makes it fail, and the file is then read line by line.
"""

from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covtide.compute.memory import require
from covtide.io.options import ReadOptions
from covtide.io.tables.columns import RawTable, decimal_of, from_cells, parse
from covtide.io.tables.detection import TextTable, find_table
from covtide.io.tables.lines import kind_of, split
from covtide.io.tables.numbers import MISSING_MARKS
from covtide.io.tables.sources import text_lines
from covtide.io.wording import IN_BLOCKS

_LEAST_SHARE = 0.8  # of the file that must lie between the ends, for the fast path to save time
_BYTES_PER_CELL = 32  # Arrow's columns and the numbers, which outweigh the text if its cells are short
_END_LINES, _END_BYTES = 20, 1 << 13  # each end is this many bytes and then lines, to hold any header or footer


def plain_table(raw: bytes, options: ReadOptions, notes: list[str]) -> RawTable | None:
    """Return the table, or None if the file is small or must be read line by line."""
    start, stop = _middle(raw)
    if stop - start <= _LEAST_SHARE * len(raw) or options.transpose or options.table != 1:
        return None
    codes = np.frombuffer(memoryview(raw)[start:stop], np.uint8)  # three times as quick as bytes.count
    count = sum(int(np.count_nonzero(codes[i : i + (1 << 18)] == 10)) for i in range(0, len(codes), 1 << 18))
    first = raw.count(b"\n", 0, start) + 1
    found: list[str] = []
    try:
        ends = text_lines(raw[:start] + raw[stop:], options.encoding)
        numbered = [(number + count * (number >= first), line) for number, line in enumerate(ends, 1)]
        block = find_table(numbered, options, found)
        if first - 1 not in block.lines or first + count not in block.lines:
            return None
        require(len(raw) + _BYTES_PER_CELL * count * block.width, "Reading this text", IN_BLOCKS)
        decimal = decimal_of(block, options)
        above = block.lines.index(first + count)
        # A table that is separated by spaces has been given tabs, but its middle has not.
        separator = block.separator if block.separator.encode() in raw[start : raw.find(b"\n", start)] else " "
        # Each block makes a piece of every column, so a wide table needs large blocks.
        size, missing = max(1 << 20, 200 * len(block.rows[-1])), sorted(MISSING_MARKS.union(options.missing))
        columns = zip(*(split(row, block.separator) for row in (block.rows[0], block.rows[-1])), strict=True)
        types = [pa.float64() if set(map(kind_of, each)) <= {"missing", "number"} else pa.string() for each in columns]
        parser = partial(parse, types=types, size=size, null_values=missing, decimal_point=decimal)
        edges = parser("\n".join([*block.rows, ""]).encode(), block.separator)
        middle = parser(memoryview(raw)[start:stop], separator)
    except ValueError:
        return None
    if len(middle) != count or _has_non_data_rows(middle, block):
        return None
    notes += found
    lines = np.concatenate([block.lines[:above], np.arange(first, first + count), block.lines[above:]])
    return from_cells(block.header, pa.concat_tables([edges[:above], middle, edges[above:]]), lines, decimal, options)


def _middle(raw: bytes) -> tuple[int, int]:
    """Return where the whole lines between the two ends start and stop."""
    start, stop = _END_BYTES, len(raw) - _END_BYTES
    for _ in range(_END_LINES):
        start, stop = raw.find(b"\n", start) + 1 or len(raw), max(raw.rfind(b"\n", 0, max(stop, 0)), 0)
    return start, stop + 1


def _has_non_data_rows(cells: pa.Table, block: TextTable) -> bool:
    """Whether some rows may be blanks, comments or repeats of the header that happened to parse."""
    first = cells.column(0)
    if pa.types.is_string(first.type):
        name = block.header[0] if block.header else ""
        return pc.any(pc.or_(pc.starts_with(first, "#"), pc.is_in(first, pa.array(["", name])))).as_py()
    is_empty = accumulate(map(pc.is_null, cells.itercolumns()), pc.and_)  # in every column so far
    return all(pc.any(rows).as_py() for rows in is_empty)
