"""The options of reading, shared by `read` and every command."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. None is needed unless reading stops and names one.

    Parameters
    ----------
    variable
        The field of a NetCDF, Zarr or GRIB file (several are stacked), the key of a .mat or .npz file, the layer of
        an h5ad file, the columns to keep of a wide table, or the column of values in a long one.
    missing
        A code for a missing value, such as -9999; "none" insists that values which look like such codes are real.
    transpose
        Whether the file holds one variable a row. By default, a file that looks so is refused.
    drop
        A column to leave out.
    groups
        The column that marks separate runs, such as subjects or sessions.
    time
        The column or dimension that holds the times; "none" takes no column for a time or a row number.
    dayfirst
        Whether 01/02/2024 is the first of February.
    decimal
        The decimal mark.
    header
        Whether the table starts with a row of names.
    table
        Which of several tables stacked in one file to read, from 1.
    sheet
        The name of the sheet in a workbook.
    encoding
        The encoding of a text file that is neither Unicode nor Windows-1252.
    """

    variable: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    transpose: bool | None = None
    drop: tuple[str, ...] = ()
    groups: str | None = None
    time: str | None = None
    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    table: int = 1
    sheet: str | None = None
    encoding: str | None = None

    @property
    def codes(self) -> list[float]:
        """The numbers among the `missing` values."""
        codes = []
        for code in self.missing:
            with suppress(ValueError):
                codes.append(float(code.replace(",", ".")))
        return codes

    def masked(self, data: Any) -> Any:
        """Return a frame or a DataArray with NaN in place of the `codes`, which are compared in its own precision."""
        import numpy as np  # late, to keep --help quick

        return data.where(~np.isin(data, np.array(self.codes, data.to_numpy().dtype))) if self.codes else data
