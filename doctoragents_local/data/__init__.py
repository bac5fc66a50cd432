"""Reads a study's tables, and turns them into samples that see only their past.

In order:

- `config` and `keys` define dal.toml.
- `formats/` reads one file into a raw table. Add a file format there.
- `standards/` turns MEDS, OMOP or FHIR into one long table. Add a data model there.
- `sources` and `folder` find a table's files, and run its query.
- `cells`, `times` and `tables` interpret cells; `cohort`, `events` and `followup` interpret tables.
- `extract` holds them all, and `store` keeps them in the study's database.
- `samples` and `visibility` decide what each prediction may see.
- `profile` learns the variables.

What is readable but suspect is for the package `checks`.
"""
