"""MEDS, OMOP and FHIR, each read as the same long table.

To add a standard, write a module here that returns `long.long_table`, add its name to `format` in
`data/keys.py`, and call it in `Folder._standard`. A new kind of file belongs in `data/formats`.
"""
