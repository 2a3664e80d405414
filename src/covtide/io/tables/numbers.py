"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covtide.compute.arrays import Array

_SIGNS = r"[-+−–($€£¥]{0,3} ?"
_GROUPING = "[ \u00a0\u202f'’]"
_DIGITS = rf"(?:\d[\d.,]*\d|\d{{1,3}}(?:{_GROUPING}\d{{3}})+(?:[.,]\d+)?|\d|[.,]\d+)\.?"
# Loose on purpose: it tells numbers from words, and `to_numbers` then holds them to one decimal mark.
NUMBER = re.compile(rf"{_SIGNS}{_DIGITS}(?:[eEdD][-+]?\d+)?(?:\s?[-%)€]{{1,2}})?")

_MISSING_WORDS = ["NA", "N/A", "NaN", "NaT", "Null", "None", "Missing", "N.A.", "<NA>", "-nan"]
_SHEET_ERRORS = ["#N/A", "#N/A N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?"]
MISSING_MARKS = frozenset(
    ["", "–", "—", "\\N", *_SHEET_ERRORS]
    + [mark * width for mark in ".-?*" for width in range(1, 17)]  # a filler may be as wide as its column
    + [spell(word) for word in _MISSING_WORDS for spell in (str, str.lower, str.upper)]
)

_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the decimal mark that a sample of cells shows."""
    votes, ambiguous = {".": 0, ",": 0}, None
    for cell in cells:
        digits = re.search(r"[\d.,]*([.,])\d+", cell) if NUMBER.fullmatch(cell) else None
        if digits is None:
            continue
        grouped = _THOUSANDS.fullmatch(digits[0])
        if grouped is None:
            votes[digits[1]] += 1
        elif grouped[2]:  # a mark that repeats is not the decimal one
            votes["," if grouped[1] == "." else "."] += 1
        elif grouped[1] == ",":
            ambiguous = cell
    if ambiguous and not any(votes.values()):
        raise ValueError(
            f"The comma in {ambiguous!r} could mark decimals or thousands. Pass --decimal , for decimals, "
            "or --decimal . for thousands."
        )
    return "," if votes[","] > votes["."] else "."


def to_numbers(cells: pa.ChunkedArray, decimal: str, missing: pa.Array) -> tuple[Array, Array]:
    """Return a column of text as floats, and the positions of the cells that are neither numbers nor missing."""
    if decimal == "." and (values := _cast(cells)) is not None:
        return values, np.empty(0, int)
    cells = pc.utf8_trim(cells, ' \t\u00a0"')
    cells = pc.if_else(pc.is_in(cells, missing), None, cells)
    plain = pc.utf8_trim(cells, "$€£¥")
    if decimal == ",":  # a point has no place here but between thousands, which are left to the slow path
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
    return _parse_formatted(cells, decimal) if (values := _cast(plain)) is None else (values, np.empty(0, int))


def _cast(cells: pa.ChunkedArray) -> Array | None:
    try:
        cells[:100].cast(pa.float64())  # Arrow goes on after a failure, and each one is slow
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _parse_formatted(cells: pa.ChunkedArray, decimal: str) -> tuple[Array, Array]:
    """Read currency signs, percentages, accountants' negatives, grouped thousands and Fortran exponents."""
    grouping = "." if decimal == "," else ","
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    percent = pc.fill_null(pc.match_substring(cells, "%"), False).to_numpy()
    for pattern, replacement in [
        (r"\s*[$€£¥%]\s*", ""),
        (r"[−–]", "-"),
        (r"^\((.+)\)$|^(.+)-$", r"-\1\2"),
        (r"(\d)d([-+]?\d+)$", r"\1e\2"),
    ]:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    marks = f"[{grouping} '’]"
    grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?$")
    bare = pc.if_else(grouped, pc.replace_substring_regex(cells, marks, ""), pc.replace_substring(cells, grouping, "!"))
    cells = pc.replace_substring(bare, decimal, ".")
    valid = pc.match_substring_regex(cells, _PLAIN)
    values = pc.if_else(valid, cells, None).cast(pa.float64()).to_numpy()
    return np.where(percent, values / 100, values), np.flatnonzero(~pc.fill_null(valid, True).to_numpy())
