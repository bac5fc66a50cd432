"""`dal optimize` and `dal demo`."""

from pathlib import Path
from typing import Unpack

import click

from doctoragents_local.cli.common import json_option, open_study, show
from doctoragents_local.cli.searching import at_chance, published, resumable, search_options
from doctoragents_local.jobs.options import SearchFlags


@click.command()
@search_options
def optimize(**options: Unpack[SearchFlags]) -> None:
    """Search for a model, validate it and release it."""
    with resumable() as progress:
        result = open_study().optimize(**options, progress=progress)
    show(result.model_dump(mode="json"), "\n".join([*at_chance(result), *published(result)]))


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default="dal-demo")
@click.option("--steps", type=click.IntRange(0), default=2, show_default=True)
@json_option
@click.pass_obj
def demo(base: Path, folder: Path, steps: int) -> None:
    """Optimize a synthetic registry with a tiny embedded LLM.

    It downloads that LLM (270 MB) once. DIR is dal-demo by default.
    """
    from doctoragents_local.cli.display import display
    from doctoragents_local.jobs.demo import demo

    folder = base / folder
    with display() as progress:
        result = demo(folder, steps=steps, progress=progress)
    next_steps = f"Next:  dal -C {folder} history   or   dal -C {folder} predict -o predictions.csv"
    show(
        result.model_dump(mode="json") | {"synthetic": True},
        "\n".join([*at_chance(result), *published(result), next_steps]),
    )
