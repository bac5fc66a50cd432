"""Drafts a `dal.toml` from a study's files. docs/checks.md gives the rules."""
