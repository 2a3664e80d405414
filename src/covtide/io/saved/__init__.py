"""Saved fits. docs/files.md describes the format, and `schema` lists what it holds."""
