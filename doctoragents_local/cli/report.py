"""`dal report`."""

from typing import Unpack

import click

from doctoragents_local.cli.common import json_option, open_study, show, warn
from doctoragents_local.jobs.options import ReportFlags


@click.command()
@click.option("--release", type=int, help="The release to report on.  [default: the live one]")
@click.option(
    "--refits", type=int, help="For the instability of predictions; 0 for none.  [default: 4 to 30, by size]"
)
@click.option("--judge", is_flag=True, help="Have an LLM grade the leading features.")
@click.option(
    "--backend", type=click.Choice(["vllm", "transformers"]), help="The judge's.  [default: the study's]"
)
@click.option("--model", help="The judge: at best another model than the one that searched.")
@click.option("--url", help="The judge's vLLM server.")
@json_option
def report(**options: Unpack[ReportFlags]) -> None:
    """Complete a release's report. It adds refits and later validations to report.html."""
    from doctoragents_local.cli.display import display

    with display() as progress:
        result = open_study().report(**options, progress=progress)
    for warning in result.warnings:
        warn(warning)
    lines = [f"Wrote the report of release {result.release}: {result.path}"]
    if result.judge:
        lines.append(
            f"{result.judge.model} grades {result.judge.share:.0%} of the leading features as high quality."
        )
    show(result.model_dump(mode="json"), "\n".join(lines))
