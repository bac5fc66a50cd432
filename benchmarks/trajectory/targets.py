"""The targets that need no LLM's judgement: tokens, throughput, reruns, retrieval and memory."""

import sys
import time
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from benchmarks.measure import measure
from benchmarks.trajectory.cohort import write_cohort
from benchmarks.trajectory.scripted import Scripted, serving
from doctoragents_local import Study
from doctoragents_local.data.config import Config
from doctoragents_local.llm.weights import pull
from doctoragents_local.trajectory import calls
from doctoragents_local.trajectory.chunks import chunks
from doctoragents_local.trajectory.pool import Pool
from doctoragents_local.trajectory.record import read_records

MEDS = {
    "cohort": {"path": "icu_mortality_labels.parquet", "label": "boolean_value"},
    "events": [
        {"path": "data/**/*.parquet", "format": "meds", "dictionary": {"path": "metadata/codes.parquet"}}
    ],
}
FHIR = {
    "task": {"timezone": "America/New_York"},
    "cohort": {
        "path": "*.ndjson.gz",
        "format": "fhir",
        "where": {"code": "Encounter/AMB"},
        "index": {"pick": "each"},
    },
    "events": [{"path": "*.ndjson.gz", "format": "fhir"}],
}


def counter():
    tokenizer = Tokenizer.from_file(str(pull("smollm2-135m") / "tokenizer.json"))
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def tokens(root: Path, keys: dict, subjects: int | None = None) -> dict:
    """Each subject's last sample. The other XML has the same names and digits, and no indentation."""
    count = counter()
    records = read_records(root, Config.model_validate(keys).for_notes(), None, labelled=False)
    samples = records.samples
    cohort = samples.cohort.sort("subject", "time").unique("subject", keep="last", maintain_order=True)[
        :subjects
    ]
    totals = dict.fromkeys(("ours", "a_tag_a_field", "with_times_shared", "notes"), 0)
    for sample, record in zip(cohort["sample"], records.of(cohort), strict=True):
        totals["ours"] += sum(chunk.tokens for chunk in chunks(record, count, 8000))
        totals["notes"] += sum(entry.kind is not None for entry in record.entries)
        times = {entry.ago: entry.at for entry in record.entries}
        flat, shared = [], []
        events = samples.events.filter(sample=sample).drop("sample").rows()
        for ago, together in groupby(events, lambda event: event[0]):
            at, fields = _tags(time=times.get(ago, record.now)), []
            for _, code, value, text, unit in together:
                number = None if value is None else f"{value:.12g}"
                fields.append(
                    _tags(code=samples.names.get(code, code), value=number, unit=number and unit, text=text)
                )
            flat += [f"<event>{at}{each}</event>" for each in fields]
            shared += [at, *(f"<event>{each}</event>" for each in fields)]
        totals["a_tag_a_field"] += count("\n".join(flat))
        totals["with_times_shared"] += count("\n".join(shared))
    return totals | {"records": cohort.height, "ratio": totals["ours"] / totals["a_tag_a_field"]}


def _tags(**fields: str | None) -> str:
    return "".join(f"<{name}>{escape(value)}</{name}>" for name, value in fields.items() if value)


def throughput(folder: Path, seconds: float = 1.0) -> dict:
    """Through the vLLM client, against a SCRIPTED server whose every reply takes this long."""
    rates, usual = {}, calls.AT_ONCE["vllm"]
    with serving(seconds) as server:
        for name, at_once, patients in (("warm_up", 1, 1), ("one_at_a_time", 1, 6), ("together", usual, 128)):
            study = Study.open(
                write_cohort(folder / name, patients, visits=20, more="[trajectory]\nchunk_tokens = 1000")
            )
            calls.AT_ONCE["vllm"], start = at_once, time.monotonic()
            study.trajectory.predictions(backend="vllm", url=server.url)
            rates[name] = 60 * patients / (time.monotonic() - start)
        del rates["warm_up"]
        asked = len(server.chats)
        study.trajectory.predictions(backend="vllm", url=server.url)
        again = len(server.chats) - asked
    return {
        "patients_a_minute": rates,
        "ratio": rates["together"] / rates["one_at_a_time"],
        "rerun_calls": again,
    }


def retrieval(entries: int = 100_000, width: int = 768) -> dict:
    """Random vectors of nomic-embed's width. The query's own embedding is not timed."""
    vectors = np.random.default_rng(0).standard_normal((entries, width), np.float32)
    table = pl.DataFrame(
        {"subject": [f"s{at}" for at in range(entries)], "label": 0, "score": 1, "rationale": "Words."}
    )
    pool = Pool(table.with_columns(findings=["a"], embedding=pl.Series(vectors).arr.to_list()))
    walls, cpu = [], time.process_time()
    for at in range(50):
        start = time.monotonic()
        pool.nearest(vectors[at], 15, f"s{at}")
        walls.append(1000 * (time.monotonic() - start))
    return {"median_ms": float(np.median(walls)), "cpu_ms": 1000 * (time.process_time() - cpu) / len(walls)}


def memory(folder: Path, environment: dict) -> dict:
    """The peak of a process that reads one record with the real tokenizer and SCRIPTED replies."""
    found = {}
    for size in (5_000, 500_000):
        study = write_cohort(folder / str(size), 1, visits=20, more="[trajectory]\nchunk_tokens = 8000")
        notes = pl.read_csv(study / "notes.csv").filter(kind="visit")
        each = counter()(" ".join(notes["note"]))
        copies = size // each + 1
        # Numbered, so that no note is a repeat that could be left out.
        pl.concat(notes.with_columns(pl.col("note") + f" {at}") for at in range(copies)).write_csv(
            study / "notes.csv"
        )
        found[size] = measure([sys.executable, "-m", __name__, study], study, environment)
        found[size]["note_tokens"] = copies * each
    return found


if __name__ == "__main__":
    llm = Scripted(32768)
    llm.count = counter()
    Study.open(sys.argv[1]).trajectory.predictions(llm=llm)
