"""CLIME, by linear programming."""

from covtide.solvers.clime.solver import clime, clime_path

__all__ = ["clime", "clime_path"]
