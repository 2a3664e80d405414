"""Lasso regressions, on the CPU and on a GPU."""
