"""Keeping labels as text in spreadsheets, which would run a cell that starts like a formula."""

import re

_FORMULA = re.compile(r"['\s]*[=+\-@]|'*[\t\r]")


def escape(label: object) -> object:
    """Put an apostrophe before text that starts like a formula, or like text that has been escaped."""
    return "'" + label if isinstance(label, str) and _FORMULA.match(label) else label


def unescape(label: str) -> str:
    """Undo `escape`."""
    return label[1:] if label.startswith("'") and _FORMULA.match(label, 1) else label
