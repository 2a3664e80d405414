"""Tests and diagnoses that hold under serial dependence."""
