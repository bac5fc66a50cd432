"""What codes and columns mean, and their units. Only the agents and the report read these."""

import re
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from doctoragents_local.data import cells
from doctoragents_local.data.folder import Folder
from doctoragents_local.data.formats.statistical import column_labels
from doctoragents_local.data.keys import Cohort, Dictionary, Events
from doctoragents_local.data.names import folded, with_choices
from doctoragents_local.data.sources import files_of
from doctoragents_local.data.tables import Table
from doctoragents_local.errors import InputError

LENGTH = 200


def described(table: Table, keys: Cohort | Events, folder: Folder) -> Table:
    """Add the descriptions and units of the table's codes.

    A dictionary's words count before those of the table's own file.
    """
    names, units = table.names, {}
    if keys.path not in folder.frames and not keys.format:
        names = column_labels(files_of(keys, folder.root)[0], keys) | names
    if (book := keys.dictionary) and book.format:
        names = names | _redcap(book, folder)
    elif book:
        raw = folder.table(book, [name for name in (book.code, book.description, book.unit) if name])
        names = names | by_code(raw[book.code], raw[book.description])
        units = by_code(raw[book.code], raw[book.unit]) if book.unit else {}
    if not (names or units):
        return table
    used = keys.static if isinstance(keys, Cohort) else table.rows["code"].unique().sort().to_list()
    columns = isinstance(keys, Cohort) or not keys.code
    return replace(table, names=_of(used, names, columns), units=_of(used, units, columns))


def by_code(codes: pl.Series, words: pl.Series) -> dict[str, str]:
    """Map each code to its description: the first in alphabetical order, if it has several."""
    pairs = pl.DataFrame({"code": codes, "words": words}).unique()
    pairs = pl.DataFrame([cells.identifiers(pairs["code"]), cells.words(pairs["words"])]).drop_nulls()
    return dict(pairs.group_by("code").agg(pl.col("words").min()).rows())


def _of(used: Collection[str], words: dict[str, str], columns: bool) -> dict[str, str]:
    alike = {folded(name): each for name, each in words.items()} if columns else {}
    found = {name: words.get(name) or alike.get(folded(name)) for name in used}
    return {name: " ".join(each.split())[:LENGTH] for name, each in found.items() if each}


def _redcap(book: Dictionary, folder: Folder) -> dict[str, str]:
    """The website and the API name these columns differently, and order them alike."""
    raw = folder.whole(book)
    if raw.width < 7 or folded(raw.columns[3]) != "field type":
        raise InputError(
            f"{book.path} is not a REDCap data dictionary.\nCorrect its  path, or remove  format."
        )
    names = {}
    fields = pl.DataFrame(map(cells.words, raw[:, :7])).fill_null("")
    for field, _, _, kind, label, choices, note in fields.rows():
        label = re.sub(r"<[A-Za-z/][^<>]*>", " ", label).strip() + (f" ({note})" if note else "")
        listed = choices.split("|") if kind in ("radio", "dropdown", "checkbox") else ()
        options = {code.strip(): words.strip() for code, _, words in (each.partition(",") for each in listed)}
        names[field] = with_choices(label, options)
        for code, words in options.items() if kind == "checkbox" else ():
            names[f"{field}___{re.sub(r'[^a-z0-9]', '_', code.lower())}"] = f"{label}: {words} (1 = checked)"
    return names
