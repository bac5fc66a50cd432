import json
from dataclasses import replace

from click.testing import CliRunner

from benchmarks.trajectory.scripted import Hashed, Scripted
from doctoragents_local import Study
from doctoragents_local.cli import main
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


def run(folder, job, *args, llm=None, **options):
    method = getattr(Study.open(folder).trajectory, job)
    return method(*args, **{"llm": llm or Spy(), "encoder": Hashed()} | options)


def cli(folder, *args, codes=(0,)):
    """`dal trajectory`, in this process, which has paid for the imports. Gives its JSON or its error."""
    done = CliRunner().invoke(main, ["-C", str(folder), "trajectory", *map(str, args), "--json"])
    assert done.exit_code in codes, done.output
    return done.stderr if done.exit_code == 2 else json.loads(done.stdout)


def subjects(folder, table, where="true"):
    return {subject for (subject,) in sql(folder, f"SELECT subject FROM trajectory_{table} WHERE {where}")}


def append(path, text):
    path.write_text(path.read_text() + text)
