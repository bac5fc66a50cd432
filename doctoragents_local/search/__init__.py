"""Whole searches, and their way to a release: search, measure, compare, refit, write."""
