"""Finding a table's header, and the columns that `dal.toml` names."""

from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.names import among, folded, literal, suggestion
from doctoragents_local.errors import InputError

HEAD_ROWS = 50
REPEAT = "\0"  # joins a repeated name to its position, since a frame's names must differ


def matches(row: Sequence[str], needed: Sequence[str]) -> int:
    """Count the needed names that a row has, however it spells them."""
    return len(set(map(folded, row)) & set(map(folded, needed)))


def find_header(rows: Sequence[Sequence[str]], needed: Sequence[str]) -> int:
    """The first row with most of the needed names or, failing that, the first about as full as any."""
    found = [matches(row, needed) for row in rows]
    if max(found):
        return found.index(max(found))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # R and pandas leave the name of their index blank.
    unnamed = [
        bool(row) and not row[0].strip() and count > 1 for row, count in zip(rows, filled, strict=True)
    ]
    return next(at for at, count in enumerate(filled) if count + unnamed[at] >= 0.8 * max(filled))


def with_header(body: pl.DataFrame, header: Sequence[str], file: str) -> pl.DataFrame:
    """Name a table's columns. A blank or repeated name gets its column's number."""
    limits.enforce(len(header), limits.COLUMNS, f"{file}, columns", "Export it as a long table.")
    names = [literal(name.strip()) or f"column {at + 1}" for at, name in enumerate(header)]
    seen: Counter[str] = Counter()
    for at, name in enumerate(names):
        if seen[name]:
            names[at] = f"{name}{REPEAT}{at + 1}"
        seen[name] += 1
    return body.rename(dict(zip(body.columns, names, strict=True)))


def pick(
    raw: pl.DataFrame,
    needed: Sequence[str],
    file: str,
    optional: Sequence[str] = (),
    also: Callable[[str], bool] | None = None,
) -> pl.DataFrame:
    """These columns, under the names that `dal.toml` gives them. An `optional` one may be left blank.

    Any other plain column that `also` accepts comes too, under its own name.
    """
    alike: dict[str, list[str]] = {}
    for column in raw.columns:
        alike.setdefault(folded(column.partition(REPEAT)[0]), []).append(column)
    picked = {}
    for name in (*needed, *optional):
        found = alike.get(folded(name), [])
        found = [column for column in found if column.partition(REPEAT)[0] == name] or found
        if not found and name not in needed:
            picked[name] = pl.repeat(None, raw.height, dtype=pl.String, eager=True)
            continue
        if not found:
            listed = ", ".join(column[:40] for column in raw.columns[:12]) + (
                ", ..." if raw.width > 12 else ""
            )
            raise InputError(
                f'{file} has no column "{name}".{suggestion(name, raw.columns)}\n'
                f"Name one of its columns in dal.toml: {listed}"
            )
        if len(found) > 1:
            raise InputError(f'{file} has {len(found)} columns called "{name}".\nRename all but one.')
        picked[name] = raw.get_column(found[0])
        kind = picked[name].dtype
        if not _is_plain(kind):
            raise InputError(f'{file}, column "{name}" holds {kind}.\nExport it as text or numbers.')
    if also:
        named = among(picked)
        more = (raw.get_column(name) for name in raw.columns if also(name) and not named(name))
        picked |= {each.name: each for each in more if _is_plain(each.dtype)}
    return pl.DataFrame(picked)


def _is_plain(kind: pl.DataType) -> bool:
    return not (kind.is_nested() or kind in (pl.Binary, pl.Object))
