"""Has an LLM grade a release's features."""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

from doctoragents_local.agents.judge import HIGH_QUALITY, Candidate, grade
from doctoragents_local.data.config import Config, Task, load_config
from doctoragents_local.errors import InputError
from doctoragents_local.llm.choice import LlmFlags, choose_llm
from doctoragents_local.llm.connect import start_llm
from doctoragents_local.llm.presets import preset_by_name
from doctoragents_local.llm.protocol import LLM, LLMError
from doctoragents_local.report.evidence import Feature, FeatureGrades, Grade


def judge_llm(folder: Path, frozen: Config, flags: LlmFlags) -> "closing[LLM]":
    """Start the LLM that the flags name, or else the study's."""
    config = load_config(folder) if (folder / "dal.toml").exists() else frozen
    choice = choose_llm(config.llm, folder, flags)
    if choice.backend == "none":
        raise InputError("The judge is an LLM. Add  --backend vllm  or  --backend transformers")
    return closing(start_llm(choice))


def judged(llm: LLM, task: Task, features: Sequence[Feature], authors: Collection[str]) -> FeatureGrades:
    """Have the LLM grade the features, and note whether it is one of their `authors`."""
    verdicts, tokens = grade(
        llm, task.background, task.unit, [Candidate(f.label, f.words, f.code) for f in features]
    )
    if not (graded := [verdict for verdict in verdicts if verdict]):
        raise LLMError(f"Every reply of {llm.name} was cut off, empty or invalid, so nothing was graded.")
    return FeatureGrades(
        model=llm.name,
        same_as_author=_family(llm.name) in map(_family, authors),
        tokens=tokens,
        grades=[Grade(**dict(verdict)) if verdict else None for verdict in verdicts],
        share=sum(verdict.grade in HIGH_QUALITY for verdict in graded) / len(graded),
    )


def _family(name: str) -> str:
    """Return the name of the model's preset: it can also be served under a repository's or a folder's."""
    preset = preset_by_name(name)
    return preset.name if preset else name
