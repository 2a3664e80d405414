"""CLIME, by linear programming."""
