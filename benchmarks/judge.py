"""The feature judge as a benchmark:  python -m benchmarks.judge --model JUDGE

Each method searches the same splits, and the judge grades the leading features of what it finds. The figure
is the share in the top two grades. Grades are model-labelled, and worth what the judge is worth.
"""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.stats import wilcoxon

from benchmarks.arms import VARIANTS
from benchmarks.tasks import TASKS
from doctoragents_local.agents.judge import HIGH_QUALITY, Candidate, Verdict, grade
from doctoragents_local.data.config import Task
from doctoragents_local.evaluation.model import Model
from doctoragents_local.llm.connect import connect
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.pipeline.pipeline import library
from doctoragents_local.report.drivers import DEFINED, drivers
from doctoragents_local.search.job import open_plan
from doctoragents_local.search.options import SearchOptions

# `generic` is the starting pipeline without the formulary: the same summaries of every variable.
METHODS: dict[str, dict[str, Any]] = {
    "generic": {"backend": "none", "steps": 0},
    "dal-start": {"backend": "none", "steps": 0},
    "dal": {"backend": "none"},
}
Grades = list[str | None]  # of one split's features; None where no valid reply came


def leading(folder: Path, method: str, author: Mapping[str, Any], most: int) -> tuple[Task, list[Candidate]]:
    options = SearchOptions(**METHODS.get(method) or {**author, **VARIANTS[method]})
    with open_plan("optimize", folder, options) as plan:
        recipe, inputs, searcher = plan.search_main().recipe, plan.run.inputs, plan.searcher
        if method == "generic":
            module = recipe.pipeline.module("features")
            plain = module.keeping(set(module.functions) & set(library("features").functions))
            recipe = replace(recipe, pipeline=recipe.pipeline.model_copy(update={"features": plain.source}))
        found, _ = drivers(
            searcher.runner, Model.fit(searcher.runner, recipe, inputs.samples), inputs.samples
        )
    return inputs.extract.config.task, [Candidate(f.label, f.words, f.code) for f in found.features[:most]]


@dataclass
class Judge:
    """It is asked once about each feature, so the same feature has the same grade for every method."""

    llm: LLM
    seen: dict[tuple[Task, Candidate], Verdict | None] = field(default_factory=dict)

    def __call__(self, task: Task, features: Sequence[Candidate]) -> Grades:
        if new := [each for each in features if (task, each) not in self.seen]:
            verdicts, _ = grade(self.llm, task.background, task.unit, new)
            self.seen |= {(task, each): verdict for each, verdict in zip(new, verdicts, strict=True)}
        return [verdict.grade if (verdict := self.seen[task, each]) else None for each in features]


def share(grades: Grades) -> float:
    graded = [each in HIGH_QUALITY for each in grades if each]
    return float(np.mean(graded)) if graded else np.nan


def table(results: Mapping[str, Sequence[Grades]]) -> str:
    """The test is Wilcoxon's signed-rank, paired by split: is the share above the first method's?"""
    shares = {method: np.array([share(each) for each in splits]) for method, splits in results.items()}
    first = next(iter(results))
    lines = [
        f"| method | high quality | one-sided p against `{first}` | grades |",
        "| --- | --- | --- | --- |",
    ]
    for method, own in shares.items():
        gains = (own - shares[first]).round(9)  # or equal gains would not tie
        gains = gains[~np.isnan(gains)]
        p = f"{wilcoxon(gains, alternative='greater').pvalue:.3f}" if gains.any() else "no difference"
        counts = Counter(each or "no valid reply" for grades in results[method] for each in grades)
        listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        lines.append(f"| `{method}` | {np.nanmean(own):.0%} | {p if method != first else ''} | {listed} |")
    return "\n".join(lines)


@click.command(help=__doc__)
@click.option("--data", type=Path, envvar="DAL_DATA", required=True, help="The folder that holds studies/.")
@click.option("--tasks", default="pbc,icu_500,nafld", show_default=True)
@click.option("--methods", default=",".join(METHODS), show_default=True, help=f"Also: {', '.join(VARIANTS)}.")
@click.option("--features", type=click.IntRange(1, DEFINED), default=DEFINED, show_default=True)
@click.option("--model", required=True, help="The judge.")
@click.option("--backend", type=click.Choice(["vllm", "transformers"]), default="vllm", show_default=True)
@click.option("--url")
@click.option("--llm-model", help="The author, for the agents.")
@click.option("--llm-backend", default="vllm", show_default=True)
@click.option("--llm-url")
@click.option("--llm-steps", type=int)
def main(data: Path, tasks: str, methods: str, features: int, **models: Any) -> None:
    if unknown := {*tasks.split(",")} - TASKS.keys() | {*methods.split(",")} - {*METHODS, *VARIANTS}:
        raise click.UsageError(f"There is no task or method {min(unknown)}.")
    author = {key.removeprefix("llm_"): value for key, value in models.items() if key.startswith("llm_")}
    results: dict[str, list[Grades]] = {method: [] for method in methods.split(",")}
    with closing(connect(models["backend"], models["model"], models["url"])) as llm:
        judge = Judge(llm)
        for task in (TASKS[name] for name in tasks.split(",")):
            for split in task.splits(data):
                for method, grades in results.items():
                    with tempfile.TemporaryDirectory() as scratch:
                        task.write_study(data, split, study := Path(scratch) / "study")
                        grades.append(judge(*leading(study, method, author, features)))
                    click.echo(f"{task.name} {split.name} {method}: {share(grades[-1]):.0%}", err=True)
    splits = len(next(iter(results.values())))
    click.echo(
        f"Model-labelled by {llm.name}: the {features} leading features of {splits} splits of {tasks}."
    )
    if author["model"]:
        click.echo(
            f"The agents were {author['model']}{', the same model' * (author['model'] == models['model'])}."
        )
    click.echo(f"Splits of one study share patients, so p is optimistic.\n\n{table(results)}")


if __name__ == "__main__":
    main()
