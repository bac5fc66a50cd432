"""Prints the tables:  python -m benchmarks.scale [--studies tiny,usual] [--out DIR]"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import measure
from benchmarks.scale.commands import life, write
from benchmarks.scale.studies import SHAPES

Costs = dict[str, dict[str, float]]  # by command


def timed(name: str) -> Costs:
    with tempfile.TemporaryDirectory() as scratch:
        shell, python, costs = Path(scratch, "shell"), Path(scratch, "python"), {}
        write(SHAPES[name], shell)
        shutil.copytree(shell, python)
        for command in life(shell):
            line = [sys.executable, "-m", "doctoragents_local", *command.line.split()]
            costs[command.title] = measure(line, shell / "study", os.environ)
            print(name, command.title, costs[command.title], file=sys.stderr)
        twins = subprocess.check_output([sys.executable, "-m", "benchmarks.scale.commands", python])
        return {title: costs[title] | {"python": seconds} for title, seconds in json.loads(twins).items()}


def table(results: dict[str, Costs], cell: Any) -> str:
    rows = [["command", *results], ["---"] * (len(results) + 1)]
    for title in next(iter(results.values())):
        rows.append([title, *(cell(costs[title]) for costs in results.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def seconds(value: float) -> str:
    return f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", default=",".join(SHAPES), type=lambda text: text.split(","))
    parser.add_argument("--out", type=Path, default="bench-results/scale", help="what is here is not redone")
    options, results = parser.parse_args(), {}
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.studies:
        if not (file := options.out / f"{name}.json").exists():
            file.write_text(json.dumps(timed(name)))
        results[name] = json.loads(file.read_text())
    print("Wall seconds: the command / its Python twin\n")
    print(table(results, lambda cost: f"{seconds(cost['wall'])} / {seconds(cost['python'])}"))
    print("The command's CPU seconds, and its peak memory in GB\n")
    print(table(results, lambda cost: f"{seconds(cost['cpu'])}, {cost['memory'] / 1e9:.1f}"))


if __name__ == "__main__":
    main()
