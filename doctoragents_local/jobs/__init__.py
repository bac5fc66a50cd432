"""The commands, one short file each, and `Study`, the Python API that calls them.

`init`, `forget`, `history` and `audit` need no file here: `Study` calls `drafting`, `erasure`, `search` and
`audit` for them.

To add a command:

1. Write its job here. `context.JobContext` gives it the study's lock, store, sandbox and LLM.
2. Give `Study` a method that calls it within `audited(...)`, which writes the audit log.
3. Write a click command in `cli/` that calls the method, and list it in `cli/__init__.py`.
4. Add it to docs/commands.md and docs/api.md.
"""
