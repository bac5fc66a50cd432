"""From files to a commented dal.toml."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from doctoragents_local.data.config import Source
from doctoragents_local.drafting import naming as n
from doctoragents_local.drafting.events import ask_about_dates, write_events, write_source
from doctoragents_local.drafting.features import write_static
from doctoragents_local.drafting.label import write_label
from doctoragents_local.drafting.roles import event_times, find_cohort, linked, visit_times
from doctoragents_local.drafting.sheets import Keyed, Sheet, read_sheets
from doctoragents_local.drafting.timing import write_time, write_time_unit
from doctoragents_local.drafting.writing import Page, quoted
from doctoragents_local.errors import InputError

STANDARD = (
    "These look like {} files, which need no draft.\nCopy their recipe from docs/formats.md into dal.toml."
)


class Draft(BaseModel):
    """Where the draft was written, what a person must still answer, and what was guessed."""

    path: Path
    questions: list[str]  # the study cannot run until these are answered in dal.toml
    guesses: list[str]


def init(files: list[Path], folder: Path, encoding: str) -> Draft:
    """Draft a dal.toml for these files. An existing one is never overwritten.

    A relative path is looked for in the study's folder first, as the paths in dal.toml are.
    """
    target = folder / "dal.toml"
    if os.path.lexists(target):
        raise InputError(
            f"{target} exists, and is never overwritten.\nMove it away, or name another folder with -C."
        )
    paths = list(dict.fromkeys(_found(file, folder) for file in files))
    if not paths:
        raise InputError("Name the files that hold the study's tables.")
    if any({".json", ".ndjson"} & set(path.suffixes) for path in paths):
        raise InputError(STANDARD.format("FHIR"))
    inside = all(path.is_relative_to(folder) for path in paths)
    root = folder if inside else Path(os.path.commonpath([path.parent for path in paths]))
    sheets = [
        sheet
        for path in paths
        for sheet in read_sheets(path, _source(path.relative_to(root), encoding))
        if sheet.text.width > 1
    ]
    if not sheets:
        raise InputError("No file has a table with a subject, another column and a row.\nCheck the export.")
    if any({"person_id", "gender_concept_id"} <= set(map(str.lower, each.text.columns)) for each in sheets):
        raise InputError(STANDARD.format("OMOP"))
    page = Page()
    page.comment("Drafted by dal init. Answer each TO DO, read each CHECK, then run dal check.")
    if not inside:
        page.key("data", str(root))
    _write(page, sheets)
    folder.mkdir(parents=True, exist_ok=True)
    with target.open("x", encoding="utf-8") as file:
        file.write("\n".join(page.lines) + "\n")
    return Draft(path=target, questions=page.questions, guesses=page.guesses)


def _found(file: Path, folder: Path) -> Path:
    for path in (folder / file, file):
        if path.is_file():
            return path.parent.resolve() / path.name
    raise InputError(f"{file} is not a file.\nName each table's file, such as  dal init cohort.csv labs.csv")


def _source(path: Path, encoding: str) -> Source:
    try:
        return Source(path=str(path), encoding=encoding)
    except ValidationError as error:
        raise InputError(f"{path}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _write(page: Page, sheets: list[Sheet]) -> None:
    cohort = find_cohort(sheets)
    visits = visit_times(cohort)
    others = [(sheet, linked(sheet, cohort)) for sheet in sheets if sheet is not cohort.sheet]
    books = [sheet for sheet, table in others if not table]
    timed = [(table, event_times(table)) for _, table in others if table]
    # [cohort] decides much of what [task] says, but follows it. Its own tables follow its keys.
    rest, tail = (Page(questions=page.questions, guesses=page.guesses) for _ in range(2))
    page.table("[task]")
    page.comment("Tell the agents who the patients are, and what to predict.")
    page.key("background", "")

    rest.table("[cohort]")
    if not n.means(cohort.subject, n.PERSON):
        rest.guess(f"{quoted(cohort.subject)} is taken as the subject. A patient must have only one.")
    write_source(rest, cohort)
    visit = visits[0] if visits else None
    label = write_label(rest, page, tail, cohort, visit)
    time = write_time(rest, page, tail, cohort, label, visit, dated=any(when for _, when in timed))
    if time:
        ask_about_dates(rest, cohort.sheet, time)
    names = [name for name in cohort.columns if name not in (label, time)]
    dated = [name for name in names if visit and not cohort.is_undated(name, visit)]
    usable = write_static(rest, cohort, [name for name in names if name not in dated])
    rest.lines += tail.lines

    tables = [(cohort, visits, dated)] if visits else []
    tables += [(table, when, [name for name in table.columns if name != label]) for table, when in timed]
    clocks = [(cohort.sheet, time)] if time else []
    for table, when, offered in tables:
        if when and _write_table(rest, table, when, offered, books):
            usable = True
            clocks.append((table.sheet, when[0]))
        elif not when:
            _skip(rest, table.sheet, "no column says when")
    for book in books:
        if book.source.path not in rest.dictionaries:
            _skip(rest, book, "no column has the cohort's subjects")
    write_time_unit(page, clocks)
    if not usable:
        page.ask("No column is surely a feature. Turn some on in  static  or in an [[events]] table.")
    page.lines += rest.lines


def _write_table(page: Page, table: Keyed, when: list[str], names: list[str], books: list[Sheet]) -> bool:
    """Returns whether the table has anything to offer. If not, it would not load, and is left out."""
    own = Page()
    if not write_events(own, table, when, names, books):
        _skip(page, table.sheet, "it has no dated column that could be a feature")
        return False
    page.lines += own.lines
    page.questions += own.questions
    page.guesses += own.guesses
    page.dictionaries |= own.dictionaries
    return True


def _skip(page: Page, sheet: Sheet, why: str) -> None:
    source = sheet.source
    page.lines.append("")
    page.guess(f"{source.path}{f', sheet {source.sheet},' if source.sheet else ''} gives no events: {why}.")
