"""Drafts a `dal.toml` from a study's files. docs/checks.md gives the rules.

`draft.init` reads each file as a `Sheet`, and `roles` finds the cohort. `label`, `timing`, `features` and
`events` then each write their keys on a `Page`. To teach it another name for a column, extend a pattern in
`naming`.
"""
