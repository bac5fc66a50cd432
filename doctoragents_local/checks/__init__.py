"""Finds what is suspect in a study or in a new extract. docs/checks.md and docs/nightly.md give the rules.

Where a new check goes depends on when it runs:

- Before training, and in `dal check`: `findings.examine`. It calls `config_warnings` for mistakes in
  dal.toml, and `leaks` for variables that give the label away. Before that, `inputs` calls `meaning` for
  open questions about the outcome.
- Each night, against the live release's extract: `extract.ExtractCheck.problems`. `creep` looks for damage
  that has built up since the last approved release, and `drift` reports change but stops nothing.
- At prediction: `admission.inspect`. `screen` judges single variables, there and each night.

To add one, write a function that yields a `Notice` with a code of its own, and list it there. Raise
`InputError` for what cannot be meant. A check that compares with training takes its numbers from
`reference.ReferenceStats`, where a new field needs a default. tests/checks builds each check without a
release.
"""
