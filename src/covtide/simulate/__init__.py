"""Covariance models and processes with a known truth."""
