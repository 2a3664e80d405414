"""Text files and workbooks, as lines of text."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from covtide.compute.memory import require
from covtide.io.tables.lines import joined
from covtide.io.wording import IN_BLOCKS, listing

_BYTES_PER_BYTE = 8  # the bytes, the text, its lines, its cells and the numbers are in memory together
_BYTES_PER_CELL = 250  # a workbook's cells pass through Python objects
# A table has too few letters to tell one legacy code page from another, so only the commonest is a candidate.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"The archive holds {listing(names) or 'nothing'}. Unpack it and name one file.")
        return archive.open(names[0])


_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def text_bytes(path: Path) -> bytes:
    """Return the contents of a text file, which may be compressed."""
    require(path.stat().st_size * _BYTES_PER_BYTE, "Reading this text", IN_BLOCKS)
    if (opener := _OPENERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    blocks: list[bytes] = []
    with opener(path) as stream:
        while block := stream.read(1 << 24):
            blocks.append(block)
            require(sum(map(len, blocks)) * _BYTES_PER_BYTE, "Reading just the start of this text", IN_BLOCKS)
    return b"".join(blocks)


def text_lines(raw: bytes, encoding: str | None) -> list[str]:
    """Decode text and split it into lines. A named encoding is trusted, however much the text looks like noise."""
    allowed: dict[str, Any] = {"cp_isolation": [encoding], "threshold": 9} if encoding else {"cp_isolation": _ENCODINGS}
    decoded = charset_normalizer.from_bytes(raw, **allowed).best()
    if decoded is None:
        raise ValueError(
            f"This is not text in {encoding or 'Unicode or Windows-1252'}, and its name does not end like another "
            "known format's. If it is text, name its encoding with --encoding."
        )
    return io.StringIO(str(decoded).removeprefix("\ufeff"), newline=None).read().split("\n")


def sheet_lines(path: Path, sheet: str | None, notes: list[str]) -> list[str]:
    """Return a sheet as tab-separated lines: the named one, or else the first shown with a fair share of numbers."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        _require_memory(path)
    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    if sheet is not None and sheet not in book.sheet_names:
        raise ValueError(f"There is no sheet {sheet!r}. Pass --sheet with one of {listing(book.sheet_names, 20)}.")
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    names = (shown or book.sheet_names) if sheet is None else [sheet]
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False) for name in names
    }
    sizes = {name: sum(isinstance(cell, float) for row in rows for cell in row) for name, rows in sheets.items()}
    if not any(sizes.values()):  # numbers stored as text
        sizes = {name: sum(map(len, rows)) for name, rows in sheets.items()}
    chosen = next(name for name in names if 10 * sizes[name] >= max(sizes.values()))
    if others := [name for name in names if name != chosen and sizes[name]]:
        notes.append(f"Read sheet {chosen!r} and skipped {listing(others)}; --sheet picks another.")
    return [joined(map(_cell_text, row), "\t") for row in sheets[chosen]]


def _cell_text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _require_memory(path: Path) -> None:
    """Refuse a workbook that is too large. A sheet is loaded as a full rectangle, however few of its cells are used."""
    with zipfile.ZipFile(path) as archive:
        require(sum(entry.file_size for entry in archive.infolist()) * _BYTES_PER_BYTE, "This workbook", IN_BLOCKS)
        for name in archive.namelist():
            sheet = archive.read(name) if name.startswith("xl/worksheets/") else b""
            if cells := re.findall(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', sheet):
                last_column = max({column for column, _ in cells}, key=lambda column: (len(column), column))
                width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last_column)))
                corner = (last_column + cells[-1][1]).decode()
                remedy = "Delete stray cells far from the table, or save the table as CSV."
                require(width * int(cells[-1][1]) * _BYTES_PER_CELL, f"A sheet that reaches cell {corner}", remedy)
