"""Synthetic studies, the real command line, and a scripted LLM."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from click.testing import CliRunner

from doctoragents_local.cli import main
from doctoragents_local.llm.presets import Preset
from doctoragents_local.llm.protocol import Reply

ONE_MODEL = '[model]\nlearners = ["logistic"]\n'  # quick to fit


def write_study(folder, *, subjects=400, variables=4, seed=0, task="", more=ONE_MODEL, shuffled=False):
    """Risk rises with the level of v0, and with the product of the trends of v1 and v2."""
    rng = np.random.default_rng(seed)
    shape = (subjects, variables, 6)
    level, trend = rng.normal(size=(2, subjects, variables, 1))
    time = rng.uniform(0, 60, shape).round(2)  # some fall after the prediction, at 48
    value = 50 + 5 * level + 0.2 * trend * (time - 48) + rng.normal(0, 0.3, shape)
    subject, code, _ = np.indices(shape)
    risk = (1.2 * level[:, 0] + 2 * trend[:, 1] * trend[:, 2]).ravel()
    risk = rng.permutation(risk) if shuffled else risk
    latent = risk + rng.logistic(size=subjects)
    dies, leaves = rng.exponential(100 * np.exp(-risk.clip(-3, 3))), rng.uniform(0, 250, subjects)
    folder.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(
        {
            "subject_id": [f"P{i:04d}" for i in range(subjects)],
            "prediction_time": 48,
            "label": (latent > 0).astype(int),
            "age": rng.integers(20, 90, subjects),
            "sex": rng.choice(["F", "M"], subjects),
            "amount": 100 + 10 * latent,
            "grade": np.array(["mild", "moderate", "severe"])[np.digitize(latent, [-1, 1])],
            "event": (dies <= leaves).astype(int),
            "followup": np.minimum(dies, leaves),
        }
    ).write_csv(folder / "cohort.csv")
    pl.DataFrame(
        {
            "subject_id": [f"P{i:04d}" for i in subject.ravel()],
            "time": time.ravel(),
            "code": [f"v{i}" for i in code.ravel()],
            "value": value.ravel().round(2),
        }
    ).write_csv(folder / "events.csv")
    (folder / "dal.toml").write_text(
        f'[task]\nbackground = "Synthetic patients."\ntime_unit = "hours"\n{task}\n'
        '[[events]]\npath = "events.csv"\ncode = "code"\nvalue = "value"\n'
        f'{more}\n[cohort]\npath = "cohort.csv"\nstatic = ["age", "sex"]\n'
    )
    return folder


def edit_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def edit_table(path, change):
    change(pl.read_csv(path, infer_schema_length=None)).write_csv(path)


def command(folder, *args):
    return [sys.executable, "-m", "doctoragents_local", "-C", str(folder), *map(str, args)]


def dal(folder, *args, code=0, **env):
    done = subprocess.run(command(folder, *args), capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def dal_here(folder, *args, code=0):
    """As `dal`, but in this process, which saves seconds of imports."""
    environment = {"MPLCONFIGDIR": os.environ.get("MPLCONFIGDIR")}  # restored after the command
    arguments = ["-C", str(folder), *map(str, args)]
    done = CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return done


def dal_here_json(folder, *args, code=0):
    return json.loads(dal_here(folder, *args, "--json", code=code).stdout)


def dal_json(folder, *args, **options):
    return json.loads(dal(folder, *args, "--json", **options).stdout)


def sql(folder, text):
    with duckdb.connect(folder / "dal.duckdb", read_only=True) as db:
        return db.execute(text).fetchall()


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def changed(folder, before):
    """The names of the files that differ from a snapshot's."""
    return {path.name for path, _ in snapshot(folder).items() ^ before.items()}


def spec(name, *features):
    return {"edit": {"kind": "features", "why": "A test.", "name": name, "features": list(features)}}


def code(source, stage="features"):
    return {"edit": {"kind": f"{stage}_code", "why": "A test.", "code": source}}


def slopes(a, b):
    left, right = ({"variable": name, "statistic": "slope"} for name in (a, b))
    return {"kind": "combination", "left": left, "operator": "product", "right": right}


class Scripted:
    """Meets the LLM protocol. Each kind of reply comes from its script while that lasts, then from a default.

    Scripts are keyed by the reply type's name; proposals by "features" or "learner".
    An item is a reply, a function of the request, or an exception to raise.
    """

    backend = "scripted"
    name = "scripted"

    def __init__(self, context=8000, preset=None, **scripts):
        self.context = context
        settings = {"forms": ("spec", "code"), "edits": 1, "features": 8, "prompt_tokens": 24000}
        self.preset = Preset(name="scripted", repo="none", **settings | (preset or {}))
        self.scripts = defaultdict(list, {kind: list(replies) for kind, replies in scripts.items()})
        self.requests = []

    def room(self, max_tokens):
        return self.context - max_tokens

    def count(self, text):
        return len(text) // 3

    def complete(self, requests):
        return [self._answer(request) for request in requests]

    def close(self):
        pass

    def prompts(self, kind):
        return [request.user for request in self.requests if request.output.__name__ == kind]

    def _answer(self, request):
        self.requests.append(request)
        tokens = self.count(request.system) + self.count(request.user)
        assert tokens + request.max_tokens <= self.context
        kind, schema = request.output.__name__, request.output.model_json_schema()
        if kind == "Proposal":
            kind = "features" if "features" in schema["$defs"] else "learner"
        reply = self.scripts[kind].pop(0) if self.scripts[kind] else plainest(schema, schema)
        if isinstance(reply, BaseException):
            raise reply
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(json.dumps(reply), "stop", tokens, 10, 0.0)


def plainest(node, schema):
    """The plainest value that meets a JSON schema."""
    if "$ref" in node:
        return plainest(schema["$defs"][node["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in node:
        return plainest(node["anyOf"][0], schema)
    if "enum" in node or "const" in node:
        return node.get("const", node.get("enum", [None])[0])
    if node["type"] == "object":
        return {key: plainest(node["properties"][key], schema) for key in node["required"]}
    if node["type"] == "array":
        return [plainest(node["items"], schema)] * node.get("minItems", 1)
    return {"string": "plain", "number": 50, "integer": 1, "null": None}[node["type"]]
