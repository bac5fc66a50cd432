"""What the commands share."""

import json
from collections.abc import Iterable
from typing import Any

import click

from doctoragents_local.data import durations
from doctoragents_local.jobs.study import Study


def _remember(ctx: click.Context, _: click.Parameter, value: bool) -> None:
    ctx.meta["json"] = ctx.meta.get("json") or value


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember, help="Print one JSON object on stdout."
)


def open_study() -> Study:
    """Open the study that `-C` names, until the command ends."""
    ctx = click.get_current_context()
    return ctx.with_resource(Study.open(ctx.obj))


def wants_json() -> bool:
    """Whether `--json` was given, before or after the command."""
    return bool(click.get_current_context().meta.get("json"))


def show(data: Any, text: str) -> None:
    """Print the result on stdout: `data` for a program, or `text` for a person."""
    click.echo(json.dumps(data, default=str) if wants_json() else printable(text))


def as_warnings(messages: Iterable[str]) -> list[str]:
    """Return each message as a line of warning."""
    return [f"Warning: {message}" for message in messages]


def warn(message: str) -> None:
    """Print a warning on stderr."""
    [line] = as_warnings([message])
    click.echo(printable(line), err=True)


def printable(text: str) -> str:
    """Replace control characters, so that text from a record or an LLM cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


class Duration(click.ParamType):  # type: ignore[type-arg]
    """A length of time such as 90, 45m or 2h."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """Return it in seconds."""
        text = str(value).strip()
        try:
            seconds = durations.seconds(
                text if text[-1:].isalpha() else f"{text}s", ("seconds", "minutes", "hours")
            )
        except ValueError:
            seconds = 0
        if not seconds > 0:
            self.fail(f"{value!r} is not a length of time such as 90 (seconds), 45m or 2h.", param, ctx)
        return seconds
