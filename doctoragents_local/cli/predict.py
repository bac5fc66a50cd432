"""`dal predict`."""

from pathlib import Path
from typing import Literal

import click

from doctoragents_local.cli.common import json_option, open_study, show, wants_json, warn


@click.command()
@click.option(
    "--data", type=Path, metavar="DIR", help="A folder with the same tables.  [default: the study's]"
)
@click.option("-o", "--output", type=Path, metavar="FILE", help="A .csv or .parquet file.  [default: stdout]")
@click.option("--release", type=int, help="The release that predicts.  [default: the live one]")
@click.option(
    "--format",
    type=click.Choice(["table", "meds"]),
    default="table",
    help="meds: the schema that meds-evaluation scores.",
)
@click.option("--explain", is_flag=True, help="Add each patient's main reasons, and their contributions.")
@click.option("--accept", is_flag=True, help="Predict even from an extract that looks broken.")
@json_option
def predict(
    data: Path | None,
    output: Path | None,
    release: int | None,
    format: Literal["table", "meds"],
    explain: bool,
    accept: bool,
) -> None:
    """Predict for every row of a cohort."""
    result = open_study().predictions(
        data, release=release, output=output, format=format, explain=explain, accept=accept
    )
    for warning in result.warnings:
        warn(warning)
    facts = {"release": result.release, "rows": result.table.height, "warnings": result.warnings}
    if output:
        show(
            facts | {"output": output},
            f"Wrote {result.table.height:,} predictions of release {result.release} to {output}.",
        )
    elif wants_json():
        show(facts | {"predictions": result.table.to_dicts()}, "")
    else:
        from doctoragents_local.data.export import as_csv

        click.echo(as_csv(result.table), nl=False)
