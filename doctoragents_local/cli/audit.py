"""`dal audit` and `dal forget`."""

import json
from dataclasses import asdict

import click

from doctoragents_local.cli.common import json_option, open_study, show
from doctoragents_local.errors import DalError

_IN_COLUMNS = ("time", "user", "command", "outcome")
_FOR_MACHINES = ("host", "version", "inputs", "previous", "hash")


@click.command()
@click.option("--last", type=click.IntRange(0), default=20, show_default=True, help="Entries to show.")
@click.option(
    "--expect", metavar="HASH", help="A head that you noted earlier, which must still be in the log."
)
@json_option
def audit(last: int, expect: str | None) -> None:
    """Show who ran what, and verify the log's hash chain."""
    log = open_study().audit(expect)
    lines = []
    for entry in log.entries[max(len(log.entries) - last, 0) :]:
        facts = {
            key: value for key, value in entry.items() if value and key not in _IN_COLUMNS + _FOR_MACHINES
        }
        lines.append("  ".join([*(str(entry.get(key)) for key in _IN_COLUMNS), json.dumps(facts)]))
    lines += [
        f"Line {number} is no entry: a crash or a full disk may have cut it short." for number in log.torn
    ]
    if not log.problems:
        lines.append(f"The chain of {len(log.entries):,} entries is whole. Its head is {log.head}")
    show(asdict(log), "\n".join(lines))
    if log.problems:
        raise DalError(
            "\n".join(["audit.jsonl has been altered.", *log.problems[:20], "Compare it with a backup."])
        )


@click.command()
@click.argument("subject")
@json_option
def forget(subject: str) -> None:
    """Erase a subject, and keep them out of later loads."""
    found = open_study().forget(subject)
    lines = [
        f"Erased {sum(found.rows.values()):,} rows. Later loads leave this subject out.",
        "Your own source files, backups and files of predictions are not touched.",
    ]
    if trained := [*(f"release {number}" for number in found.releases), *found.trajectory]:
        lines.append(f"These were trained on the subject: {', '.join(trained)}.")
        retrain = "Run  dal retrain  for a live release without them. " if found.live else ""
        lines.append(f"{retrain}Delete the folders of those that you may not keep.")
    show(found.model_dump(mode="json"), "\n".join(lines))
