import pytest

from doctoragents_local import context
from doctoragents_local.agents.journal import MemoryJournal
from doctoragents_local.agents.state import State
from doctoragents_local.checks.inputs import read_inputs
from doctoragents_local.search.options import SearchOptions
from doctoragents_local.search.searcher import Budget, SearchData, Searcher
from doctoragents_local.search.settings import Settings


class Searches:
    """Runs a study's main search with no database, and keeps what it did."""

    def __init__(self):
        self.journal, self.warnings = MemoryJournal(), []

    def __call__(self, folder, llm, *, steps=1, last_step=None, **options):
        """A second call goes on from the last step that was saved. With `last_step` 0, it only generates."""
        with context.JobContext(folder) as job:
            inputs = read_inputs(folder, job.config, job.store)
            settings = Settings.of(job.config, folder, SearchOptions(steps=steps, **options))
            searcher = Searcher(job.config, inputs.outcome, settings, job.runner, llm, warnings=self.warnings)
            data = SearchData(inputs.development, inputs.samples.take(inputs.split.holdout))
            state = self.journal.state or State(pipeline=searcher.starting_pipeline(inputs.profile))
            budget = Budget(steps if last_step is None else last_step)
            found = searcher.search(data, inputs.profile, state, self.journal, budget)
        assert not job.store.exists
        return found

    def trials(self, stage="features"):
        return [trial for trial in self.journal.trials if trial.edit.stage == stage]

    def summaries(self):
        return [note for note in self.journal.notes if note.kind == "summary"]

    @property
    def roles(self):
        return {role for role, _ in self.journal.replies}


@pytest.fixture
def search():
    return Searches()
