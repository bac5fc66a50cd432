"""The tables of `dal.toml` that name files: where rows come from, and what their columns mean."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from doctoragents_local.data.durations import seconds
from doctoragents_local.data.names import folded, literal, suggestion


def _duration(text: str) -> str:
    seconds(text)
    return text


Duration = Annotated[str, AfterValidator(_duration)]
Name = Annotated[str, Field(min_length=1)]
Column = Annotated[Name, AfterValidator(literal)]
_DISTINCT = AfterValidator(lambda names: tuple(dict.fromkeys(names)))
Names = Annotated[tuple[Name, ...], _DISTINCT]
Columns = Annotated[tuple[Column, ...], _DISTINCT]


def optional(default: Any) -> Any:
    """Define a key that is written out only when it is used, so that it changes no other study's hashes."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Section(BaseModel):
    """A table of dal.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(key, cls.model_fields) or f" The keys are {', '.join(cls.model_fields)}."
                raise ValueError(f'unknown key "{key}".{hint}')
        return given


class Source(Section):
    """Where a table is and how its files are spelled, but nothing about what it means."""

    path: Name
    sheet: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    fill_subject: bool | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f'unknown encoding "{name}". Try "utf-8", "cp1252" or "utf-16".') from None
        return codecs.lookup(name).name


Place = Annotated[Source, BeforeValidator(lambda given: {"path": given} if isinstance(given, str) else given)]
Patterns = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    Field(min_length=1),
]
Standard = Literal["meds", "omop", "fhir"]
DERIVING = ("outcome", "competing", "end")  # the tables within [cohort] from which labels are derived


class Query(Source):
    """A table that may be computed from its files."""

    query: Name | None = None
    tables: dict[Name, Place] = {}

    @property
    def sources(self) -> tuple[Source, ...]:
        """Everything that is read to make this table."""
        return (self, *self.tables.values())

    @model_validator(mode="after")
    def _tables_are_queried(self) -> Self:
        if self.tables and not self.query:
            raise ValueError("tables  is for a  query. Add one, or remove it.")
        if "data" in map(str.lower, self.tables):
            raise ValueError('in a query, "data" is the table at  path. Give this one another name.')
        return self


class Dictionary(Query):
    """A table that describes codes, and may give their units."""

    format: Literal["redcap"] | None = None
    code: Column = "code"
    description: Column = "description"
    unit: Column | None = None


class Rows(Query):
    """A table of subjects and times."""

    format: Standard | None = None
    where: dict[Column, Patterns] = {}
    subject: Column = "subject_id"
    time: Column = "time"

    @model_validator(mode="before")
    @classmethod
    def _decimal_point(cls, given: Any) -> Any:
        typed = isinstance(given, dict) and given.get("format") in ("meds", "fhir")
        return {"decimal": "."} | given if typed else given


class Index(Section):
    """[cohort.index]: predictions are made at an offset from an index event."""

    pick: Literal["first", "each"] = "first"
    offset: Duration | None = None
    until: Column | Literal[False] | None = None


class OutcomeEvent(Rows):
    """[cohort.outcome] or [cohort.competing]: the events from which labels are derived."""

    washout: Duration | None = None
    complete: bool = False
    gap: Duration | None = None
    followup: Duration | None = None
    history: Duration | None = None


class End(Rows):
    """[cohort.end]: when each subject's follow-up ends."""

    strict: bool = optional(False)


class Match(Section):
    """[cohort.match]: how controls are matched to cases."""

    controls: int = Field(default=10, ge=1)
    on: Column | None = None
    within: Duration = "3mo"


class Cohort(Rows):
    """[cohort]: who is predicted for, when, and with what outcome."""

    time: Column = "prediction_time"
    label: Column = "label"
    followup: Column | None = None
    followup_from: Literal["time", "entry", "zero"] | None = optional(None)
    static: Columns = ()
    group: Column | None = None
    site: Column | None = None
    comparator: Column | None = None
    dictionary: Dictionary | None = None
    index: Index | None = None
    outcome: OutcomeEvent | None = None
    competing: OutcomeEvent | None = optional(None)
    end: End | None = None
    match: Match | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        """Every table that is read to make the cohort and its labels."""
        parts = (self.dictionary, self.outcome, self.competing, self.end)
        return (*super().sources, *(source for part in parts if part for source in part.sources))

    @property
    def grouping(self) -> str | None:
        """The column that is read as the group. Matching replaces it with the matched sets."""
        return self.match.on if self.match else self.group

    @property
    def until(self) -> str | None:
        """The column that says when a subject stopped being at risk, if [cohort.index] names one."""
        return (self.index.until or None) if self.index else None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any) -> Any:
        """An outcome, competing event or end without a path of its own lies in the cohort's table."""
        if not isinstance(given, dict):
            return given
        given = {"time": "time" if given.get("format") else "prediction_time"} | given
        shared = {key: given[key] for key in Rows.model_fields if key in given and key != "where"}
        parts = {key: part for key in DERIVING if isinstance(part := given.get(key), dict)}
        return given | {key: shared | part for key, part in parts.items() if "path" not in part}

    @model_validator(mode="after")
    def _features_are_features(self) -> Self:
        roles = {"subject": self.subject, "label": self.label, "followup": self.followup}
        for role, column in roles.items():
            if column and folded(column) in map(folded, self.static):
                raise ValueError(
                    f'"{column}" is the {role}, so it cannot be a feature. Take it out of static.'
                )
        if "sample" in self.static:
            raise ValueError('"sample" is reserved. Write "Sample" in static: letter case does not matter.')
        if folded(self.subject) == folded(self.time):
            raise ValueError("subject and time must be different columns.")
        return self

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.match and (self.group or not self.outcome):
            raise ValueError("[cohort.match] needs [cohort.outcome], and its sets take the place of  group.")
        if not self.outcome:
            if self.end or self.competing:
                table = "[cohort.end]" if self.end else "[cohort.competing]"
                raise ValueError(f"{table} is for a derived label. Add [cohort.outcome], or remove it.")
        elif self.label != "label" or self.followup:
            raise ValueError(
                "[cohort.outcome] derives the label and follow-up. Remove  label  and  followup."
            )
        elif self.end and self.outcome.complete:
            raise ValueError("give either [cohort.end] or  complete = true, which says that nobody is lost.")
        if self.competing and (self.competing.gap or self.competing.followup or self.competing.history):
            raise ValueError("gap, followup and history belong in [cohort.outcome], not [cohort.competing].")
        if self.followup_from and not self.followup:
            raise ValueError("followup_from  says where  followup  counts from. Add that, or remove it.")
        return self

    def hindsight(self, table: Rows) -> set[str]:
        """The columns of `table` that tell the outcome, or the end of follow-up, before its time."""
        place = (table.path, table.sheet)
        names = [self.label, self.followup, self.until] if place == (self.path, self.sheet) else []
        for part in (self.outcome, self.competing, self.end):
            if part and (part.path, part.sheet) == place and folded(part.time) != folded(table.time):
                names += [part.time, *part.where]
        return {folded(name) for name in names if name}


class Events(Rows):
    """[[events]]: a long or wide table of timed observations."""

    available: Column | None = None
    gap: Duration | None = None
    code: Column | None = None
    value: Column | None = None
    text: Column | None = None
    unit: Column | None = None
    description: Column | None = None
    columns: Columns = ()
    dictionary: Dictionary | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        """Every table that is read to make these events, with their dictionary."""
        return (*super().sources, *(self.dictionary.sources if self.dictionary else ()))

    @model_validator(mode="before")
    @classmethod
    def _standard_columns(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("format"):
            columns = {key: key for key in ("available", "code", "value", "text", "unit", "description")}
            return columns | given
        return given

    @model_validator(mode="after")
    def _long_or_wide(self) -> Self:
        if self.columns and (self.code or self.value or self.text or self.unit):
            raise ValueError("give either columns (a wide table) or code, value, text and unit (a long one).")
        if not (self.columns or self.code or self.value or self.text):
            raise ValueError("give code (a long table: a row a measurement) or columns (a row a visit).")
        if self.description and not self.code:
            raise ValueError("description  is the column that says what each  code  means. Add  code.")
        return self
