"""The replies in which edits are proposed, bound to the study's real variables, and the edits they make."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, create_model

from doctoragents_local.agents import briefing
from doctoragents_local.agents.briefing import Scope
from doctoragents_local.agents.context import AgentContext, Question, one_line
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.evaluation.trial import Trial
from doctoragents_local.pipeline import specs
from doctoragents_local.pipeline.learners import LEARNERS, SETTINGS, render_learner
from doctoragents_local.pipeline.pipeline import Edit, Stage, free_name, parsed
from doctoragents_local.pipeline.render import feature_edit
from doctoragents_local.pipeline.source import SourceError
from doctoragents_local.pipeline.specs import windows

MODEL_EDITS = 3
ROOMY = 4000  # tokens; a prompt with more room spells out the fields that the schema enforces anyway
Name = Annotated[str, Field(pattern=r"^[a-z]{2,14}(_[a-z0-9]{1,14}){0,2}$")]
_ANGLES: dict[Stage, tuple[str, ...]] = {
    "features": (
        "a ratio or difference that clinicians use",
        "a recent trend",
        "time spent past a clinical threshold",
        "a clinical score of points",
        "an interaction of two variables",
        "the worst value in a window",
    ),
    "model": ("a learner unlike the present ones", "a stronger penalty", "a more flexible learner"),
}


class Proposal(BaseModel):
    edit: Any


def propose(
    context: AgentContext,
    role: str,
    scope: Scope,
    lists: Mapping[str, Sequence[str]],
    *,
    changes: bool,
    remove: str | None = None,
) -> list[Edit | Trial]:
    """Ask for edits. A spec that makes no sense gives a failed trial. Without `changes`, edits only add."""
    rng = context.search.random(role, scope)
    angles = [angle for stage in scope for angle in _ANGLES[stage]]
    rng.shuffle(angles)
    questions = []
    # Features are screened before anything is fitted, so asking for many costs little. Models are not.
    for i in range(context.preset.edits if "features" in scope else min(context.preset.edits, MODEL_EDITS)):
        variables = briefing.offer(context, rng) if "features" in scope else []
        forms = _forms(context, scope, variables, remove if i == 0 else None)
        whole = {
            "scope": scope,
            "kinds": list(forms),
            "estimator": context.validator.outcome.describe(),
            "statistics": get_args(specs.Statistic) if context.room > ROOMY else (),
            "variables": [briefing.card(variable) for variable in variables],
            "angle": angles[i % len(angles)],
        }
        output = create_model("Proposal", __base__=Proposal, edit=(_union(list(forms.values())), ...))
        questions.append(Question(output, whole, lists))
    replies = context.ask(role, questions, temperature=0.8)
    return [_edit(context, scope, reply.edit, changes) for reply in replies if reply]


def code_edit(stage: Stage, why: str, code: str, replaceable: Sequence[str]) -> Edit:
    """Return the edit that adds this function, or replaces its namesake if that is `replaceable`."""
    code = code.strip().removeprefix("```python").strip("`").strip() + "\n"
    try:
        [name] = parsed(code).functions
    except (SourceError, ValueError):
        name = "unnamed"  # the harness says what is wrong, and the Repairer gets to see it
    action: Literal["add", "replace"] = "replace" if name in replaceable else "add"
    return Edit(stage=stage, action=action, name=name, form="code", source=code, why=why)


def _edit(context: AgentContext, scope: Scope, reply: Any, changes: bool) -> Edit | Trial:
    best, why = context.search.selector.best, one_line(reply.why)
    if reply.kind == "remove":
        owner = next(stage for stage in scope if reply.name in best.editable(stage))
        return Edit(stage=owner, action="remove", name=reply.name, why=why)
    stage: Stage = "features" if reply.kind in ("features", "features_code") else "model"
    replaceable = best.editable(stage) if changes else []
    if reply.kind in ("features_code", "model_code"):
        return code_edit(stage, why, reply.code, replaceable)
    name = reply.name
    if stage == "model" and context.search.single_model:
        name = (replaceable := best.editable(stage))[0]
    edit = Edit(stage=stage, action="replace", name=name, why=why)
    if name not in replaceable:
        edit = best.placed(Edit(stage=stage, action="add", name=free_name(name, ()), why=why))
    try:
        if stage == "features":
            added = feature_edit(edit.name, why, reply.features, context.validator.profile)
            return added.model_copy(update={"action": edit.action})
        source = render_learner(edit.name, why, reply.model, context.validator.outcome.estimator)
    except SourceError as error:
        return Trial(edit=edit, verdict="failed", detail=str(error))
    return edit.model_copy(update={"source": source})


def _forms(
    context: AgentContext, scope: Scope, variables: Sequence[Variable], remove: str | None
) -> dict[str, Any]:
    learners = context.search.learners
    fields: dict[str, dict[str, Any]] = {}
    if "features" in scope:
        features = list_of(_feature_type(variables, context.validator.profile), 1, context.preset.features)
        fields["features"] = {"name": Name, "features": features}
    if "model" in scope:
        settings = {key: one_of(values) for key, values in SETTINGS.items()}
        models = [_bound(model, **settings) for name, model in LEARNERS.items() if name in learners]
        fields["learner"] = {"name": Name, "model": _union(models)}
    for stage in scope:
        if context.code and (stage == "features" or learners == LEARNERS.keys()):
            fields[f"{stage}_code"] = {"code": str}  # a length bound would forbid line breaks under xgrammar
    if remove:
        fields["remove"] = {"name": one_of([remove])}
    config = ConfigDict(extra="forbid")
    return {
        kind: create_model(kind, __config__=config, kind=one_of([kind]), why=context.text(0.2), **more)
        for kind, more in fields.items()
    }


def _feature_type(variables: Sequence[Variable], profile: Profile) -> Any:
    numbers = [v.name for v in variables if v.quantiles]
    series = [v.name for v in variables if v.quantiles and not v.static]
    summarised = [v.name for v in variables if v.quantiles or not v.static]
    worded = [v.name for v in variables if v.categories or (v.quantiles and v.distinct <= 10)]
    spans = windows(profile)
    window = {
        "within": one_of(spans) | None,
        "apart": one_of(spans) | None,
        "before": one_of([0, *spans[:-1]]),
    }
    kinds = []
    if summarised:
        kinds.append(_bound(specs.Summary, variable=one_of(summarised), **window))
        term = _bound(specs.Term, variable=one_of(summarised), **window)
        kinds.append(_bound(specs.Combination, left=term, right=term))
    if series:
        kinds.append(_bound(specs.Beyond, variable=one_of(series), **window))
    if len(series) > 1:
        kinds.append(_bound(specs.Paired, variable=one_of(series), other=one_of(series), **window))
    if worded:
        kinds.append(_bound(specs.Category, variable=one_of(worded), **window))
    if len(numbers) > 1:
        rule = _bound(specs.Rule, variable=one_of(summarised))
        kinds.append(_bound(specs.Points, rules=list_of(rule, 2, min(2 * len(summarised), 12)), **window))
    return _union(kinds or [_bound(specs.Category, variable=one_of([v.name for v in variables]), **window)])


def _bound(model: type[BaseModel], **types: Any) -> type[BaseModel]:
    """The model, with narrower types for those of the fields that it has."""
    fields: dict[str, Any] = {
        name: (kind, model.model_fields[name].default)
        for name, kind in types.items()
        if name in model.model_fields
    }
    return create_model(model.__name__, __base__=model, **fields)


def one_of(values: Sequence[object]) -> Any:
    """Return the type that allows only these values."""
    return Literal[tuple(values)]


def list_of(kind: Any, least: int, most: int) -> Any:
    """Return the type of a list with `least` to `most` items of this kind."""
    return Annotated[list[kind], Field(min_length=least, max_length=most)]


def _union(kinds: Sequence[Any]) -> Any:
    return reduce(or_, kinds)
