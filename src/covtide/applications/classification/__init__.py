"""Discriminant analysis."""
