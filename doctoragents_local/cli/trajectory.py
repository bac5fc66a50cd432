"""`dal trajectory`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from doctoragents_local.cli.common import json_option, open_study, printable, show, wants_json, warn
from doctoragents_local.errors import DalError, HeldBack
from doctoragents_local.jobs.trajectory.api import Trajectory
from doctoragents_local.trajectory.options import ReaderBackend, ReaderOptions

if TYPE_CHECKING:
    from doctoragents_local.jobs.trajectory.releases import TrajectoryListed
    from doctoragents_local.trajectory.session import ReaderResult

_BACKENDS = click.Choice(["vllm", "transformers"])
_READERS = ["chain", "pool", "tuned", "both", "latest", "retrieval"]
_release = click.option("--release", type=int, help="A trajectory release.  [default: the live one]")
_stage = click.option("--stage", is_flag=True, help="Keep the live release until you approve the new one.")


@click.group()
def trajectory() -> None:
    """Read whole records, notes included. Its agents learn from outcomes."""


def _command(function: Callable[..., None]) -> click.Command:
    for option in (
        json_option,
        click.option(
            "--url", help="A vLLM server. Implies --backend vllm.  [default: http://127.0.0.1:8000/v1]"
        ),
        click.option("--model", help="A preset or a folder of weights.  [default: the release's]"),
        click.option(
            "--backend", type=_BACKENDS, help="[default: the release's, dal.toml's, or transformers]"
        ),
    ):
        function = option(function)
    return trajectory.command()(function)


@contextmanager
def _working(options: ReaderOptions) -> Iterator[Trajectory]:
    """Open the study's reader, and add a display of progress to the `options`."""
    from doctoragents_local.cli.display import display

    try:
        with display() as options["progress"]:
            yield open_study().trajectory
    except KeyboardInterrupt:
        raise DalError("Interrupted. The replies so far are saved: run the command again to go on.") from None


def _show(result: ReaderResult, *lines: str, **more: object) -> None:
    for warning in result.warnings:
        warn(warning)
    calls = f"{result.usage.llm_calls:,} LLM calls, and {result.usage.cached_calls:,} from the cache."
    click.echo(calls, err=True)
    if lines or wants_json():
        show(result.model_dump(mode="json") | more, "\n".join(lines))


def _staged(release: int, reasons: list[str]) -> list[str]:
    if not reasons:
        return []
    return [*reasons, f"To make it live, run  dal trajectory releases use {release}"]


@_command
@click.option(
    "--data", type=Path, metavar="DIR", help="A folder with the same tables.  [default: the study's]"
)
@click.option("-o", "--output", type=Path, metavar="FILE", help="A .csv or .parquet file.  [default: stdout]")
@click.option(
    "--page", "pages", multiple=True, metavar="SUBJECT", help="Also write this patient's HTML page."
)
@_release
def predict(
    data: Path | None,
    output: Path | None,
    pages: tuple[str, ...],
    release: int | None,
    **options: Unpack[ReaderOptions],
) -> None:
    """Give every cohort row a risk, a score from 1 to 10 and a rationale."""
    from doctoragents_local.data.export import as_csv

    with _working(options) as study:
        result = study.predictions(data, release=release, output=output, pages=pages, **options)
    for page in result.facts.pages:
        click.echo(f"Wrote {page}", err=True)
    if output:
        _show(result.facts, f"Wrote {result.facts.rows:,} predictions to {output}.", output=output)
        return
    _show(result.facts, predictions=result.table.to_dicts())
    if not wants_json():
        text = as_csv(result.table)
        click.echo(printable(text) if sys.stdout.isatty() else text, nl=False)


@_command
@click.option("--embedder", help="A preset or a folder. Changing it embeds the pool again.")
@click.option("--accept", is_flag=True, help="Release it even if it does no better than chance.")
@_stage
def learn(embedder: str | None, accept: bool, stage: bool, **options: Unpack[ReaderOptions]) -> None:
    """Add newly known outcomes to the experience pool, calibrate, and release."""
    with _working(options) as study:
        result = study.learn(embedder=embedder, accept=accept, stage=stage, **options)
    _show(
        result,
        f"The pool has {result.pool:,} entries: {result.added:,} added, {result.removed:,} removed.",
        f"Trajectory release {result.release} is {'live' if result.live else 'staged'}, with k = {result.k}.",
        *_staged(result.release, result.staged_because),
    )


@_command
@click.option("--limit", type=click.IntRange(2), help="Tune on at most this many samples.")
@click.option(
    "--weights", type=Path, metavar="DIR", help="The served model's weights, if they were not pulled."
)
@_stage
def tune(limit: int | None, weights: Path | None, stage: bool, **options: Unpack[ReaderOptions]) -> None:
    """Train worker and manager adapters, and release them if they do better."""
    with _working(options) as study:
        result = study.tune(limit=limit, weights=weights, stage=stage, **options)
    runs = result.accepted_runs
    _show(
        result,
        f"Adapters {result.adapters} saw {runs['cases']:,} runs of cases, {runs['controls']:,} of controls.",
        f"Validation {result.metric}: {result.before:.3f} before, {result.after:.3f} with them; "
        f"better in {result.wins:.0%} of resamples.",
        f"They are {'in' if result.adopted else 'held back from'} trajectory release {result.release}.",
        *_staged(result.release, result.staged_because),
    )
    if not result.adopted:
        raise click.exceptions.Exit(HeldBack.exit_code)


@_command
@click.option(
    "--data", type=Path, metavar="DIR", help="Other labelled patients.  [default: the test patients]"
)
@click.option(
    "--arm", "arms", type=click.Choice([*_READERS, "optimize"]), multiple=True, help="[default: all]"
)
@_release
def evaluate(
    data: Path | None, arms: tuple[str, ...], release: int | None, **options: Unpack[ReaderOptions]
) -> None:
    """Measure the chain, the pool, the adapters and the baselines on held-out patients."""
    with _working(options) as study:
        result = study.evaluate(data, release=release, arms=arms, **options)
    _show(
        result,
        f"{result.test.samples:,} held-out samples, of which {result.test.cases:,} are cases",
        *(
            f"{name:<10} auroc {arm.metrics['auroc']}  auprc {arm.metrics['auprc']}"
            for name, arm in result.arms.items()
        ),
        *(f"{name:<10} not measured: {reason}" for name, reason in result.missing.items()),
        f"The other metrics, the subgroups and the curves are in {result.page}",
    )


@_command
@click.argument("first", type=click.Choice(_READERS), required=False)
@click.argument("second", type=click.Choice(_READERS), required=False)
@click.option("--judge", metavar="MODEL", help="The judging model.  [default: the reader's own]")
@click.option("--judge-backend", type=_BACKENDS, help="[default: the reader's]")
@click.option("--judge-url", help="The judge's vLLM server.  [default: the reader's]")
@click.option("--limit", type=click.IntRange(2), help="Judge at most this many samples.")
@_release
def compare(
    first: str | None,
    second: str | None,
    *,
    judge: str | None,
    judge_backend: ReaderBackend | None,
    judge_url: str | None,
    limit: int | None,
    release: int | None,
    **options: Unpack[ReaderOptions],
) -> None:
    """Have a judge compare two arms' rationales: by default the release's and the chain's."""
    with _working(options) as study:
        result = study.compare(
            first,
            second,
            judge=judge,
            judge_backend=judge_backend,
            judge_url=judge_url,
            limit=limit,
            release=release,
            **options,
        )
    _show(
        result,
        f"{result.first} against {result.second} on {result.samples:,} samples, as {result.judge} judges",
        *(
            f"{name:<10} {each.wins} wins, {each.losses} losses, {each.ties} ties, "
            f"{each.order_dependent} that depend on the order, {each.failed} failed"
            for name, each in result.criteria.items()
        ),
    )


@_command
@click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Also write the events to a .csv or .parquet file."
)
def extract(output: Path | None, **options: Unpack[ReaderOptions]) -> None:
    """Turn the findings in each record into events for `dal optimize`."""
    with _working(options) as study:
        result = study.extract(output=output, **options)
    enable = f"To use them, add  extracted = {json.dumps(result.reader)}  to [trajectory] in dal.toml."
    _show(
        result,
        f"{result.events:,} events of {result.variables:,} variables, from {result.samples:,} samples.",
        "dal optimize will use them." if result.enabled else enable,
    )


@trajectory.group()
def releases() -> None:
    """List trajectory releases, approve one, or roll back."""


@releases.command("list")
@json_option
def list_() -> None:
    """Show each trajectory release, and which are live and staged."""
    found = open_study().trajectory.releases()
    lines = [_listed(each) for each in found] or ["This study has no trajectory release yet."]
    show({"releases": [each.model_dump(mode="json") for each in found]}, "\n".join(lines))


def _listed(each: TrajectoryListed) -> str:
    head = f"{each.release:>4}  {each.state:<6}"
    if each.created is None:
        return f"{head}  {each.damage}"
    line = f"{head}  {each.created[:10]}  {each.model}  pool of {each.pool:,}  k = {each.k}"
    if each.adapters:
        line += f"  adapters {each.adapters}"
    if each.validation_auroc:
        line += f"  validation auroc {each.validation_auroc}"
    return line


@releases.command()
@click.argument("number", metavar="N", type=click.IntRange(1))
@json_option
def use(number: int) -> None:
    """Make trajectory release N live."""
    for warning in open_study().trajectory.use(number):
        warn(warning)
    show({"live": number}, f"Trajectory release {number} is live.")
