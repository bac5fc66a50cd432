"""`dal validate` and `dal evaluate`."""

from pathlib import Path
from typing import Unpack

import click

from doctoragents_local.cli.common import as_warnings, json_option, open_study, show
from doctoragents_local.cli.searching import at_chance, described, resumable, search_options
from doctoragents_local.jobs.options import Sampling, SearchFlags, SharedIds


@click.command()
@click.option("--folds", type=click.IntRange(2, 20), help="The number of outer folds.  [default: 5]")
@click.option("--everyone", is_flag=True, help="Also use the locked holdout, as the paper's protocol does.")
@search_options
def validate(folds: int | None, everyone: bool, **options: Unpack[SearchFlags]) -> None:
    """Repeat the whole search in outer folds. It releases nothing."""
    with resumable() as progress:
        result = open_study().validate(folds=folds, everyone=everyone, **options, progress=progress)
    lines = [*at_chance(result), *described(result)]
    if result.mean is not None:
        lines.append(f"Over the {len(result.folds)} folds: {result.mean:.3f} ± {result.sd:.3f} (mean ± SD)")
    lines.append(f"LLM: {result.search.model or 'none'}")
    show(result.model_dump(mode="json"), "\n".join([*lines, *as_warnings(result.warnings)]))


@click.command()
@click.option("--data", type=Path, required=True, metavar="DIR", help="The same tables, with labels.")
@click.option("--release", type=int, help="The release to validate.  [default: the live one]")
@click.option(
    "--shared-ids",
    type=click.Choice(["leave-out", "other-patients"]),
    help="What it means if the study knows a subject's ID.",
)
@click.option(
    "--sampling",
    type=click.Choice(["consecutive", "case-control"]),
    help="How the patients were chosen, if the study gives a prevalence.",
)
@json_option
def evaluate(
    data: Path, release: int | None, shared_ids: SharedIds | None, sampling: Sampling | None
) -> None:
    """Validate a release on other patients."""
    result = open_study().evaluate(data, release=release, shared_ids=shared_ids, sampling=sampling)
    show(
        result.model_dump(mode="json"),
        "\n".join(
            [
                *at_chance(result),
                f"Release {result.release}",
                *described(result),
                *as_warnings(result.warnings),
            ]
        ),
    )
