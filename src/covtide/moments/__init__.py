"""Weighted second moments of rows."""
