"""Checking input, and stripping and restoring its labels."""
