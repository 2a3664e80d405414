"""Checking the parameters that estimators share."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from covtide.data.table import Table
from covtide.selection.folds import Split


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """Return `value` if it is allowed."""
    if not isinstance(value, str | bool | np.bool_ | Integral | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")
    return value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def switch(name: str, value: Any, automatic: bool = True) -> bool | str:
    """Return True, False or "auto". Unless `automatic`, "auto" means off."""
    one_of(name, value, ("auto", True, False))
    return "auto" if is_auto(value) and automatic else not is_auto(value) and bool(value)


def auto_or_number(name: str, value: Any, *, whole: bool = False, most: float = np.inf) -> Any:
    """Return None for "auto", and otherwise the number, which may not be negative."""
    if is_auto(value):
        return None
    if isinstance(value, bool) or not isinstance(value, Integral if whole else Real) or not 0 <= float(value) <= most:
        bound = "" if most == np.inf else f" to {most:g}"
        raise ValueError(f'{name} must be "auto" or a {"whole " * whole}number from 0{bound}; got {value!r}.')
    return int(value) if isinstance(value, Integral) and whole else float(value)


def whole_number(name: str, value: Any, least: float = 1, most: float = np.inf, why: str = "") -> int:
    """Return a parameter if it is an integer within bounds; `why` explains them in the error."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = (f" from {least}" if least > -np.inf else "") + (f" to {most}" if most < np.inf else "")
        raise ValueError(f"{name} must be a whole number{bounds}{why}; got {value!r}.")
    return int(value)


def splits(cv: Any, table: Table) -> str | int | list[Split]:
    """Resolve `cv` to a name, a number of folds, or row positions in the ordered series."""
    if isinstance(cv, str):
        return one_of("cv", cv, ("auto", "random-split"))
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"cv needs at least 2 folds; got {cv}.")
        return int(cv)
    runs = table.series.runs
    if hasattr(cv, "split"):
        # scikit-learn's splitters say whether they use groups, and the others among them warn if given any.
        wanted = not hasattr(cv, "get_metadata_routing") or cv.get_metadata_routing().consumes("split", ["groups"])
        pairs = list(cv.split(np.empty((len(runs), 1)), groups=runs if wanted and runs.any() else None))
    elif hasattr(cv, "__iter__"):
        # Index pairs count the rows as they were given.
        pairs = [tuple(np.flatnonzero(np.isin(table.order, _positions(side))) for side in pair) for pair in cv]
    else:
        raise ValueError(f'cv must be "auto", "random-split", a number, a splitter or index pairs; got {cv!r}.')
    if not pairs or any(len(pair) != 2 or len(pair[0]) < 2 or len(pair[1]) < 1 for pair in pairs):
        raise ValueError("Each split of cv needs at least 2 training rows and 1 held-out row.")
    return pairs


def _positions(rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows
