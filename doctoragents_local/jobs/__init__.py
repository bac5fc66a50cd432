"""The commands, one short file each, and `Study`, the Python API that calls them.

To add a command, write its job here, give `Study` a method that calls it, and write a click command in
`cli/` that calls the method. List that in `cli/__init__.py`, docs/commands.md and docs/api.md.
"""
