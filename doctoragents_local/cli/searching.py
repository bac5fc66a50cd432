"""What the commands that search have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from doctoragents_local.cli.common import Duration, as_warnings, json_option
from doctoragents_local.errors import DalError

if TYPE_CHECKING:
    from doctoragents_local.progress import Progress
    from doctoragents_local.release.manifest import Performance, ReleaseSummary
    from doctoragents_local.search.results import Published

_REFINING = (
    click.option(
        "--backend",
        type=click.Choice(["vllm", "transformers", "none"]),
        help="Where the LLM runs: in a vLLM server, inside dal, or nowhere.  "
        "[default: the study's, or transformers]",
    ),
    click.option("--model", help="A preset (see `dal models list`) or a folder of weights."),
    click.option("--url", help="The vLLM server.  [default: http://127.0.0.1:8000/v1]"),
    click.option(
        "--agents",
        type=click.Choice(["specialized", "general"]),
        help="Refine the features and the models in turn, or both at once.  [default: specialized]",
    ),
    click.option(
        "--time-limit", type=Duration(), help="Start no step that would end later than this: 90, 45m, 2h."
    ),
    click.option("--seed", type=click.IntRange(0), help="For the folds and the LLM.  [default: 0]"),
    click.option(
        "--code-seconds", type=Duration(), help="The limit on each call of written code.  [default: 120]"
    ),
    json_option,
)
_FROM_SCRATCH = (
    click.option(
        "--steps",
        type=click.IntRange(0),
        help="Rounds of edits; 0 gives the starting pipeline.  "
        "[default: 15; 20 for general agents; 4 without an LLM]",
    ),
    click.option(
        "--start", type=Path, metavar="DIR", help="Your own features.py or model.py joins the pipeline."
    ),
    click.option(
        "--without",
        type=click.Choice(["consultant", "memory"]),
        multiple=True,
        help="Leave out this part of the method, to measure what it adds.",
    ),
    click.option("--resume", is_flag=True, help="Go on with the run that was interrupted."),
)
_WHERE = {"holdout": "on the locked holdout", "outer_folds": "in outer folds", "external": "on the new data"}


def refining_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that `optimize`, `validate` and `retrain` share."""
    for option in reversed(_REFINING):
        command = option(command)
    return command


def search_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of `optimize` and `validate`."""
    command = refining_options(command)
    for option in reversed(_FROM_SCRATCH):
        command = option(command)
    return command


@contextmanager
def resumable() -> Iterator[Callable[[Progress], None]]:
    """Show progress, and turn Ctrl-C into an error that says how to resume."""
    from doctoragents_local.cli.display import display

    try:
        with display() as progress:
            yield progress
    except KeyboardInterrupt:
        job = click.get_current_context().info_name
        raise DalError(f"Interrupted. Finished steps are saved: go on with  dal {job} --resume") from None


def at_chance(result: Performance) -> list[str]:
    """Return the warning that comes before all other lines, if the model may be no better than chance."""
    return [result.chance] if result.chance else []


def described(result: Performance) -> list[str]:
    """Return a line for the estimate, and one for each other metric."""
    estimate = result.estimate
    return [
        f"{result.metric} {estimate} {_WHERE[estimate.method]}, {estimate.subjects:,} subjects",
        *(f"  {name} {value}" for name, value in result.metrics.items() if name != result.metric),
    ]


def compared(summary: ReleaseSummary) -> list[str]:
    """Return the lines on a release's gain over the live one, if they were compared."""
    if not (found := summary.comparison):
        return []
    return [
        f"Gain in {summary.metric} over the pipeline of release {found.live}, with both refitted:",
        f"  {found.unseen} {_WHERE[summary.estimate.method]}, which neither search saw",
        f"  {found.same_folds} in the same development folds, optimistic as the new search chose by them",
    ]


def published(result: Published, *, searched: bool = True) -> list[str]:
    """Return the lines that announce a new release."""
    search = result.search
    author = f"{search.model} ({search.backend})" if search.model else "No LLM was used in this run"
    effort = f"{author}: {search.steps} steps, {search.edits_accepted} of {search.edits_tried} edits kept."
    lost = f"{search.llm_calls_lost} of its {search.llm_calls} replies were cut off, empty or invalid."
    approve = f"To approve it, run  dal releases use {result.release}"
    return [
        f"Release {result.release} is {'live' if result.live else 'staged'}: {result.path}",
        *described(result),
        *([f"The holdout has had {result.holdout_looks} looks."] if result.holdout_looks > 1 else []),
        effort if searched else "The pipeline is unchanged, and was fitted again.",
        *([lost] if search.llm_calls_lost else []),
        *as_warnings(result.warnings),
        *compared(result),
        *([f"Report: {page}"] if (page := result.path / "report.html").exists() else []),
        *([] if result.live else [*result.staged_because, approve]),
    ]
