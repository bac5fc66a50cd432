"""Releases: numbered, sealed folders with a model and its figures, of which one is live."""
