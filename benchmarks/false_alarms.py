"""How often `predict` refuses sound patients:  python -m benchmarks.false_alarms DATA

Each study is released on a random half of its patients. Subgroups and batches of the other half are then
checked as extracts of their own. A stop counts all of an extract's rows, and a blank counts one.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from doctoragents_local import HeldBack, Study
from doctoragents_local.checks.admission import TrainingReference, admit
from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.samples import Samples, build_samples
from doctoragents_local.release.releases import Releases

AGES = {"icu_mortality": "Age", "sepsis": "Age", "nafld": "age", "pbc": "age"}
WARDS = ("ICUType", "Unit1", "Gender", "male", "sex", "stage")
BATCHES = {1: 100, 3: 20, 10: 10, 30: 5}  # their size, and how many are drawn


def train(source: Path, folder: Path) -> pl.DataFrame:
    """Gives the cohort's other half, and leaves it in the study's files."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    with (folder / "dal.toml").open("a") as settings:
        settings.write('\n[model]\nlearners = ["logistic"]\n')
    cohort = pl.read_csv(folder / "cohort.csv", infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    cohort[::2].write_csv(folder / "cohort.csv")
    Study.open(folder).optimize(backend="none", steps=0)
    cohort[1::2].write_csv(folder / "cohort.csv")
    return cohort[1::2]


def subgroups(patients: pl.DataFrame, age: str) -> Iterator[tuple[str, pl.DataFrame]]:
    yield "everyone", patients
    yield "cases", patients.filter(pl.col("label") == "1")
    yield "others", patients.filter(pl.col("label") == "0")
    for column, ends in ((age, ("youngest", "oldest")), ("prediction", ("fittest", "sickest"))):
        ordered, tenth = patients.drop_nulls(column).sort(column, "sample"), patients.height // 10
        yield f"{ends[0]} tenth", ordered.head(tenth)
        yield f"{ends[1]} tenth", ordered.tail(tenth)
    for column in (each for each in WARDS if each in patients.columns):
        for (level,), rows in (
            patients.drop_nulls(column).sort(column, "sample").group_by(column, maintain_order=True)
        ):
            yield f"{column} {level:g}" if isinstance(level, float) else f"{column} {level}", rows


def extracts(groups: dict[str, pl.DataFrame]) -> Iterator[tuple[str, str, pl.DataFrame]]:
    for name, rows in groups.items():
        yield "subgroups", name, rows
        yield "small batches", f"30 of {name}", rows.sample(min(30, rows.height), seed=0)
    for size, count in BATCHES.items():
        for seed in range(count):
            name = ("everyone", "sickest tenth")[seed % 2]
            rows = groups[name].sample(min(size, groups[name].height), seed=seed)
            yield "single patients" if size == 1 else "small batches", f"{size} of {name}", rows


def described(samples: Samples, folder: Path, age: str) -> pl.DataFrame:
    """Each sample with its label, its risk, and the first value of each variable that makes a subgroup."""
    with Study.open(folder) as study:
        risks = study.predictions(accept=True).table["prediction"]
    given = pl.read_csv(folder / "cohort.csv", infer_schema=False).select("label", prediction=risks)
    patients = samples.cohort.sort("row").select("sample").hstack(given).join(samples.static, on="sample")
    for (code,), events in samples.events.filter(pl.col("code").is_in([age, *WARDS])).group_by("code"):
        first = events.group_by("sample").agg(pl.col("value").first().alias(code))
        patients = patients.join(first, on="sample", how="left")
    return patients.with_columns(pl.col(age).cast(float)).sort("sample")


def measure(folder: Path, age: str) -> Iterator[tuple[str, int, int, int]]:
    """For each extract: its kind, its rows, and how many of them were stopped and left blank."""
    config, release = load_config(folder), Releases(folder).load()
    samples = build_samples(extract := read_extract(config, folder, labelled=False), elsewhere=True)
    for kind, name, rows in extracts(dict(subgroups(described(samples, folder, age), age))):
        try:
            blank = admit(
                TrainingReference.of(release), extract, samples.take(rows["sample"]), accept=False
            ).blank
            yield kind, rows.height, 0, int(blank.sum())
        except HeldBack as error:
            print(f"{folder.name}, {name}: {str(error).splitlines()[0]}", file=sys.stderr)
            yield kind, rows.height, rows.height, 0


def main(data: Path, scratch: Path) -> None:
    print("| study | extracts | number | rows | stopped | blank | share |\n" + "| --- " * 7 + "|")
    for name, age in AGES.items():
        if not (scratch / name).exists():
            train(data / "studies" / name, scratch / name)
        found = pl.DataFrame(measure(scratch / name, age), ["kind", "rows", "stopped", "blank"], orient="row")
        totals = found.group_by("kind").agg(pl.len(), pl.all().sum()).sort("kind")
        for kind, count, rows, stopped, blank in totals.rows():
            share = (stopped + blank) / rows
            print(f"| {name} | {kind} | {count} | {rows:,} | {stopped} | {blank} | {share:.2%} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
