"""A pipeline, and an edit to it."""

import builtins
import difflib
import keyword
import re
from collections.abc import Container
from functools import lru_cache
from importlib.resources import files
from itertools import count
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from doctoragents_local.pipeline.descriptions import Description
from doctoragents_local.pipeline.source import Module, SourceError

Stage = Literal["features", "model"]
STAGES: tuple[Stage, ...] = ("features", "model")

parsed = lru_cache(maxsize=64)(Module.parse)


def library(stage: Stage) -> Module:
    """Return the built-in definitions that a file of this stage can draw on."""
    return parsed((files("doctoragents_local.pipeline.builtin") / f"{stage}.py").read_text(encoding="utf-8"))


class Edit(BaseModel):
    """Adds, replaces or removes one function."""

    model_config = ConfigDict(frozen=True)

    stage: Stage
    action: Literal["add", "replace", "remove"]
    name: str
    form: Literal["spec", "code"] = "spec"
    source: str = ""
    why: str = ""
    # Of the columns that it writes. Records of trials leave them out: an accepted edit's are its pipeline's.
    descriptions: tuple[Description, ...] = Field(default=(), exclude=True)

    @property
    def title(self) -> str:
        """The edit in a few words, such as `add ratios in features.py`."""
        return f"{self.action} {self.name} in {self.stage}.py"


class Pipeline(BaseModel):
    """The source of features.py and model.py, and what is known of their functions."""

    model_config = ConfigDict(frozen=True)

    features: str
    model: str
    # Functions written as code by an LLM or a user, which never run unconfined.
    coded: frozenset[tuple[Stage, str]] = frozenset()
    # Feature functions that carry a variable which the study requires.
    pinned: frozenset[str] = frozenset()
    # By feature function, for those that were written from specs or by the formulary.
    descriptions: dict[str, tuple[Description, ...]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        """Descriptions are left out: with others, or none, a pipeline predicts the same."""
        return self.features, self.model, self.coded, self.pinned

    def module(self, stage: Stage) -> Module:
        """Return features.py or model.py, parsed."""
        return parsed(self.features if stage == "features" else self.model)

    def built_in(self, name: str) -> bool:
        """Return whether this feature function came with `dal`, and no edit has replaced it.

        Only such functions read the library's lists of variables. Their text may be an earlier version's.
        """
        built_in = library("features")
        if name not in built_in.functions or ("features", name) in self.coded:
            return False
        return any(used.isupper() for used in self.module("features").block(name).uses & built_in.names)

    def editable(self, stage: Stage) -> list[str]:
        """Return the functions that an edit may replace or remove."""
        return [n for n in self.module(stage).functions if stage == "model" or n not in self.pinned]

    def placed(self, edit: Edit) -> Edit:
        """Return the edit, renamed if it would add a function under a name that is taken."""
        taken = self.module(edit.stage).names | library(edit.stage).names
        if edit.action != "add" or (name := free_name(edit.name, taken)) == edit.name:
            return edit
        source = re.sub(rf"^def {re.escape(edit.name)}\b", f"def {name}", edit.source, count=1, flags=re.M)
        return edit.model_copy(update={"name": name, "source": source})

    def edited(self, edit: Edit) -> Self:
        """Return the pipeline after this edit. An edit that breaks the contract is a `SourceError`."""
        old = self.module(edit.stage)
        if edit.action != "add" and edit.name not in self.editable(edit.stage):
            raise SourceError(f"{edit.name} is not a function of {edit.stage}.py that may change.")
        others = [name for name in old.functions if name != edit.name]
        if edit.action == "remove":
            if not others:
                raise SourceError(f"{edit.name} is the only function of {edit.stage}.py.")
            return self._with(edit.stage, old.keeping(others), coded=False)
        addition = _apart(edit.source, old, library(edit.stage))
        if addition.functions != [edit.name]:
            raise SourceError(f"Define one function, {edit.name}. The names of helpers start with _.")
        new = _with_library(edit.stage, old.merged(addition)).keeping([*others, edit.name])
        if changed := [name for name in others if new.unit(name) != old.unit(name)]:
            raise SourceError(f"This redefines a name that {changed[0]} uses. Give your helper another name.")
        result = self._with(edit.stage, new, coded=edit.form == "code")
        if edit.form == "code" or not edit.descriptions:
            return result
        return result.model_copy(
            update={"descriptions": result.descriptions | {edit.name: edit.descriptions}}
        )

    def joined(self, stage: Stage, source: str) -> Self:
        """Return the pipeline with a user's own file merged in. Its functions replace their namesakes."""
        addition = _apart(source, self.module(stage), library(stage))
        if not addition.functions:
            raise SourceError("It defines no function.")
        new = self.module(stage).merged(addition)
        return self._with(stage, new.keeping(new.functions), coded=True)

    def fingerprint(self, edit: Edit) -> str:
        """Return a key that is equal for edits with the same effect. Call it on the edited pipeline."""
        target = "" if edit.action == "add" else edit.name
        code = "" if edit.action == "remove" else self.module(edit.stage).fingerprint(edit.name)
        return f"{edit.stage}:{target}:{code}"

    def diff(self, new: "Pipeline") -> str:
        """Return a unified diff from this pipeline to the new one."""
        return "".join(
            line
            for stage in STAGES
            for line in difflib.unified_diff(
                getattr(self, stage).splitlines(keepends=True),
                getattr(new, stage).splitlines(keepends=True),
                f"{stage}.py",
                f"{stage}.py",
                n=1,
            )
        )

    def _with(self, stage: Stage, new: Module, *, coded: bool) -> Self:
        old = self.module(stage)
        same = {n for n in new.functions if n in old.functions and new.unit(n) == old.unit(n)}
        marks = {(s, n) for s, n in self.coded if s != stage or n in same}
        marks |= {(stage, n) for n in new.functions if coded and n not in same}
        kept = {n: each for n, each in self.descriptions.items() if stage == "model" or n in same}
        return self.model_copy(update={stage: new.source, "coded": frozenset(marks), "descriptions": kept})


def free_name(name: str, taken: Container[str]) -> str:
    """Return the name, with a number if it is taken or would hide a keyword or a built-in."""
    candidates = (name if i == 1 else f"{name}_{i}" for i in count(1))
    return next(n for n in candidates if not (n in taken or keyword.iskeyword(n) or hasattr(builtins, n)))


def _apart(source: str, *modules: Module) -> Module:
    """The source, with each helper renamed that would take the place of another one in these modules."""
    theirs = {name: b.text for module in reversed(modules) for b in module.blocks for name in b.defines}
    while True:
        own = parsed(source)
        helpers = (
            n
            for b in own.blocks
            for n in sorted(b.defines)
            if n[0] == "_" and theirs.get(n, b.text) != b.text
        )
        if (name := next(helpers, None)) is None:
            return own
        renamed = re.sub(rf"(?<![\w.]){re.escape(name)}\b", free_name(name, {*theirs, *own.names}), source)
        if name in parsed(renamed).names:
            raise SourceError(f"The name {name} is taken. Choose another.")
        source = renamed


def _with_library(stage: Stage, module: Module) -> Module:
    """With the built-in imports and helpers that the module does not define itself, ahead of its own."""
    defined = module.names
    missing = [b for b in library(stage).blocks if b.kind != "function" and not b.defines & defined]
    return Module(module.doc, (*missing, *module.blocks))
