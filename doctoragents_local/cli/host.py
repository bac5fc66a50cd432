"""The commands that look after the host."""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from doctoragents_local.cli.common import json_option, show

if TYPE_CHECKING:
    from doctoragents_local.host.launch import Launch

dry_run_option = click.option("--dry-run", is_flag=True, help="Print the command and its settings, and stop.")


@click.command()
@click.argument("folder", type=Path)
@click.option("--model", "models", multiple=True, metavar="PRESET", help="Weights to pack. Repeatable.")
@click.option("--extra", "extras", multiple=True, help="transformers, tune, ray or vllm. Repeatable.")
@click.option("--glibc", help="The target's glibc; RHEL 8 has 2.28.  [default: this machine's]")
@json_option
def bundle(folder: Path, **options: Any) -> None:
    """Pack dal for a machine without a network.

    The bundle holds its libraries and any weights. Making it needs the internet.
    """
    from doctoragents_local.host.bundle import bundle

    made = bundle(folder, progress=partial(click.echo, err=True), **options)
    installer = shlex.quote(f"{made.path.name}/install.py")
    show(
        made.model_dump(mode="json"),
        f"{made.path} holds {made.wheels} wheels and {len(made.models)} model(s), {made.bytes / 1e9:.1f} GB. "
        f"It needs glibc {made.glibc}.\nCopy it in, and run there:\n"
        f"  python{made.python} {installer} /opt/dal --sha256 {made.sha256}",
    )


@click.command()
@click.option("--model", help="A preset or a folder of weights.  [default: the study's, or gpt-oss-20b]")
@click.option(
    "--url", help="On loopback, or unix:///PATH.  [default: the study's, or http://127.0.0.1:8000/v1]"
)
@click.option("--context", type=click.IntRange(1), metavar="TOKENS", help="[default: up to 32768]")
@click.option("--gpus-per-copy", type=click.IntRange(1), help="[default: the fewest that hold the model]")
@click.option("--adapters", is_flag=True, help="Let dal load LoRA adapters into the server.")
@dry_run_option
@click.argument("options", metavar="[-- VLLM_OPTION...]", nargs=-1)
@json_option
@click.pass_obj
def serve(folder: Path, /, dry_run: bool, **options: Any) -> None:
    """Run vLLM with safe settings, across this machine's GPUs."""
    from doctoragents_local.host.serve import serve

    _launch(serve(folder=folder, **options), dry_run)


@click.command()
@click.argument("address", metavar="HOST:PORT")
@click.option("--head", is_flag=True, help="Be the head at that address, instead of joining it.")
@click.option("--cores", type=click.IntRange(0), help="How many to offer.  [default: all]")
@dry_run_option
@json_option
def node(address: str, head: bool, cores: int | None, dry_run: bool) -> None:
    """Run one node of a Ray cluster. It has a token, and no telemetry."""
    from doctoragents_local.host.node import node

    _launch(node(address, head=head, cores=cores), dry_run)


@click.command()
@click.option("--backend", type=click.Choice(["vllm", "transformers", "none"]), help="[default: the study's]")
@click.option("--model", help="A preset or a folder of weights.  [default: the study's]")
@click.option("--url", help="A vLLM server to check.  [default: the study's]")
@json_option
@click.pass_obj
def doctor(folder: Path, /, **options: Any) -> None:
    """Check this machine. That is its sandbox, GPU, weights, server, file modes and cluster."""
    from doctoragents_local.host.doctor import doctor

    found = doctor(folder, **options)
    lines = []
    for check in found.checks:
        lines.append(f"{check.name:<8} {check.status:<8} {check.detail}")
        lines += [f"{'':18}{line}" for line in (check.remedy or "").splitlines()]
    show(found.model_dump(mode="json"), "\n".join(lines))
    if not found.healthy:
        raise click.exceptions.Exit(1)


def _launch(launch: "Launch", dry_run: bool) -> None:
    show(asdict(launch), str(launch) if dry_run else f"Starting at {launch.address}. Ctrl-C stops it.")
    if not dry_run:
        launch.become()
