"""Preparing rows for every estimator, window, test and application."""
