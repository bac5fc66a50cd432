"""A user's SQL. It sees the tables that it is handed, and no file, extension or network."""

from collections.abc import Mapping

import duckdb
import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.headers import with_header
from doctoragents_local.errors import InputError

_SEALED: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # patient data is never spilled
}


def run_query(sql: str, tables: Mapping[str, pl.DataFrame], path: str) -> pl.DataFrame:
    """Run one SELECT over these tables, in a database that is sealed off. `path` is for messages."""
    with duckdb.connect(config=_SEALED) as db:
        # The host's own zone must not change a result.
        db.execute(
            "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET enable_external_access = false"
        )
        db.execute("SET lock_configuration = true")
        try:
            if [each.type for each in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise InputError(f"{path}, query: write one SELECT statement.")
            for name, table in tables.items():
                db.register(name, table.to_arrow())
            result = db.sql(sql)
            parts, size = [], 0
            batches = result.to_arrow_reader()
            for batch in batches:
                size += batch.nbytes
                limits.enforce(size, limits.TABLE_BYTES, f"{path}, query, bytes", "Check its joins.")
                parts.append(pl.DataFrame(batch.rename_columns([str(at) for at in range(batch.num_columns)])))
        except (duckdb.Error, OSError) as error:  # Arrow reports a later batch's failure as an OSError
            reason = str(error).partition("\n\nLINE")[0].strip()[:400]
            raise InputError(
                f"{path}, query: {reason}\nIts tables are: {', '.join(tables)}. Name other files in  tables. "
                "Cells of text files are text: cast them, as in  value::DOUBLE  or  drawn::TIMESTAMP"
            ) from None
        body = (
            pl.concat(parts)
            if parts
            else pl.DataFrame(schema={str(at): pl.String for at in range(len(result.columns))})
        )
        return with_header(body, result.columns, f"{path}, query")
