"""What is suspect in a study or in a new extract. docs/checks.md and docs/nightly.md give the rules."""
