"""`dal check`: what would be read, left out and suspect."""

from functools import partial
from pathlib import Path

from doctoragents_local.checks.findings import Findings, examine
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store
from doctoragents_local.search.settings import learners
from doctoragents_local.trajectory.extracted import with_extracted


def check(folder: Path) -> Findings:
    """Read the study as `optimize` would, and report what is suspect. No LLM is asked."""
    config = load_config(folder)
    learners(config)
    stored_events = partial(with_extracted, folder, read=False)
    return examine(read_inputs(folder, config, Store(folder), add_events=stored_events))
