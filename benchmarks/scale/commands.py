"""A study's life, command by command:  python -m benchmarks.scale.commands DIR  lives it in Python."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.scale.studies import CONFIG, Shape
from benchmarks.trajectory.scripted import serving
from doctoragents_local import Study, doctor


@dataclass(frozen=True)
class Command:
    line: str  # after `dal`
    twin: Callable[[Study], Any]
    note: str = ""

    @property
    def title(self) -> str:
        return f"`{self.line}`{self.note}"


def write(shape: Shape, folder: Path) -> None:
    count = shape.subjects
    shape.write(folder / "study", 0, count)
    shape.write(folder / "study/one", count, count + 1)
    shape.write(folder / "study/some", count, count + count // 10)
    shape.write(folder / "study/new", count, 2 * count)
    shape.write(folder / "tomorrow", 0, count + -(-count // 100))


def life(folder: Path) -> Iterator[Command]:
    """Between commands, this does to the files what their owner would."""
    study = folder / "study"
    new, one, files = study / "new", study / "one", [study / "cohort.csv", study / "events.csv"]
    yield Command("init cohort.csv events.csv", lambda _: Study.init(files, study))
    (study / "dal.toml").write_text(CONFIG)
    yield Command("check", Study.check)
    yield Command("optimize --backend none", lambda s: s.optimize(backend="none"))
    yield Command("history", Study.history)
    yield Command("predict --data one", lambda s: s.predictions(one))
    yield Command("predict --data new", lambda s: s.predictions(new))
    yield Command("predict --data new --explain", lambda s: s.predictions(new, explain=True))
    yield Command("evaluate --data new", lambda s: s.evaluate(new))
    yield Command("report", Study.report)
    yield Command(
        "validate --backend none --steps 0 --folds 2", lambda s: s.validate(backend="none", steps=0, folds=2)
    )
    with serving() as server:  # SCRIPTED, and it answers at once: what is left is dal's own work
        (study / "dal.toml").write_text(f'{CONFIG}[llm]\nbackend = "vllm"\nurl = "{server.url}"\n')
        yield Command("trajectory predict --data some", lambda s: s.trajectory.predictions(study / "some"))
    (study / "dal.toml").write_text(CONFIG)
    yield Command("retrain", Study.retrain, ", nothing new")
    for file in files:
        file.write_bytes((folder / "tomorrow" / file.name).read_bytes())
    yield Command("retrain", Study.retrain, ", 1% new")
    yield Command("releases list", Study.releases)
    yield Command("releases use 1", lambda s: s.use(1))
    yield Command("doctor --backend none", lambda _: doctor(study, backend="none"))
    yield Command("audit", Study.audit)
    yield Command("forget 7", lambda s: s.forget("7"))


def in_python(folder: Path) -> dict[str, float]:
    """One process and one open study, as in a notebook. A module is imported by the first call to need it."""
    seconds = {}
    with Study.open(folder / "study") as study:
        for command in life(folder):
            began = time.perf_counter()
            command.twin(study)
            seconds[command.title] = time.perf_counter() - began
    return seconds


if __name__ == "__main__":
    print(json.dumps(in_python(Path(sys.argv[1]))))
