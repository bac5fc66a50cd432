"""Applies a release to new data."""
