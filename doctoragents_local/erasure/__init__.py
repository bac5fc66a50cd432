"""Erases a subject from the database, and from what was learned from them."""
