"""What a run was asked to do. It is stored with the run, so that `--resume` does the same."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from doctoragents_local.agents import explorer
from doctoragents_local.agents.loop import STEPS, Variant
from doctoragents_local.data.config import Config
from doctoragents_local.errors import InputError
from doctoragents_local.llm.choice import DEFAULT_BACKEND, Backend, LlmFlags, choose_llm
from doctoragents_local.pipeline.learners import LEARNERS
from doctoragents_local.pipeline.pipeline import STAGES, Stage
from doctoragents_local.search.options import SearchOptions

MOST_FOLDS = 20


class Settings(BaseModel):
    """A run's options, checked and with every default filled in."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backend: Backend = DEFAULT_BACKEND
    model: str | None = None
    url: str | None = None
    agents: Variant = "specialized"
    steps: int = Field(default=0, ge=0)
    time_limit: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    start: dict[Stage, str] = {}  # the user's own source
    without: frozenset[Literal["consultant", "memory"]] = frozenset()  # the paper's ablations
    folds: int = Field(default=5, ge=2, le=MOST_FOLDS)  # outer ones
    everyone: bool = False  # whether `validate` also uses the locked holdout
    code_seconds: float = Field(default=120, gt=0)

    @classmethod
    def of(cls, config: Config, folder: Path, options: SearchOptions) -> Self:
        """Return the settings of a new run: the options, then dal.toml's [llm], then the defaults."""
        llm = choose_llm(config.llm, folder, LlmFlags(options.backend, options.model, options.url))
        settings = cls()._changed(replace(options, backend=llm.backend, model=llm.model, url=llm.url))
        if options.steps is not None:
            return settings
        steps = explorer.STEPS if settings.backend == "none" else STEPS[settings.agents]
        return settings.model_copy(update={"steps": steps})

    def resumed(self, options: SearchOptions) -> Self:
        """Return the settings to resume with. Only the server's address and the time limit may change."""
        asked = self._changed(options)
        for key, value in self:
            if key not in ("url", "time_limit") and getattr(asked, key) != value:
                was = "other code" if key == "start" else value
                raise InputError(
                    f"The run to resume has {key} = {was}. Leave that option out, or drop --resume."
                )
        return asked

    @property
    def asks_llm(self) -> bool:
        """Whether the run needs an LLM."""
        return self.backend != "none" and self.steps > 0

    def _changed(self, options: SearchOptions) -> Self:
        """Return these settings with the options that were given in their place, checked."""
        asked = {
            "backend": options.backend,
            "model": options.model,
            "url": options.url,
            "agents": options.agents,
            "steps": options.steps,
            "time_limit": options.time_limit,
            "seed": options.seed,
            "start": None if options.start is None else _read_start(Path(options.start)),
            "without": options.without or None,
            "folds": options.folds,
            "everyone": options.everyone or None,
            "code_seconds": options.code_seconds,
        }
        try:
            return self.model_validate(
                self.model_dump() | {key: value for key, value in asked.items() if value is not None}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]}: {first['msg']}.") from None


def learners(config: Config) -> frozenset[str]:
    """Return the learners that dal.toml allows. An unknown one raises `InputError`."""
    names = frozenset("linear" if name == "logistic" else name for name in config.model.learners or LEARNERS)
    if unknown := names - LEARNERS.keys():
        raise InputError(
            f'dal.toml, model learners: "{min(unknown)}" is unknown. '
            f"Choose from: logistic, {', '.join(LEARNERS)}."
        )
    return names


def _read_start(folder: Path) -> dict[Stage, str]:
    """Read the user's own features.py and model.py, of which one is enough."""
    files = {stage: folder / f"{stage}.py" for stage in STAGES}
    try:
        sources = {
            stage: file.read_text(encoding="utf-8-sig") for stage, file in files.items() if file.is_file()
        }
    except UnicodeError:
        raise InputError(f"The code in {folder} is not UTF-8 text. Save it as that.") from None
    if not sources:
        raise InputError(f"{folder} holds neither features.py nor model.py. Name a folder that does.")
    return sources
