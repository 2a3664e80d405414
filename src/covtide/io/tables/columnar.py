"""Parquet and Feather tables, in one file or partitioned over a folder."""

import ast
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from covtide.compute.memory import require
from covtide.io.options import ReadOptions
from covtide.io.tables.columns import RawTable, from_cells
from covtide.io.tables.detection import LEVELS
from covtide.io.wording import IN_BLOCKS

_BYTES_PER_CELL = 48  # Arrow's columns and its buffers for decoding, then the numbers; as measured
_UNNAMED = "__index_level_"  # how pandas stores an index without a name


def from_arrow(path: Path, options: ReadOptions) -> RawTable:
    """Read a Parquet or Feather table. The keys of partitions, as in `year=2020/`, are columns of it."""
    names, cells = arrow_cells(path)
    return from_cells(names, cells, np.arange(1, len(cells) + 1), options.decimal or ".", options)


def arrow_cells(path: Path) -> tuple[list[str], pa.Table]:
    """Return the names of the columns, and their cells as they are stored."""
    kind = "feather" if path.suffix.lower() in (".feather", ".arrow") else "parquet"
    dataset = _dataset(path, kind)
    require(_BYTES_PER_CELL * dataset.count_rows() * len(dataset.schema), "This table", IN_BLOCKS)
    unbuffered = pyarrow.dataset.ParquetFragmentScanOptions(pre_buffer=False)  # which would hold the whole file too
    cells = dataset.to_table(fragment_scan_options=unbuffered if kind == "parquet" else None)
    pandas = cells.schema.pandas_metadata or {}
    index = [name for name in pandas.get("index_columns", []) if name in cells.column_names]
    if path.is_dir():
        written = [column["field_name"] for column in pandas.get("columns", [])]
        order = dict.fromkeys(written + cells.column_names)
        cells = cells.select([name for name in order if name in cells.schema.names])
        # Undo the partitioning of the rows, if pandas stored their numbers.
        numbered = len(index) == 1 and index[0].startswith(_UNNAMED) and pa.types.is_integer(cells[index[0]].type)
        if numbered and pc.count_distinct(cells[index[0]]).as_py() == len(cells):
            cells = cells.sort_by(index[0])
    cells = cells.select(index + [name for name in cells.column_names if name not in index])
    names = ["" if name.startswith(_UNNAMED) else name for name in cells.column_names]
    if len(pandas.get("column_indexes", [])) > 1:
        names = [_levels_joined(name) for name in names]
    return names, cells


def _levels_joined(name: str) -> str:
    """Return a label of several levels, which pandas stores as "('Close', 'AAPL')", as header rows would give it."""
    try:
        levels = ast.literal_eval(name)
    except (ValueError, SyntaxError):
        return name
    return LEVELS.join(filter(None, map(str, levels))) if isinstance(levels, tuple) else name


def _dataset(path: Path, kind: str) -> pyarrow.dataset.Dataset:
    found = pyarrow.dataset.dataset(path, format=kind)
    if not path.is_dir():
        return found
    keys = {
        key for file in found.files for key in re.findall(r"/([^/=]+)=[^/]*(?=/)", file.removeprefix(path.as_posix()))
    }
    if not keys <= set(found.schema.names):  # polars also stores them in each file
        found = pyarrow.dataset.dataset(path, format=kind, partitioning="hive")
    parts = sorted(found.get_fragments(), key=lambda part: _natural_sort_key(part.path))
    if not parts:
        raise ValueError("The folder holds no table.")
    try:  # by itself, Arrow reads only the columns of the first file
        schema = pa.unify_schemas(
            [found.schema, *(part.physical_schema for part in parts)], promote_options="permissive"
        )
    except pa.ArrowTypeError as error:
        raise ValueError(f"The files in the folder are not parts of one table: {error}") from None
    return pyarrow.dataset.FileSystemDataset(parts, schema, found.format, found.filesystem)


def _natural_sort_key(name: str) -> list[str | int]:
    """Return a key that puts month=9 before month=10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
