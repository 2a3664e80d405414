"""Rates and optimal thresholds."""
