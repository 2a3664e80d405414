"""Choosing among the arrays that a file holds."""

from collections.abc import Mapping

from covtide.io.options import ReadOptions
from covtide.io.wording import listing


def select_arrays(
    shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, notes: list[str], among: Mapping[str, object]
) -> list[str]:
    """Return the arrays that the options name, or else the only one that can be a table."""
    if unknown := [name for name in options.variable if name not in among]:
        raise ValueError(f"There is no array {unknown[0]!r}. Pass --variable with one of {listing(among, 20)}.")
    tables = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) > 1] or list(shapes)
    names = list(options.variable) or tables
    if not names:
        raise ValueError("The file holds no array of numbers.")
    if len(names) > 1 and not options.variable:
        raise ValueError(f"The file holds several arrays. Pass --variable with one of {listing(names, 20)}.")
    if others := [name for name in among if name not in names]:
        notes.append(f"Read {listing(names)} and skipped {listing(others)}.")
    return names


def select_array(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, notes: list[str]) -> str:
    if len(options.variable) > 1:
        raise ValueError("Pass --variable once for this kind of file.")
    return select_arrays(shapes, options, notes, shapes)[0]
