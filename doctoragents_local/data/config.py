"""`dal.toml`. docs/study.md describes every key."""

import re
import tomllib
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import Field, PositiveInt, ValidationError, model_validator

from doctoragents_local.data.durations import DAY, SECONDS, TimeUnit, seconds
from doctoragents_local.data.keys import DERIVING, Duration, Names, OutcomeEvent, Query, Section, optional
from doctoragents_local.data.keys import Cohort as Cohort
from doctoragents_local.data.keys import Events as Events
from doctoragents_local.data.keys import Source as Source
from doctoragents_local.data.names import folded, suggestion
from doctoragents_local.errors import InputError


class Task(Section):
    """The [task] table: the outcome, and how times are read."""

    background: str = ""
    outcome: Literal["binary", "multiclass", "regression", "survival"] = "binary"
    metric: str | None = None
    positive: str | None = None
    competing: Names = optional(())
    censored: Names = optional(())
    prevalence: float | None = Field(default=None, gt=0, lt=1)
    time_unit: TimeUnit | None = None
    timezone: str | None = None
    lookback: Duration | None = None
    horizon: Duration | None = None
    as_of: date | None = None
    same_day_notes: Literal["hidden", "visible"] | None = None

    @property
    def unit(self) -> str:
        """The unit of the study's times."""
        return self.time_unit or "days"

    def span(self, text: str) -> float:
        """Convert a duration such as "48h" to the study's unit."""
        try:
            return seconds(text) / SECONDS[self.unit]
        except ValueError as error:
            raise InputError(str(error)) from None

    @property
    def ticks(self) -> float:
        """How many of a table's stored time steps make one of the study's unit."""
        return 1.0 if self.time_unit else DAY

    def steps(self, text: str | None) -> float:
        """Convert a duration to a table's stored time steps. None gives 0."""
        return seconds(text) / SECONDS[self.time_unit or "seconds"] if text else 0.0

    @property
    def horizon_span(self) -> float | None:
        """The horizon in the study's unit, if there is one."""
        return self.span(self.horizon) if self.horizon else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.outcome == "survival" and not self.horizon:
            raise ValueError('a survival outcome needs a horizon, such as  horizon = "5y"')
        if (self.competing or self.censored) and self.outcome not in ("binary", "survival"):
            raise ValueError("competing and censored are for a survival or a binary outcome.")
        labels = [label.lower() for label in (self.positive, *self.competing, *self.censored) if label]
        if len(set(labels)) < len(labels):
            raise ValueError("a label can be only one of positive, competing and censored.")
        if self.censored and self.outcome == "binary":
            raise ValueError('censored  needs  outcome = "survival". A censored binary label is blank.')
        if 0 in (self.horizon_span, self.lookback and self.span(self.lookback)):
            raise ValueError("horizon and lookback must be longer than 0.")
        if self.time_unit and (self.timezone or self.as_of):
            raise ValueError("timezone and as_of are for dates, but time_unit says that times are numbers.")
        if self.timezone and self.timezone not in (zones := available_timezones()):
            raise ValueError(f'unknown timezone "{self.timezone}".{suggestion(self.timezone, zones)}')
        return self


def within(study: Path, model: str) -> str:
    """Return the full path of `model` if it is a folder of weights in the study, or else `model` itself."""
    return str((study / model).resolve()) if (study / model).is_dir() else model


class Llm(Section):
    """The [llm] table. `llm.choice.choose_llm` weighs it against a command's flags."""

    backend: Literal["vllm", "transformers", "none"] | None = None
    model: str | None = None
    url: str | None = None
    hosts: Names = ()
    ca_file: str | None = None


class Variables(Section):
    """The [variables] table: those that a pipeline must, must not or may use."""

    require: Names = ()
    exclude: Names = ()
    allow: Names = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := set(self.exclude) & {*self.require, *self.allow}:
            raise ValueError(f'"{min(both)}" is excluded, so it cannot also be required or allowed.')
        return self


class ModelKeys(Section):
    learners: Names | None = None


class Holdout(Section):
    by: Literal["random", "latest", "site"] = "random"
    sites: Names = ()


class Report(Section):
    subgroups: Names = ()


class Retrain(Section):
    promote: Literal["manual", "auto"] = "manual"
    keep: int = Field(default=10, ge=1)
    ignore: Names = ()


class Cluster(Section):
    address: str | None = None


class TrajectoryKeys(Section):
    """The [trajectory] table. None leaves a value to the model's preset."""

    chunk_tokens: int | None = Field(default=None, ge=100)
    summary_characters: int | None = Field(default=None, ge=60)
    chunk_events: int | None = Field(default=None, ge=1, le=50)
    findings: Names = ()
    embedder: str | None = None
    runs: int = Field(default=4, ge=1, le=32)
    temperature: float = Field(default=1.5, ge=0, le=2)
    neighbours: tuple[PositiveInt, ...] = Field(default=(5, 10, 15), min_length=1)
    validation: float = Field(default=0.2, gt=0, le=0.4)
    test: float = Field(default=0.2, gt=0, le=0.4)
    baseline_tokens: int | None = Field(default=None, ge=100)
    seed: int = Field(default=0, ge=0)
    extracted: str | None = None  # the LLM whose findings join the events


class Config(Section):
    """The whole of dal.toml, with the checks that span its tables."""

    data: str = "."
    task: Task = Task()
    cohort: Cohort
    events: tuple[Events, ...] = ()
    llm: Llm = Llm()
    variables: Variables = Variables()
    model: ModelKeys = ModelKeys()
    holdout: Holdout = Holdout()
    report: Report = Report()
    retrain: Retrain = Retrain()
    cluster: Cluster = Cluster()
    trajectory: TrajectoryKeys = TrajectoryKeys()

    @property
    def sources(self) -> list[Source]:
        """Every file or query that the study reads."""
        return [source for table in (self.cohort, *self.events) for source in table.sources]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.events and not self.cohort.static:
            raise ValueError("there is nothing to predict from. Add an [[events]] table, or static columns.")
        if self.task.outcome == "survival" and not (self.cohort.followup or self.cohort.outcome):
            raise ValueError("a survival outcome needs  followup  in [cohort], or a [cohort.outcome].")
        if self.cohort.outcome:
            if self.task.outcome not in ("binary", "survival") or self.task.positive:
                raise ValueError(
                    "[cohort.outcome] gives a binary or survival label of 0 or 1. Correct [task]."
                )
            if self.task.competing or self.task.censored:
                raise ValueError("a derived outcome has no labels to list in [task]. Use [cohort.competing].")
            if not self.task.horizon:
                raise ValueError('[cohort.outcome] needs a horizon in [task], such as  horizon = "365d"')
            self._check_case_control(self.cohort.outcome)
        if self.holdout.by == "site" and not (self.holdout.sites and self.cohort.site):
            raise ValueError("a holdout by site needs  sites  in [holdout] and  site  in [cohort].")
        if self.holdout.sites and self.holdout.by != "site":
            raise ValueError('sites in [holdout] needs  by = "site"')
        if len({table.model_dump_json() for table in self.events}) < len(self.events):
            raise ValueError("an [[events]] table is listed twice. Remove one.")
        features = [(table, (*table.columns, table.value, table.text)) for table in self.events]
        for table, names in ((self.cohort, self.cohort.static), *features):
            hindsight = self.cohort.hindsight(table)
            for name in names:
                if name and folded(name) in hindsight:
                    key = "static" if table is self.cohort else "[[events]]"
                    raise ValueError(f'"{name}" is the outcome. Take it out of {key}.')
        return self

    def _check_case_control(self, outcome: OutcomeEvent) -> None:
        horizon = self.task.steps(self.task.horizon)
        if (outcome.gap or outcome.followup or self.cohort.match) and self.task.outcome != "binary":
            raise ValueError("[cohort.match], and an outcome's gap or followup, need a binary outcome.")
        if self.task.steps(outcome.gap) >= horizon:
            raise ValueError("gap in [cohort.outcome] must be shorter than the horizon.")
        if outcome.followup and self.task.steps(outcome.followup) < horizon:
            raise ValueError("followup in [cohort.outcome] must be at least the horizon.")

    @property
    def censors_blank_labels(self) -> bool:
        """Whether a binary outcome's samples that were lost before the horizon count while followed."""
        task, cohort = self.task, self.cohort
        followed = cohort.followup or (cohort.outcome and not cohort.outcome.followup)
        case_control = task.prevalence or cohort.match
        return bool(task.outcome == "binary" and task.horizon and followed and not case_control)

    @property
    def hides_same_day_notes(self) -> bool:
        """Whether notes from the day of the prediction are hidden, as by default in a matched cohort."""
        return self.task.same_day_notes == "hidden" or bool(
            self.cohort.match and not self.task.same_day_notes
        )

    def for_notes(self) -> "Config":
        """Return the config for a reader of notes, which hides the day's own notes by default.

        The report of the index exam would give the answer away.
        """
        task = self.task.model_copy(update={"same_day_notes": self.task.same_day_notes or "hidden"})
        plain = self.trajectory.model_copy(update={"extracted": None})  # it must not read its own findings
        return self.model_copy(update={"task": task, "trajectory": plain})

    def spelled_like(self, current: "Config") -> "Config":
        """Return this config's meaning, with the files found and spelled as `current` says."""
        events = tuple(_respelled(table, _counterpart(table, self, current)) for table in self.events)
        task = self.task.model_copy(update={"as_of": current.task.as_of})
        if not task.time_unit:
            task = task.model_copy(update={"timezone": current.task.timezone or task.timezone})
        cohort = _respelled(self.cohort, current.cohort)
        return self.model_copy(
            update={
                "data": current.data,
                "task": task,
                "cohort": cohort,
                "events": events,
                "llm": current.llm,
            }
        )


S = TypeVar("S", bound=Source)


def _respelled(table: S, like: Source) -> S:
    update = {key: getattr(like, key) for key in Source.model_fields}
    if isinstance(table, Query) and isinstance(like, Query):
        update["tables"] = table.tables | {
            name: like.tables[name] for name in table.tables if name in like.tables
        }
    for key in DERIVING:
        if (part := getattr(table, key, None)) and (theirs := getattr(like, key)):
            update[key] = _respelled(part, theirs)
    return table.model_copy(update=update)


def _counterpart(table: Events, frozen: Config, current: Config) -> Events:
    """The table of `current` that stands for `table`: at the same path, or else with the same columns."""

    def meaning(each: Events) -> dict[str, Any]:
        return each.model_dump(exclude={*Source.model_fields, "tables", "dictionary", "gap"})

    places = {(each.path, each.sheet) for each in frozen.events}
    in_place = [each for each in current.events if (each.path, each.sheet) == (table.path, table.sheet)]
    if in_place:
        return next((each for each in in_place if meaning(each) == meaning(table)), in_place[0])
    kept = {(each.path, each.sheet) for each in current.events}
    lost = [each for each in frozen.events if (each.path, each.sheet) not in kept]
    lost = [each for each in lost if meaning(each) == meaning(table)]
    moved = [each for each in current.events if (each.path, each.sheet) not in places]
    moved = [each for each in moved if meaning(each) == meaning(table)]
    return moved[lost.index(table)] if len(moved) == len(lost) else table


def load_config(folder: Path) -> Config:
    """Read and validate the folder's dal.toml. An error names the first bad key."""
    path = folder / "dal.toml"
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise InputError(
            f"{folder} has no dal.toml.\nName the study's folder with -C, or draft one with  dal init FILE..."
        ) from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        plain = {
            "missing": "this is required. Add it.",
            "tuple_type": 'this must be a list: ["a", "b"], or [[events]] in double brackets.',
            "model_type": "this must be a table, with its name in single brackets.",
        }
        reason = plain.get(first["type"]) or re.sub("^Value error, ", "", first["msg"])
        raise InputError(f"dal.toml{', ' if place else ''}{place}: {reason}") from None
