"""Structured symmetric matrices."""
