"""Reading where each variable lies."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.io.options import ReadOptions
from covtide.io.reading import existing, read_table
from covtide.io.results.formulas import unescape
from covtide.io.tables.columns import RawTable
from covtide.io.wording import listing

_SPHERE = (re.compile(r"(?i)lat(itude)?(\W.*|_.*)?"), re.compile(r"(?i)(lon|lng|long|longitude)(\W.*|_.*)?"))
_ANGLE = re.compile(r"""(?i)(-?[\d.]+)\s*[d°:]?\s*(?:([\d.]+)\s*['′:]?)?\s*(?:([\d.]+)\s*["″]?)?\s*([NSEW]?)""")


def read_coordinates(path: Path, names: pd.Index, notes: list[str]) -> tuple[Array, str]:
    """Return the coordinates of the named variables, one row each, and their metric: "sphere" or "euclidean".

    Rows are matched by the column that holds the names. Only a file without text may give them in order instead.
    """
    path = existing(path)
    try:
        table = read_table(path, ReadOptions(), [])
        columns = list(range(table.values.shape[1]))
        sphere = [j for axis in _SPHERE for j in columns if axis.fullmatch(table.name(j))]
        key, rows = _match(table, [j for j in columns if j not in sphere], names)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    plane = [j for j in columns if table.name(j).lower() in ("x", "y", "z")]
    axes = sphere if len(sphere) == 2 else plane or [j for j in columns if j != key and j not in table.text]
    if not axes:
        raise ValueError(f"{path.name} has no column of coordinates.")
    values = [table.text[j].map(_degrees) if j in table.text else table.values[:, j] for j in axes]
    coords = np.column_stack(values)[rows]
    if np.isnan(coords).any():
        raise ValueError(f"{path.name} lacks valid coordinates for {listing(names[np.isnan(coords).any(axis=1)])}.")
    matched = "in order" if key is None else f"by {table.name(key)!r}"
    notes.append(f"Took the coordinates {listing(map(table.name, axes))} from {path.name}, matched {matched}.")
    return coords, "sphere" if len(sphere) == 2 else "euclidean"


def _match(table: RawTable, columns: list[int], names: pd.Index) -> tuple[int | None, Array]:
    """Return the column of names, and each variable's row."""
    wanted = names.astype(str)
    found = {}
    for j in columns:
        keys = pd.Index(table.text[j].astype(str).map(unescape) if j in table.text else table.values[:, j])
        if keys.dropna().is_unique:
            rows = np.flatnonzero(keys.notna())
            where = keys[rows].get_indexer(wanted if j in table.text else pd.to_numeric(wanted, errors="coerce"))
            found[j] = np.where(where < 0, -1, rows[where] if len(rows) else -1)
    key = max(found, key=lambda j: (found[j] >= 0).sum(), default=None)
    unnamed = isinstance(names, pd.RangeIndex)
    if key is not None and (found[key] >= 0).all() and not unnamed:
        return key, found[key]
    named_file = any(j in table.text for j in columns) or (key is not None and 2 * (found[key] >= 0).sum() > len(names))
    if len(table.values) == len(names) and (unnamed or not named_file):
        return None, np.arange(len(names))
    lacking = names if key is None else names[found[key] < 0]
    raise ValueError(f"No row is named {listing(lacking)}. Give each variable one row, or leave some out with --drop.")


def _degrees(text: object) -> float:
    """Read an angle such as 51d56'N or 10°15′30″W."""
    angle = _ANGLE.fullmatch(str(text).strip())
    if angle is None:
        return np.nan
    size = sum(abs(float(part or 0)) / 60**power for power, part in enumerate(angle.groups()[:3]))
    return -size if angle[4].upper() in ("S", "W") or angle[1].startswith("-") else size
