"""The cohort table: one row a prediction."""

import polars as pl

from doctoragents_local.data import cells, limits
from doctoragents_local.data.cells import BadCell
from doctoragents_local.data.config import Config
from doctoragents_local.data.incidence import COMPETING, EVENT
from doctoragents_local.data.index import GONE, from_index, has_left
from doctoragents_local.data.keys import Cohort
from doctoragents_local.data.labels import endings
from doctoragents_local.data.occurrences import HAD_COMPETING, HAD_OUTCOME
from doctoragents_local.data.origin import find_origin, remaining
from doctoragents_local.data.tables import UNSELECTED, CellReader, Table, Tally
from doctoragents_local.errors import InputError

ROLES = {
    "label": pl.String,
    "label_number": pl.Float64,
    "followup": pl.Float64,
    "group": pl.String,
    "site": pl.String,
    "comparator": pl.Float64,
}


def _static(config: Config) -> list[str]:
    return [name for name in config.cohort.static if name not in config.variables.exclude]


def cohort_columns(config: Config, labelled: bool) -> list[str]:
    """List the columns that the cohort's table must have."""
    table = config.cohort
    names = (table.subject, table.time, *_columns(table, labelled).values(), *_static(config), *table.where)
    return list(dict.fromkeys(names))


def _columns(table: Cohort, labelled: bool) -> dict[str, str]:
    """The column of each role that is read."""
    roles = ("followup", "grouping", "site", "comparator", "until", *(() if table.outcome else ("label",)))
    return {role: name for role in roles if labelled and (name := getattr(table, role))}


def parse_cohort(
    raw: pl.DataFrame, config: Config, labelled: bool, settled: dict[str, str] | None = None
) -> Table:
    """Parse the cohort into a row for each prediction.

    `static` is a JSON object of text, with numbers spelled plainly. Unless it is `labelled`, every row stays,
    and has a `note` if the subject was no longer at risk.
    """
    table, static, settled = config.cohort, _static(config), {} if settled is None else settled
    if not (table.index or table.where):
        _limit(raw.height, table)
    columns = _columns(table, labelled)
    numeric = [*static, *map(columns.get, ("label", "followup", "comparator"))]
    numeric += [table.time, columns.get("until")] if config.task.time_unit else []
    reader = CellReader(raw, table, config.task, [name for name in numeric if name], settled)
    subjects, time = reader.subjects(table.subject), reader.times(table.time, late=False)
    kept = ~reader.empty_rows(subjects)
    if not kept.any():
        raise InputError(f"{table.path} has no rows.\nThe cohort needs one row for each prediction.")
    chosen = kept & reader.selected()
    left_out = {"empty row": int((~kept).sum()), UNSELECTED: int((kept & ~chosen).sum())}
    if table.index:
        left_out["no time"] = int((chosen & time.at.is_null()).sum())
        chosen &= time.at.is_not_null()
    if not chosen.any():
        raise InputError(
            f'{table.path} has no row that fits  where  and has a time in "{table.time}".\n'
            "Correct [cohort] in dal.toml."
        )
    hint = (
        " If it stands only on each subject's first row, add  fill_subject = true  to [cohort] in dal.toml."
    )
    for name, column, more in ((table.subject, subjects, hint), (table.time, time.at, "")):
        if (blank := column.is_null() & chosen).any():
            where = (~blank).cast(pl.Int8).replace(0, None).alias(name)
            raise BadCell(where, None, f"the cell is blank.\nFill it in or remove the row.{more}")

    # A typed column is kept as it is for prediction's output. The store holds text.
    given = [cells.as_text(raw[name]) if labelled else raw[name] for name in (table.subject, table.time)]
    if table.fill_subject:
        given[0] = (
            given[0].zip_with(cells.words(given[0]).is_not_null(), given[0].clear(raw.height)).forward_fill()
        )
    rows = pl.DataFrame(
        {"subject": subjects, "time": time.at, "precision": time.precision}
        | {"given_subject": given[0], "given_time": given[1]}
        | (_roles(reader, table, config.task.positive) if labelled else {})
        | {f"static {at}": _plain(reader, name) for at, name in enumerate(static)}
    )
    rows = rows.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in ROLES.items() if name not in rows
    )
    sources = {role: getattr(table, role, table.label) for role in ROLES}
    sources |= {f"static {at}": name for at, name in enumerate(static)}
    every = rows.with_row_index("line", offset=1).with_columns(chosen=chosen).filter(kept)
    rows = every.filter("chosen")
    if table.index and table.index.pick == "first":
        rows = rows.filter(pl.col("time") == pl.col("time").min().over("subject"))
    if table.match:  # two exams at one time are one prediction
        rows = rows.with_columns(pl.col("group").min().over("subject", "time"))
    rows = _agreed(rows, sources, table.path)
    if table.index:
        rows = from_index(rows, every, sources, config, reader.clocks)
        left_out["not an index event"] = int(chosen.sum()) - rows.height
    questions: tuple[str, ...] = ()
    if labelled:
        if table.followup:
            settled["followup_from"], questions = find_origin(rows, every, config)
        everyone, rows = rows.height, _at_risk(rows, every, config, settled)
        rows = rows.with_columns(cells.as_text(rows["given_time"]))
        left_out[GONE] = everyone - rows.height
    else:
        rows = _noted(
            rows, every.with_columns(_hindsight(raw, config, settled).filter(kept)), config, settled
        )
    _limit(rows.height, table)
    fields = pl.DataFrame([rows[f"static {at}"].alias(name) for at, name in enumerate(static)])
    rows = rows.select(
        pl.int_range(pl.len(), dtype=pl.UInt32).alias("row"),
        *("subject", "time", "precision", "given_subject", "given_time", *ROLES),
        *(() if labelled else ("note",)),
        static=fields.to_struct().struct.json_encode() if static else pl.lit("{}"),
    )
    left_out = {reason: count for reason, count in left_out.items() if count}
    return Table(rows, Tally(raw.height, left_out), frozenset(reader.clocks), questions=questions)


def _shortened(
    rows: pl.DataFrame, every: pl.DataFrame, config: Config, settled: dict[str, str]
) -> pl.DataFrame:
    """With follow-up from the prediction time, whether it was `over`, and whether the subject had `left`."""
    origin = config.cohort.followup_from or settled.get("followup_from", "time")
    return remaining(rows, every, origin, config).with_columns(left=has_left(rows, every, config))


def _at_risk(
    rows: pl.DataFrame, every: pl.DataFrame, config: Config, settled: dict[str, str]
) -> pl.DataFrame:
    """The rows whose outcome was still open at the prediction time."""
    rows = _shortened(rows, every, config, settled).remove(pl.col("over") | pl.col("left"))
    if rows.is_empty():
        raise InputError(
            f"{config.cohort.path}: every subject {GONE}.\n"
            "Correct  followup  in [cohort], or  offset  or  until  in [cohort.index] in dal.toml."
        )
    return rows


def _hindsight(raw: pl.DataFrame, config: Config, settled: dict[str, str]) -> pl.DataFrame:
    """What new data says of how and when each row's follow-up ended. These columns may be blank."""
    table, task = config.cohort, config.task
    numeric = [table.followup, table.until if task.time_unit else None]
    reader = CellReader(raw, table, task, [name for name in numeric if name], settled)
    found = pl.DataFrame({"event": pl.zeros(raw.height, eager=True)})
    if table.followup and task.outcome in ("binary", "survival"):
        events = endings(_label(reader, table.label, task.positive)["label"], task.positive, task.competing)
        found = pl.DataFrame({"event": events, "followup": reader.spans(table.followup)})
    return found.with_columns(until=reader.times(table.until, late=False).at) if table.until else found


def _noted(rows: pl.DataFrame, every: pl.DataFrame, config: Config, settled: dict[str, str]) -> pl.DataFrame:
    """With a `note` where the cohort's own columns say that the subject was no longer at risk."""
    index = config.cohort.index
    sample = ["subject"] if index and index.pick == "first" else ["subject", "time"]
    told = every.select("line", pl.col("event", "followup").max().over(sample))
    rows = _shortened(
        rows.drop("followup").join(told, on="line", maintain_order="left"), every, config, settled
    )
    return rows.with_columns(
        note=pl.when(pl.col("over"), event=EVENT)
        .then(pl.lit(HAD_OUTCOME))
        .when(pl.col("over"), event=COMPETING)
        .then(pl.lit(HAD_COMPETING))
        .when("left")
        .then(pl.lit(GONE))
    )


def _limit(rows: int, table: Cohort) -> None:
    limits.enforce(rows, limits.SAMPLES, f"{table.path}, rows", "Use fewer prediction times.")


def _label(reader: CellReader, name: str, positive: str | None) -> dict[str, pl.Series]:
    label = reader.results(name)
    number = label.select(pl.when(pl.col("text").is_null()).then("value")).to_series()
    text = label["text"].fill_null(cells.as_text(number).replace("-0", "0"))
    # "Yes" and "yes" are one label.
    spelled = {
        each.lower(): each for each in (*text.drop_nulls().unique().sort(descending=True), positive) if each
    }
    return {"label": text.str.to_lowercase().replace(spelled), "label_number": number}


def _roles(reader: CellReader, table: Cohort, positive: str | None) -> dict[str, pl.Series]:
    roles = {} if table.outcome else _label(reader, table.label, positive)
    if table.followup:
        roles["followup"] = followup = reader.spans(table.followup)
        if (followup < 0).any():
            problem = (
                "is negative.\nFollow-up runs from the prediction time: remove subjects who left before it."
            )
            raise BadCell(followup.alias(table.followup), followup.min(), problem)
    if table.until:
        roles["until"] = reader.times(table.until, late=False).at
    if table.comparator:
        roles["comparator"] = reader.numbers(table.comparator)
    for role, name in (("group", table.grouping), ("site", table.site)):
        if name:
            roles[role] = cells.identifiers(reader.raw[name], subjects=True)
    return roles


def _plain(reader: CellReader, name: str) -> pl.Series:
    """Text as written, except that a number no longer depends on the table's decimal mark."""
    read = reader.results(name).with_columns(written=cells.words(reader.raw[name]))
    same = pl.col("written").cast(pl.Float64, strict=False) == pl.col("value")
    written = pl.when(same).then(pl.col("written").str.replace(r"^(-?\d+)\.0+$", "$1"))
    return read.select(pl.coalesce("text", written, cells.as_text(read["value"]))).to_series()


def _agreed(rows: pl.DataFrame, sources: dict[str, str], file: str) -> pl.DataFrame:
    """Rows of one subject and time are one prediction. They must agree, and fill in each other's blanks."""
    key = ("subject", "time")
    if not rows.select(key).is_duplicated().any():
        return rows
    differing = rows.group_by(key).agg(
        pl.col("line").min(), *(pl.col(c).drop_nulls().n_unique() for c in sources)
    )
    for column, name in sources.items():
        if line := differing.filter(pl.col(column) > 1)["line"].min():
            raise InputError(
                f'{file}, column "{name}", data row {line!s}: another row has the same subject and '
                "time, but a different value.\nCorrect it. A column that changes from visit to visit belongs "
                "in an [[events]] table."
            )
    return rows.with_columns(pl.col(*sources, "precision").min().over(key))
