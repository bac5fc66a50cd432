"""`dal retrain` and `dal releases`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import click

from doctoragents_local.cli.common import json_option, open_study, show, wants_json, warn
from doctoragents_local.cli.searching import at_chance, compared, published, refining_options
from doctoragents_local.errors import HeldBack
from doctoragents_local.jobs.options import RefineFlags

if TYPE_CHECKING:
    from doctoragents_local.jobs.releases import Listed
    from doctoragents_local.search.nightly import RetrainResult

_CALIBRATION = ("observed_to_expected", "calibration_slope")  # it drifts before the ranking does


@click.command()
@click.option("--steps", type=click.IntRange(0), help="Also refine the live pipeline.  [default: 0]")
@click.option("--accept", is_flag=True, help="Take in an extract that is held back, and stage its release.")
@refining_options
def retrain(accept: bool, **options: Unpack[RefineFlags]) -> None:
    """The nightly job: check new data, and refit the live release."""
    from doctoragents_local.cli.display import display
    from doctoragents_local.search.nightly import FILE

    study = open_study()
    try:
        with display() as progress:
            night = study.retrain(accept=accept, **options, progress=progress)
    except HeldBack:
        if wants_json():
            click.echo("".join((study.folder / FILE).read_text(encoding="utf-8").splitlines()))
        raise
    show(night.model_dump(mode="json"), "\n".join(_told(night)))


def _told(night: RetrainResult) -> list[str]:
    lines = [line for each in night.published for line in at_chance(each)]
    if not night.refit:
        lines.append(f"The data is unchanged, and release {night.live} is live.")
    if night.changes:
        for name, rows in (("Cohort", night.changes.cohort), ("Events", night.changes.events)):
            lines.append(
                f"{name}: {rows.new:,} new rows, {rows.corrected:,} corrected, {rows.removed:,} removed."
            )
    pooled = night.prospective if night.prospective != night.new_outcomes else None
    for since, score in (("its training", night.new_outcomes), ("dal optimize", pooled)):
        if score:
            lines.append(
                f"The live release on {score.estimate.samples:,} outcomes since {since}: "
                f"{score.metric} {score.estimate}"
            )
            lines += [f"  {name} {value}" for name, value in score.metrics.items() if name in _CALIBRATION]
    for shift in night.drift.shifts if night.drift else ():
        higher = "" if shift.higher is None else f"; {shift.higher:.0%} of later values are higher"
        coverage = f"coverage {shift.coverage_before:.0%} to {shift.coverage_since:.0%}"
        lines.append(f"Drift in {shift.variable}: {coverage}{higher}.")
    if night.refit:
        lines += published(night.refit, searched=False)
    if night.refined:
        lines += published(night.refined)
    if night.status == "unchanged" and night.staged:
        lines.append(f"Release {night.staged} is still staged.")
    if night.pruned:
        lines.append(f"Pruned releases: {', '.join(map(str, night.pruned))}.")
    if night.pool_entries:
        lines.append(f"The experience pool has {night.pool_entries:,} more entries.")
    return lines


@click.group()
def releases() -> None:
    """List releases, approve one, or roll back."""


@releases.command("list")
@json_option
def list_() -> None:
    """Show each release, and how the staged one compares with the live one."""
    found = open_study().releases()
    lines = [line for each in found for line in _listed(each)] or ["This study has no release yet."]
    show({"releases": [each.model_dump(mode="json") for each in found]}, "\n".join(lines))


def _listed(each: Listed) -> list[str]:
    head = f"{each.release:>4}  {each.state:<6}"
    if not (each.created and each.origin and each.summary):
        return [f"{head}  {each.damage}"]
    origin, summary = each.origin, each.summary
    looks = f", look {summary.holdout_looks} at the holdout" if summary.holdout_looks else ""
    lines = [
        f"{head}  {each.created[:10]}  {origin.job:<8}  pipeline {origin.pipeline[:8]}  "
        f"{origin.samples:,} samples  {summary.metric} {summary.estimate}{looks}"
    ]
    return lines + [f"      {line}" for line in compared(summary) if each.state == "staged"]


@releases.command()
@click.argument("number", metavar="N", type=click.IntRange(1))
@json_option
def use(number: int) -> None:
    """Make release N live."""
    for warning in open_study().use(number):
        warn(warning)
    show({"live": number}, f"Release {number} is live.")
