"""Splits, fits, scores and the acceptance of edits. No number here comes from generated code."""
