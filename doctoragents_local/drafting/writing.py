"""Lines of TOML, in which a name from a file stays a name, in a value and in a comment."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

WIDTH = 100


def quoted(text: str) -> str:
    """Write text as a TOML string."""
    plain = (
        f"\\{each}" if each in '"\\' else each if each.isprintable() else f"\\U{ord(each):08X}"
        for each in text
    )
    return f'"{"".join(plain)}"'


def listed(names: Iterable[str]) -> str:
    """Write names as TOML strings, separated by commas."""
    return ", ".join(map(quoted, names))


@dataclass
class Page:
    """A part of the draft, with the questions and guesses in it."""

    lines: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)  # the study cannot run until these are answered
    guesses: list[str] = field(default_factory=list)
    dictionaries: set[str] = field(default_factory=set)  # the paths that its tables name as such

    def table(self, heading: str) -> None:
        """Start a TOML table."""
        self.lines += ["", heading]

    def key(self, key: str, value: str | bool, *, on: bool = True) -> None:
        """Write a key, commented out unless it is `on`."""
        spelled = quoted(value) if isinstance(value, str) else str(value).lower()
        self.lines.append(f"{'' if on else '# '}{key} = {spelled}")

    def comment(self, text: str, indent: str = "") -> None:
        """Write a wrapped comment."""
        text = "".join(each if each.isprintable() else " " for each in text)
        self.lines += [f"{indent}# {line}" for line in textwrap.wrap(text, WIDTH, break_on_hyphens=False)]

    def ask(self, question: str) -> None:
        """Write a question that a person must answer."""
        self.questions.append(question)
        self.comment(f"TO DO: {question}")

    def guess(self, guess: str) -> None:
        """Write a guess that a person should check."""
        self.guesses.append(guess)
        self.comment(f"CHECK: {guess}")

    def names(self, key: str, sure: list[str], doubtful: dict[str, list[str]]) -> None:
        """Write a list in which each doubtful group is one line, to turn on by taking its # away."""
        self.lines.append(f"{key} = [")
        for at, name in enumerate(map(quoted, sure)):
            if not at or len(self.lines[-1]) + len(name) > WIDTH:
                self.lines.append(" ")
            self.lines[-1] += f" {name},"
        for why, names in doubtful.items():
            if names:
                self.comment(why, "  ")
                self.lines.append(f"  # {listed(names)},")
        self.lines.append("]")

    def left_out(self, groups: dict[str, list[str]]) -> None:
        """Say which columns were left out, and why."""
        for why, names in groups.items():
            if names:
                self.comment(f"Left out, as {why}: {listed(names)}")
