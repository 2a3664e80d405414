"""Covariance models and processes, seeded and each with its exact truth."""

from covtide.simulate.problems import changing, design, series, wide_chain

__all__ = ["changing", "design", "series", "wide_chain"]
