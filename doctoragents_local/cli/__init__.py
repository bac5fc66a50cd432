"""The `dal` command: parse, call a job, print."""

import errno
import os
import tempfile
from pathlib import Path
from typing import Any

import click

from doctoragents_local.cli.audit import audit, forget
from doctoragents_local.cli.capped import reporting_lack_of_memory
from doctoragents_local.cli.check import check
from doctoragents_local.cli.common import json_option
from doctoragents_local.cli.history import history
from doctoragents_local.cli.host import bundle, doctor, node, serve
from doctoragents_local.cli.init import init
from doctoragents_local.cli.models import models
from doctoragents_local.cli.nightly import releases, retrain
from doctoragents_local.cli.optimize import demo, optimize
from doctoragents_local.cli.predict import predict
from doctoragents_local.cli.report import report
from doctoragents_local.cli.trajectory import trajectory
from doctoragents_local.cli.validate import evaluate, validate
from doctoragents_local.errors import DalError

_COMMANDS = (
    *(demo, init, check, optimize, history, report, predict, validate, evaluate, retrain, releases),
    *(trajectory, audit, forget, models, serve, doctor, bundle, node),
)


class _Dal(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order in which they are used."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and print an expected error as one message, never as a traceback."""
        try:
            with reporting_lack_of_memory():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (DalError, OSError) as error:
            message = str(error)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                message += "\nFree some disk space, and run the command again."
            failure = click.ClickException(message)
            failure.exit_code = error.exit_code if isinstance(error, DalError) else 1  # type: ignore[misc]
            raise failure from None


@click.group(cls=_Dal, commands=_COMMANDS)
@click.option(
    "-C", "folder", type=Path, default=".", metavar="STUDY", help="The study's folder; by default this one."
)
@json_option
@click.version_option(package_name="doctoragents-local")
@click.pass_context
def main(ctx: click.Context, folder: Path) -> None:
    """Turn irregular patient events into a validated prediction model, offline, with a local LLM."""
    ctx.obj = folder
    # Or matplotlib would scan the host's fonts, and keep a list of them outside the study.
    os.environ.setdefault("MPLCONFIGDIR", ctx.with_resource(tempfile.TemporaryDirectory()))
    os.environ.setdefault("MPL_IGNORE_SYSTEM_FONTS", "1")
