"""A table's columns, as numbers or as text, before any has been given a role."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from covtide.compute.arrays import Array
from covtide.compute.settings import current
from covtide.io.options import ReadOptions
from covtide.io.results.formulas import unescape
from covtide.io.tables.detection import IDENTIFIER, LEVELS, TextTable
from covtide.io.tables.lines import evenly_sampled, split
from covtide.io.tables.numbers import MISSING_MARKS, decimal_mark, to_numbers
from covtide.io.wording import listing


@dataclass
class RawTable:
    """`values` is rows × columns, and NaN in the columns that `text` holds by position (as strings or times)."""

    names: list[str] | None
    values: Array
    text: dict[int, pd.Series]
    lines: Array
    bad_cells: dict[int, tuple[int, str]]  # the first row, and its cell, that is no number in a column of numbers

    def name(self, column: int) -> str:
        """Return a column's name, or else its number from 1."""
        return (self.names and self.names[column]) or str(column + 1)

    def column(self, column: int) -> pd.Series:
        """Return a column, indexed by line number."""
        return self.text[column] if column in self.text else pd.Series(self.values[:, column], self.lines)

    def matching(self, name: str, option: str) -> list[int]:
        """Return the positions of the columns that an option names, in full or by one of their header rows."""
        names = [self.name(column) for column in range(self.values.shape[1])]
        for spell in (str, str.casefold):
            if spell(name) in (spelled := [spell(other) for other in names]):
                return [spelled.index(spell(name))]
            if found := [j for j, other in enumerate(spelled) if spell(name) in other.split(LEVELS)]:
                return found
        raise ValueError(f"--{option} names {name!r}, but the columns are {listing(names, 12)}.")

    def find(self, name: str, option: str) -> int:
        """Return the position of the first column that an option names."""
        return self.matching(name, option)[0]


def decimal_of(block: TextTable, options: ReadOptions) -> str:
    sample = evenly_sampled(block.rows, max(3, 1500 // block.width))
    return options.decimal or decimal_mark(cell for row in sample for cell in split(row, block.separator)[:500])


def parse(text: Any, separator: str, types: list[pa.DataType], size: int, **conversion: Any) -> pa.Table:
    """Return bytes as columns of the given types, working through blocks of about `size` bytes."""
    keys, threaded = [str(j) for j in range(len(types))], current().threads > 1 and len(text) > size
    return pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=min(size, 1 << 29), use_threads=threaded),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict(zip(keys, types, strict=True)), **conversion),
    )


def from_text(block: TextTable, options: ReadOptions) -> RawTable:
    """Parse the cells of a text table."""
    return from_cells(block.header, cells_of(block), np.array(block.lines), decimal_of(block, options), options)


def cells_of(block: TextTable) -> pa.Table:
    """Return the cells of a text table as they are spelled."""
    raw, types = "\n".join([*block.rows, ""]).encode(), [pa.string()] * block.width
    cells = parse(raw, block.separator, types, len(raw), null_values=[""], strings_can_be_null=True, check_utf8=False)
    if len(cells) != len(block.rows):
        raise ValueError("The quotation marks in the table do not pair up.")
    return cells


def as_lines(table: RawTable) -> list[str]:
    """Return a table as the lines of a CSV file."""
    frame = pd.DataFrame({j: table.column(j) for j in range(table.values.shape[1])})
    return frame.to_csv(header=table.names or False, index=False, lineterminator="\n").split("\n")


def from_cells(names: list[str] | None, cells: pa.Table, lines: Array, decimal: str, options: ReadOptions) -> RawTable:
    """Sort columns into numbers and text, by their type or, if that is text, by what most of their cells spell."""
    numeric = {kind for kind in set(cells.schema.types) if pa.types.is_floating(kind) or pa.types.is_integer(kind)}
    pa.default_memory_pool().release_unused()  # what the parser worked in
    values = np.empty((len(cells), cells.num_columns), np.float32 if numeric == {pa.float32()} else float, order="F")
    table = RawTable(names and [unescape(name) for name in names], values, {}, lines, {})
    missing = pa.array(sorted(MISSING_MARKS.union(options.missing)))
    for j, column in enumerate(cells.itercolumns()):
        kind = column.type
        if kind in numeric:
            values[:, j] = column.to_numpy()
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
            table.text[j] = column.to_pandas(date_as_object=False).set_axis(lines)
        elif isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind) or pa.types.is_binary(kind):
            table.text[j] = column.to_pandas().astype(str).set_axis(lines)
        else:
            column = column.cast(pa.string())
            # A long column of dates or names shows what it is in a sample.
            sample = column.take(np.arange(0, len(column), len(column) // 1000)) if len(column) > 20_000 else column
            numbers, others = to_numbers(sample, decimal, missing)
            is_text = len(others) > np.isfinite(numbers).sum()
            if not is_text and sample is not column:
                numbers, others = to_numbers(column, decimal, missing)
            # Identifiers may mix whole numbers and words.
            if is_text or (len(others) and IDENTIFIER.fullmatch(table.name(j)) and not (numbers % 1 > 0).any()):
                # Arrow leaves the quotation marks on a cell that starts with a space.
                column = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1"))
                table.text[j] = pc.if_else(pc.equal(column, ""), None, column).to_pandas().set_axis(lines)
                continue
            values[:, j] = numbers
            if len(others):
                table.bad_cells[j] = int(others[0]), column[int(others[0])].as_py().strip()
    values[:, list(table.text)] = np.nan
    return table
