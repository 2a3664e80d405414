"""Reading any ordinary file as rows of time."""

import csv
import logging
import lzma
import os
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from python_calamine import CalamineError

from covtide.io.options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import xarray as xr

    from covtide.io.tables.columns import RawTable
    from covtide.io.tables.detection import TextTable

Data: TypeAlias = "pd.DataFrame | xr.DataArray"

_FIELDS = (".nc", ".nc4", ".nc3", ".cdf", ".netcdf", ".h5", ".hdf5", ".he5", ".zarr")
_ARRAYS = (".npy", ".npz", ".mat")
_COLUMNAR = (".parquet", ".pq", ".feather", ".arrow")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, CalamineError)


def read(path: str | os.PathLike[str], **options: Any) -> Data:
    """Read a file as a DataFrame or a DataArray whose rows are time.

    What was skipped or decided is logged, and listed in the result's ``attrs["notes"]``.

    Parameters
    ----------
    path : str or path-like
        The file, or the folder of a Zarr store or of Parquet files.
    **options
        The keywords under Other Parameters. None is needed unless reading stops and names one.

    Returns
    -------
    DataFrame or DataArray
        Text tables (also compressed), workbooks and Parquet give a frame of their variables alone, oldest row first.
        NetCDF and Zarr give a DataArray; .npy, .npz and .mat give a frame, or a DataArray beyond two dimensions. Large
        arrays stay on disk. With an extra, NIfTI and GRIB give a DataArray, and CIFTI, EDF, FIF, EEGLAB and h5ad a
        frame.

    Other Parameters
    ----------------
    variable : str or list of str, optional
        The field of a NetCDF, Zarr or GRIB file (several are stacked), the key of a .mat or .npz file, the layer of an
        h5ad file, the columns to keep of a wide table, or the column of values in a long one.
    missing : str, float or list, optional
        Codes for a missing value, such as -9999. "none" says that values which look like such codes are real.
    transpose : bool, optional
        Whether the file holds one variable a row. By default, a file that looks so is refused.
    drop : str or list of str, optional
        Columns to leave out.
    groups : str, optional
        The column that marks separate runs, such as subjects or sessions. The frame's index then has two levels: the
        group, then the time.
    time : str, optional
        The column or dimension that holds the times. "none" takes no column for a time or a row number.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    decimal : {".", ","}, optional
        The decimal mark.
    header : bool, optional
        Whether the table starts with a row of names.
    table : int, default=1
        Which of several tables stacked in one file to read, from 1.
    sheet : str, optional
        The name of the sheet in a workbook.
    encoding : str, optional
        The encoding of a text file that is neither Unicode nor Windows-1252.

    Raises
    ------
    ValueError
        If the file is damaged or could be misread. The message names the option that settles it.
    FileNotFoundError
        If there is no such file.
    ImportError
        If the format needs an extra that is not installed.

    See Also
    --------
    transform : Turn prices or levels into returns, differences or anomalies.
    diagnose : Describe the autocorrelation, tails and missing values of the rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rain.csv")
    ...     _ = path.write_text("Datum;Bern;Genf\\n30.01.2024;0,5;-9999\\n31.01.2024;2,5;1,0\\n")
    ...     read(path, missing=-9999).loc["2024-01-30"].tolist()
    [0.5, nan]
    """
    for name in ("variable", "missing", "drop"):
        given = options.pop(name, None)
        if given is not None:
            options[name] = tuple(map(str, given if isinstance(given, list | tuple | set) else [given]))
    try:
        data, notes = read_with_notes(Path(path), ReadOptions(**options))
    except ValueError as error:
        if " --" in str(error):
            error.add_note(
                "In Python these options are keywords: --missing -99 is missing=-99, --no-header is header=False."
            )
        raise
    for note in notes:
        logging.getLogger("covtide").warning("%s: %s", Path(path).name, note)
    if notes:
        data.attrs["notes"] = notes
    return data


def existing(path: Path) -> Path:
    """Return the path of an input, with any ~ expanded."""
    if not (path := path.expanduser()).exists():
        raise FileNotFoundError(f"There is no file {path}.")
    return path


def kind_of_file(path: Path) -> Literal["extra", "array", "field", "table"]:
    """Say which reader a file needs: that of an extra, of NumPy and MATLAB, of NetCDF and Zarr, or of tables."""
    from covtide.io.arrays.extras import format_of

    if format_of(path) is not None:
        return "extra"
    if path.suffix.lower() in _ARRAYS:
        return "array"
    return "field" if path.suffix.lower() in _FIELDS or (path.is_dir() and not _is_columnar(path)) else "table"


def read_with_notes(path: Path, options: ReadOptions) -> tuple[Data, list[str]]:
    """Return the data, and sentences on what was skipped or decided."""
    path = existing(path)
    from covtide.io.arrays.extras import format_of

    notes: list[str] = []
    suffix = path.suffix.lower()
    try:
        if (extra := format_of(path)) is not None:
            return extra.read(path, options, notes), notes
        if kind_of_file(path) != "table":
            from covtide.io.arrays.files import read_array, read_field

            return (read_array if suffix in _ARRAYS else read_field)(path, options, notes), notes
        from covtide.io.tables.roles import to_frame

        return to_frame(read_table(path, options, notes), options, notes), notes
    except PermissionError:
        raise
    except _DAMAGE as error:
        kind = "a Zarr store or a Parquet table" if path.is_dir() else f"a {suffix or 'text'} file"
        raise ValueError(f"{path.name or path} is damaged, or is not {kind}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _is_columnar(path: Path) -> bool:
    """Whether a path is a Parquet or Feather file, or a folder of Parquet files."""
    if path.suffix.lower() in _COLUMNAR:
        return True
    is_zarr = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return path.is_dir() and not is_zarr and any(path.rglob("*.parquet"))


def read_table(path: Path, options: ReadOptions, notes: list[str]) -> "RawTable":
    """Return every column of a text table, a workbook or a Parquet file."""
    import pyarrow as pa

    table = _parsed(path, options, notes)
    pa.default_memory_pool().release_unused()  # Arrow would keep several copies' worth, which NumPy cannot use
    return table


def _parsed(path: Path, options: ReadOptions, notes: list[str]) -> "RawTable":
    from covtide.io.tables import columns, large_text, sources

    raw = None
    if _is_columnar(path):
        from covtide.io.tables.columnar import from_arrow

        if not options.transpose:
            return from_arrow(path, options)
    elif path.suffix.lower() not in _WORKBOOKS:
        raw = sources.text_bytes(path)
        if (quick := large_text.plain_table(raw, options, notes)) is not None:
            return quick
    return columns.from_text(_text_table(path, options, notes, raw), options)


def read_cells(path: Path, options: ReadOptions) -> "pa.Table":
    """Return the cells of `read_table` as the file has them, before any text is taken for a number."""
    from covtide.io.tables.columnar import arrow_cells
    from covtide.io.tables.columns import cells_of

    if _is_columnar(path) and not options.transpose:
        return arrow_cells(path)[1]
    return cells_of(_text_table(path, options, []))


def _text_table(path: Path, options: ReadOptions, notes: list[str], raw: Any = None) -> "TextTable":
    """Find the table among the lines of a file, whose bytes may be at hand as `raw`."""
    from covtide.io.tables import columns, detection, sources

    if _is_columnar(path):
        from covtide.io.tables.columnar import from_arrow

        lines = columns.as_lines(from_arrow(path, options))
    elif path.suffix.lower() in _WORKBOOKS:
        lines = sources.sheet_lines(path, options.sheet, notes)
    else:
        lines = sources.text_lines(sources.text_bytes(path) if raw is None else raw, options.encoding)
    return detection.find_table(enumerate(lines, 1), options, notes)
