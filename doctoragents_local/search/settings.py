"""What a run was asked to do. It is stored with the run, so that `--resume` does the same."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from doctoragents_local.agents import explorer
from doctoragents_local.agents.loop import STEPS, Variant
from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.pipeline.learners import LEARNERS
from doctoragents_local.pipeline.pipeline import STAGES, Stage


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    backend: Literal["vllm", "transformers", "none"] = "transformers"
    model: str | None = None
    url: str | None = None
    agents: Variant = "specialized"
    steps: int = Field(default=0, ge=0)
    time_limit: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    start: dict[Stage, str] = {}  # the user's own source
    without: frozenset[Literal["consultant", "memory"]] = frozenset()  # the paper's ablations
    folds: int = Field(default=5, ge=2, le=20)  # outer ones
    everyone: bool = False  # whether `validate` also uses the locked holdout
    code_seconds: float = Field(default=120, gt=0)

    @classmethod
    def of(cls, config: Config, folder: Path, given: dict[str, Any]) -> Self:
        """From the arguments that were given, over dal.toml's [llm]."""
        llm = config.llm.overridden(folder, url=given.get("url"))
        configured = llm.model_dump(include={"backend", "model", "url"}, exclude_none=True)
        settings = cls._checked(configured | _read(given))
        steps = explorer.STEPS if settings.backend == "none" else STEPS[settings.agents]
        return settings if "steps" in given else settings.model_copy(update={"steps": steps})

    def resumed(self, given: dict[str, Any]) -> Self:
        """Only the server's address and the time limit may change in the middle of a run."""
        asked = self._checked(self.model_dump() | _read(given))
        for key, value in self:
            if key not in ("url", "time_limit") and getattr(asked, key) != value:
                was = "other code" if key == "start" else value
                raise InputError(
                    f"The run to resume has {key} = {was}. Leave that option out, or drop --resume."
                )
        return asked

    @property
    def asks_llm(self) -> bool:
        return self.backend != "none" and self.steps > 0

    @classmethod
    def _checked(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]}: {first['msg']}.") from None


def learners(config: Config) -> frozenset[str]:
    names = frozenset("linear" if name == "logistic" else name for name in config.model.learners or LEARNERS)
    if unknown := names - LEARNERS.keys():
        raise InputError(
            f'dal.toml, model learners: "{min(unknown)}" is unknown. '
            f"Choose from: logistic, {', '.join(LEARNERS)}."
        )
    return names


def _read(given: dict[str, Any]) -> dict[str, Any]:
    if "start" not in given:
        return given
    files = {stage: Path(given["start"]) / f"{stage}.py" for stage in STAGES}
    try:
        sources = {
            stage: file.read_text(encoding="utf-8-sig") for stage, file in files.items() if file.is_file()
        }
    except UnicodeError:
        raise InputError(f"The code in {given['start']} is not UTF-8 text. Save it as that.") from None
    if not sources:
        raise InputError(f"{given['start']} holds neither features.py nor model.py. Name a folder that does.")
    return given | {"start": sources}
