"""Time synthetic CSV events from file to stored, beside DuckDB's own bare load of the same file.

python benchmarks/load.py [--events 20000000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb

from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.profile import build_profile
from doctoragents_local.data.samples import build_samples
from doctoragents_local.data.store import Store

STUDY = '[cohort]\npath = "cohort.csv"\n[[events]]\npath = "events.csv"\ncode = "code"\nvalue = "value"\n'
QUIET = "SET enable_progress_bar = false"
EVENTS = """
SELECT 100000 + i // 200 AS subject_id,
       TIMESTAMP '2015-01-01' + to_seconds((hash(i) % 300000000)::BIGINT) AS time,
       'lab_' || hash(i, 1) % 500 AS code,
       CASE hash(i, 2) % 1000 WHEN 0 THEN '<0.01' WHEN 1 THEN 'NEG'
            ELSE (hash(i, 3) % 20000 / 100)::VARCHAR END AS value
FROM range({events}) AS t(i)
"""
COHORT = """
SELECT 100000 + i AS subject_id, DATE '2024-01-01' AS prediction_time, i % 2 AS label
FROM range({events} // 200) AS t(i)
"""


def write(folder, events):
    (folder / "dal.toml").write_text(STUDY)
    duckdb.execute(QUIET)
    for name, select in (("events", EVENTS), ("cohort", COHORT)):
        duckdb.sql(select.format(events=events)).write_csv(str(folder / f"{name}.csv"))


def bare(folder):
    with duckdb.connect(folder / "bare.duckdb") as db:
        db.execute(QUIET)
        db.execute("CREATE TABLE events AS FROM read_csv(?)", [str(folder / "events.csv")])


def dal(folder):
    store = Store(folder)
    store.save(read_extract(load_config(folder), folder, labelled=True, stored=store.load))


def profiled(folder):
    build_profile(
        build_samples(read_extract(load_config(folder), folder, labelled=True, stored=Store(folder).load))
    )


def measure(job, *arguments):
    start, cpu = time.perf_counter(), time.process_time()
    job(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{time.perf_counter() - start:6.1f} s {time.process_time() - cpu:6.1f} s of CPU {peak:5.2f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    events = parser.parse_args().events
    # A fresh process for each, so that peak memory is its own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, pool:
        pool.submit(measure, write, Path(name), events).result()
        jobs = {"DuckDB, bare": bare, "dal": dal, "dal, unchanged": dal, "and profiled": profiled}
        for label, job in jobs.items():
            print(f"{label:15}", pool.submit(measure, job, Path(name)).result(), flush=True)


if __name__ == "__main__":
    main()
