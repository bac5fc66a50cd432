"""Established clinical constructs, kept as data, for the variables that can be recognised. No labels."""

from doctoragents_local.pipeline.formulary.matching import ConceptMatch, Matches, fitting, match
from doctoragents_local.pipeline.formulary.writing import edits, excerpt

__all__ = ["ConceptMatch", "Matches", "edits", "excerpt", "fitting", "match"]
