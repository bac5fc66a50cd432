"""Warnings that know what they are about, and which of their numbers count patients."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pydantic_core import CoreSchema

UNTYPED = "untyped"  # the code of a warning of which only the text is known


@dataclass(frozen=True)
class Share:
    """A count among a total, printed as "3 of 278"."""

    some: int
    of: int

    def __format__(self, spec: str) -> str:
        return f"{self.some:{spec}} of {self.of:{spec}}"


Part = str | int | Share


@dataclass(frozen=True)
class NoticeRecord:
    """A notice's code and parts, as a release keeps them for its report."""

    code: str
    parts: tuple[Part, ...]


class Notice(str):
    """A warning: a string to print and to store, which also has a `code` and knows its counts.

    Give each count of patients or rows as a part of its own, so that a report can mask a small one:

        Notice("blank_labels", Share(blank, total), " labels are blank.")

    `names` ends the text, after a colon. It may hold words from a record, so a report leaves it out.
    """

    code: str
    parts: tuple[Part, ...]
    names: str

    def __new__(cls, code: str, *parts: Part, names: str = "") -> Self:
        """Join the parts into the text."""
        text = "".join(part if isinstance(part, str) else f"{part:,}" for part in parts)
        notice = super().__new__(cls, f"{text}: {names}." if names else text)
        notice.code, notice.parts, notice.names = code, parts, names
        return notice

    def __getnewargs_ex__(self) -> tuple[tuple[Part, ...], dict[str, str]]:
        return (self.code, *self.parts), {"names": self.names}

    @classmethod
    def of(cls, text: str) -> "Notice":
        """Return the notice itself, or an untyped one for a plain string, such as one read from JSON."""
        return text if isinstance(text, Notice) else cls(UNTYPED, text)

    def after(self, *parts: Part) -> "Notice":
        """Return this notice with `parts` in front of it."""
        return Notice(self.code, *parts, *self.parts, names=self.names)

    @property
    def record(self) -> NoticeRecord:
        """The code and the parts, without the names."""
        return NoticeRecord(self.code, self.parts)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> "CoreSchema":
        """Keep a notice whole in a model's field, and write it to JSON as its text."""
        from pydantic_core import core_schema

        def keep(value: object, as_text: core_schema.ValidatorFunctionWrapHandler) -> Notice:
            return value if isinstance(value, Notice) else cls.of(as_text(value))

        return core_schema.no_info_wrap_validator_function(keep, core_schema.str_schema())
