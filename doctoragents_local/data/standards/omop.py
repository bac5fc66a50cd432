"""The OMOP Common Data Model, versions 5.3 and 5.4: a file, or several, for each table."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from doctoragents_local.data.cells import words
from doctoragents_local.data.formats import read_file
from doctoragents_local.data.headers import pick
from doctoragents_local.data.keys import Source
from doctoragents_local.data.standards.long import AGE, STATIC, long_table
from doctoragents_local.errors import InputError

# Each clinical table, the stem of its concept columns, and the stem of its date columns.
CLINICAL = (
    ("condition_occurrence", "condition", "condition_start"),
    ("drug_exposure", "drug", "drug_exposure_start"),
    ("procedure_occurrence", "procedure", "procedure"),
    ("device_exposure", "device", "device_exposure_start"),
    ("measurement", "measurement", "measurement"),
    ("observation", "observation", "observation"),
)
OPERATORS = {"4171756": "<", "4171754": "<=", "4172704": ">", "4171755": ">="}
PROBLEM_LIST = ["32840", "38000245"]  # type concepts of conditions that a clinician entered
RESULT = (
    "value_as_number",
    "value_as_string",
    "value_as_concept_id",
    "value_source_value",
    "operator_concept_id",
)
PERSON = pl.col("person_id")


def read_omop(paths: Sequence[Path], source: Source) -> pl.DataFrame:
    """Read OMOP's people, visits and clinical tables as one long table."""
    cdm = _Cdm(paths, source)
    if not cdm.files("person"):
        raise InputError(
            f'{source.path} matches no PERSON table.\nName all of the OMOP files, as in  path = "omop/*.csv"'
        )
    visits = cdm.table(
        "visit_occurrence",
        ("visit_occurrence_id", "person_id", "visit_concept_id", "visit_start_date", "visit_end_date"),
        (
            *("visit_start_datetime", "visit_end_datetime"),
            *("discharged_to_concept_id", "discharge_to_concept_id"),
        ),
    )
    ends = visits.select("visit_occurrence_id", ended=_when("visit_end"), in_visit=True).unique(
        "visit_occurrence_id"
    )
    clinical = (_clinical(cdm, *names, ends) for names in CLINICAL)
    return pl.concat([*_people(cdm), *_visits(cdm, visits), *clinical, *_others(cdm)])


class _Cdm:
    def __init__(self, paths: Sequence[Path], source: Source) -> None:
        self.paths, self.source = paths, source
        self.concepts = self.table("concept", ("concept_id", "concept_name", "concept_code")).unique(
            "concept_id"
        )

    def files(self, name: str) -> list[Path]:
        """PERSON.csv, person_001.csv.gz, or any file in a folder called person."""
        named = re.compile(rf"(?i){name}([_-]?\d+)*(\..*)?")
        return [path for path in self.paths if named.fullmatch(path.name) or path.parent.name.lower() == name]

    def table(self, name: str, needed: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
        """As text. A table that was not exported has no rows."""
        parts = [pl.DataFrame(schema=dict.fromkeys((*needed, *optional), pl.String))]
        for path in self.files(name):
            raw = pick(read_file(path, self.source, needed), needed, path.name, optional)
            parts.append(pl.DataFrame([words(column) for column in raw]))
        rows = pl.concat(parts).remove(pl.all_horizontal(pl.all().is_null()))
        ids = pl.selectors.ends_with("_id")
        rows = rows.with_columns(ids.str.strip_suffix(".0"))
        return rows.with_columns(pl.selectors.ends_with("concept_id").replace("0", None))  # 0 is "unmapped"

    def concept(self, column: str, field: str = "concept_name") -> pl.Expr:
        known = self.concepts.drop_nulls("concept_id")
        return pl.col(column).replace_strict(
            known["concept_id"], known[field], default=None, return_dtype=pl.String
        )


def _when(stem: str) -> pl.Expr:
    return pl.coalesce(f"{stem}_datetime", f"{stem}_date")


def _clinical(cdm: _Cdm, table: str, stem: str, date: str, ends: pl.DataFrame) -> pl.DataFrame:
    concept, source, origin = f"{stem}_concept_id", f"{stem}_source_value", f"{stem}_type_concept_id"
    more = (f"{date}_datetime", source, origin, "visit_occurrence_id", "unit_concept_id", "unit_source_value")
    rows = cdm.table(table, ("person_id", concept, f"{date}_date"), (*more, *RESULT))
    rows = rows.join(ends, on="visit_occurrence_id", how="left", maintain_order="left")
    value = pl.coalesce(
        pl.col("operator_concept_id").replace_strict(OPERATORS, default="") + pl.col("value_as_number"),
        cdm.concept("value_as_concept_id"),
        *("value_as_string", "value_source_value", "value_as_concept_id"),
    )
    # Billing codes are assigned after discharge, and often dated at admission.
    billed = pl.col("in_visit") & value.is_null() & ~pl.col(origin).is_in(PROBLEM_LIST).fill_null(False)
    return long_table(
        rows,
        subject_id=PERSON,
        time=_when(date),
        available=pl.when(billed & (stem != "drug")).then("ended").otherwise(_when(date)),
        code=f"{stem}/" + pl.coalesce(concept, "source/" + pl.col(source)),
        value=value,
        unit=pl.coalesce(
            cdm.concept("unit_concept_id", "concept_code"), "unit_source_value", "unit_concept_id"
        ),
        description=cdm.concept(concept),
    )


def _people(cdm: _Cdm) -> list[pl.DataFrame]:
    traits = ("gender", "race", "ethnicity")
    more = [f"{trait}_{end}" for trait in traits for end in ("concept_id", "source_value")]
    people = cdm.table("person", ("person_id", "year_of_birth"), ("month_of_birth", "day_of_birth", *more))
    year, month, day = (
        pl.col(f"{part}_of_birth").str.strip_suffix(".0") for part in ("year", "month", "day")
    )
    middle = pl.when(month.is_null()).then(pl.lit("1")).otherwise(day.fill_null("15"))
    born = pl.concat_str(year, month.fill_null("7").str.zfill(2), middle.str.zfill(2), separator="-")
    parts = [long_table(people, subject_id=PERSON, time=born, **AGE)]
    for trait in traits:
        concept = f"{trait}_concept_id"
        value = pl.coalesce(cdm.concept(concept), f"{trait}_source_value", "concept " + pl.col(concept))
        parts.append(
            long_table(people, subject_id=PERSON, code=trait, value=value, kind=STATIC).drop_nulls("value")
        )
    return parts


def _visits(cdm: _Cdm, visits: pl.DataFrame) -> list[pl.DataFrame]:
    """A visit's end, and where it led, are an event of their own."""
    visits = visits.with_columns(to=pl.coalesce("discharged_to_concept_id", "discharge_to_concept_id"))
    kind, name = pl.col("visit_concept_id").fill_null("0"), cdm.concept("visit_concept_id")
    return [
        long_table(
            visits, subject_id=PERSON, time=_when("visit_start"), code="visit/" + kind, description=name
        ),
        long_table(
            visits,
            subject_id=PERSON,
            time=_when("visit_end"),
            code="visit_end/" + kind,
            value=pl.coalesce(cdm.concept("to"), "concept " + pl.col("to")),
            description="End of " + name,
        ),
    ]


def _others(cdm: _Cdm) -> list[pl.DataFrame]:
    deaths = cdm.table("death", ("person_id", "death_date"), ("death_datetime",))
    kind, end = "note_class_concept_id", "observation_period_end_date"
    notes = cdm.table("note", ("person_id", "note_date", "note_text"), ("note_datetime", kind))
    periods = cdm.table("observation_period", ("person_id", end))
    return [
        long_table(deaths, subject_id=PERSON, time=_when("death"), code="death"),
        long_table(periods, subject_id=PERSON, time=pl.col(end), code="observation_period_end"),
        long_table(
            notes,
            subject_id=PERSON,
            time=_when("note"),
            code="note/" + pl.col(kind).fill_null("0"),
            text=pl.col("note_text"),
            description=cdm.concept(kind),
        ),
    ]
