"""Erases what a search's records may quote of a subject: errors of written code, and words of their own."""

import json
import re
from typing import Any

import duckdb

from doctoragents_local.data.store import query
from doctoragents_local.data.variables import WORD_LENGTH

ERASED = "[erased]"
_PROSE = {"why", "detail", "diff", "source", "text", "title", "advice", "key_variables"}


def erase(db: duckdb.DuckDBPyConnection, subject: str, since: int) -> None:
    """Erase quotes from the runs from `since` on. Call this while the subject's rows are still stored."""
    db.execute(query("forgotten_calls"), [since])
    _erase_errors(db, since)
    found = db.execute(query("forgotten_words"), {"subject": subject}).fetchall()
    # The agents are shown no longer text, and a bare number would match scores and steps.
    words = [word for (word,) in found if len(word) <= WORD_LENGTH and any(map(str.isalpha, word))]
    if words:
        choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        _erase_words(db, since, re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])", re.IGNORECASE))


def _erase_errors(db: duckdb.DuckDBPyConnection, since: int) -> None:
    """An error of written code can quote anyone's record, and the agents pass it on."""
    for run, search, first in db.execute(query("forgotten_failures"), [since]).fetchall():
        values = {"run": run, "search": search, "step": first}
        db.execute(query("forgotten_notes"), values | {"text": ERASED})
        for at, step, position, text in db.execute(query("forgotten_trials"), values).fetchall():
            trial = _without_error(json.loads(text))
            trial["edit"]["why"] = ERASED
            if trial["verdict"] != "accepted":  # accepted code is the pipeline's
                trial["edit"]["source"] = trial["diff"] = ""
            db.execute(query("trials_amend"), [json.dumps(trial), at, search, step, position])
        for at, step, text in db.execute(query("forgotten_states"), values).fetchall():
            state = json.loads(text) | {"advice": []}
            state["memory"] = [note for note in state["memory"] if note["step"] < first]
            state["results"] = [
                each if each["step"] < first else _without_error(each) | {"why": ERASED}
                for each in state["results"]
            ]
            db.execute(query("steps_amend"), [json.dumps(state), [at], search, step])


def _without_error(trial: dict[str, Any]) -> dict[str, Any]:
    return trial | {"detail": ERASED} if trial["verdict"] == "failed" else trial


def _erase_words(db: duckdb.DuckDBPyConnection, since: int, words: re.Pattern[str]) -> None:
    """Later reports tell the story of the search from these records."""
    for table, column in (("trials", "trial"), ("steps", "state"), ("memory", "text")):
        for row, text in db.execute(
            f'SELECT rowid, "{column}" FROM {table} WHERE run >= ?', [since]
        ).fetchall():
            if table == "memory":
                new = words.sub(ERASED, text)
            elif (cleaned := _without(words, record := json.loads(text))) != record:
                new = json.dumps(cleaned, separators=(",", ":"))  # as erasure.sql spells it
            else:
                continue
            if new != text:
                db.execute(f'UPDATE {table} SET "{column}" = ? WHERE rowid = ?', [new, row])


def _without(words: re.Pattern[str], node: Any, key: str = "") -> Any:
    """A record, with the words erased from its prose. A pipeline must still run, so it stays as it is."""
    if isinstance(node, dict):
        return {name: _without(words, value, name) for name, value in node.items()}
    if isinstance(node, list):
        return [_without(words, value, key) for value in node]
    return words.sub(ERASED, node) if isinstance(node, str) and key in _PROSE else node
