import json
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import polars as pl
from click.testing import CliRunner

from benchmarks.trajectory.scripted import Hashed, Scripted
from doctoragents_local import Study
from doctoragents_local.cli import main
from doctoragents_local.data.store import Store
from tests.support import sql

SETTINGS = "[trajectory]\nchunk_tokens = 250\nruns = 2\nneighbours = [3, 5]\n"


class Spy(Scripted):
    """Keeps its requests. `change(request, reply)` may give other fields for a reply."""

    def __init__(self, change=lambda request, reply: None, context=8000):
        super().__init__(context)
        self.requests, self.batches, self.change = [], [], change

    def complete(self, requests):
        self.batches.append(len(requests))
        return super().complete(requests)

    def reply(self, request):
        assert self.count(request.system) + self.count(request.user) <= self.context - request.max_tokens
        self.requests.append(request)
        reply = super().reply(request)
        return replace(reply, **self.change(request, reply) or {})

    def prompts(self, kind):
        return [request.user for request in self.requests if request.output.__name__ == kind]


@contextmanager
def database_kept_open():
    """A job opens and closes the database for each batch, which takes half of a scripted job's time.

    A spare connection keeps it loaded. Jobs through `cli` go without.
    """
    spare, open_database = {}, Store._open

    def opened(store):
        if store.path not in spare:
            spare[store.path] = stack.enter_context(open_database(store))
        return open_database(store)

    with ExitStack() as stack, patch.object(Store, "_open", opened):
        yield


def run(folder, job, *args, llm=None, **options):
    method = getattr(Study.open(folder).trajectory, job)
    with database_kept_open():
        return method(*args, **{"llm": llm or Spy(), "encoder": Hashed()} | options)


def few(folder):
    """The first three patients, as `data`."""
    return {"cohort.csv": pl.read_csv(folder / "cohort.csv").head(3)}


def cli(folder, *args, codes=(0,)):
    """`dal trajectory`, in this process, which has paid for the imports. Gives its JSON or its error."""
    done = CliRunner().invoke(main, ["-C", str(folder), "trajectory", *map(str, args), "--json"])
    assert done.exit_code in codes, done.output
    return done.stderr if done.exit_code == 2 else json.loads(done.stdout)


def subjects(folder, table, where="true"):
    return {subject for (subject,) in sql(folder, f"SELECT subject FROM trajectory_{table} WHERE {where}")}


def append(path, text):
    path.write_text(path.read_text() + text)
