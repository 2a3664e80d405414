"""Choosing settings on held-out blocks of time."""
