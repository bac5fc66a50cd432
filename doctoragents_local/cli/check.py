"""`dal check`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from doctoragents_local.cli.common import as_warnings, json_option, open_study, show

if TYPE_CHECKING:
    from doctoragents_local.checks.findings import Findings
    from doctoragents_local.data.variables import Variable

SHOWN = 100  # variables


@click.command()
@json_option
def check() -> None:
    """Show what was read, left out and suspect. No data is stored."""
    found = open_study().check()
    show(found.model_dump(mode="json"), _described(found))
    found.stop_on_leaks()


def _described(found: Findings) -> str:
    counts, size = found.counts, found.sample_size
    lines = ["Tables"]
    for name, tally in found.tables.items():
        lines.append(f"  {name}: {tally.read:,} rows read")
        lines += [f"    {count:,} left out: {reason}" for reason, count in tally.left_out.items()]
    split = f"{counts.holdout:,} in the holdout" if counts.holdout else "too few for a holdout"
    lines += [
        "\nSamples",
        f"  {counts.samples:,} samples of {counts.subjects:,} subjects",
        f"  {counts.labelled:,} have a label ({split}), and see {counts.events:,} events",
        *(["\nLeft out or lacking"] if found.left_out else []),
        *(f"  {count:,} {reason}" for reason, count in found.left_out.items()),
        f"\nLabels ({found.outcome})",
        *(f"  {what}: {round(value, 4):,.10g}" for what, value in found.labels.items()),
        "\nSample size",
        f"  {size.subjects:,} subjects. Riley's criteria ask for {size.needed:,}, assuming "
        f"{size.parameters:,} parameter(s) and an R² of {size.r2:.3f}",
        f"\n{len(found.variables):,} variables, in {counts.development:,} development samples",
        *_table(found.variables[:SHOWN]),
        *(["  --json lists the rest"] if len(found.variables) > SHOWN else []),
        "\nLeaks" if found.leaks else "\nNo likely leak was found.",
    ]
    for leak in found.leaks:
        verdict = "allowed" if leak.allowed else "likely" if leak.likely else "possible"
        lines.append(f"  {leak.variable} ({verdict}): {leak.evidence}")
    return "\n".join([*lines, *(f"\n{line}" for line in as_warnings(found.warnings))])


def _table(variables: tuple[Variable, ...]) -> list[str]:
    rows = [("name", "kind", "unit", "coverage", "implausible", "lowest, median, highest; or categories")]
    for each in variables:
        numbers = [f"{value:.6g}" for value in (each.quantiles or ())[::3]]
        values = numbers if each.kind == "number" else each.categories[:5]
        name = f"{each.name} ({each.description})" if each.description else each.name
        kind = f"static {each.kind}" if each.static else each.kind
        coverage, odd = f"{each.coverage:.1%}", f"{each.implausible:,}" if each.implausible else ""
        rows.append((name[:40], kind, (each.unit or "")[:12], coverage, odd, ", ".join(values)[:60]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).replace("\n", " ").rstrip() for row in rows]
