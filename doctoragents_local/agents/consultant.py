"""The Consultant reads the variables a page at a time, advises the other roles and applies the formulary."""

import re
from itertools import zip_longest

import polars as pl
from pydantic import BaseModel, create_model

from doctoragents_local.agents import briefing
from doctoragents_local.agents.context import AgentContext, Question, one_line, quoted
from doctoragents_local.agents.proposals import list_of, one_of
from doctoragents_local.pipeline import formulary
from doctoragents_local.pipeline.pipeline import Edit

_WORD = re.compile(r"[^\W\d_]{2}")  # without one, as in "v17" or "50912", there is nothing to recognise


class Advice(BaseModel):
    task: str
    cleaning: str
    features: str
    validation: str
    models: str
    variables: list[str]


def consult(context: AgentContext) -> list[Edit]:
    """Put advice in the search's state, and return edits for constructs that names alone did not give."""
    _advise(context)
    profile = context.validator.profile
    known = formulary.match(profile)
    claimed = _recognised(context, known)
    # Two variables that are both said to be one concept would be mixed under a published name.
    found = [match for match in claimed if sum(other.concept == match.concept for other in claimed) == 1]
    why = f"Published constructs that use {', '.join(sorted({match.concept for match in found}))}."
    return [
        context.search.selector.best.placed(edit.model_copy(update={"why": why}))
        for edit in formulary.edits((*known, *found), profile, known)
    ]


def _recognised(context: AgentContext, known: formulary.Matches) -> list[formulary.ConceptMatch]:
    """Ask which concept each unmatched variable is. It is offered only those that its values fit."""
    names, concepts = {match.variable.name for match in known}, {match.concept for match in known}
    rng, size = context.search.random("concepts"), min(max(context.preset.variables // 3, 1), 8)
    offers = []
    for variable in briefing.usable(context.validator.profile):
        if variable.name not in names and _WORD.search(f"{variable.name} {variable.description or ''}"):
            fits = [
                (name, fit)
                for name, fit in formulary.fitting(variable).items()
                if fit.concept not in concepts
            ]
            if fits:
                offers.append((briefing.card(variable), dict(rng.sample(fits, len(fits)))))
        if (
            len(offers) == 2 * context.preset.edits * size
        ):  # the best covered, for about the price of one step
            break
    rng.shuffle(offers)
    questions, asked = [], []
    while offers:
        lines = [
            f"variable_{i}: {card}\nChoices: none; {'; '.join(fits)}"
            for i, (card, fits) in enumerate(offers[:size], 1)
        ]
        count = context.fitting(lines, 0.7)
        page = {f"variable_{i}": fits for i, (_, fits) in enumerate(offers[:count], 1)}
        # Small models favour the first choice, so that is the harmless one.
        output = create_model("Concepts", **{key: one_of(["none", *fits]) for key, fits in page.items()})
        questions.append(Question(output, {"variables": lines[:count]}))
        asked.append(page)
        offers = offers[count:]
    replies = context.ask("concepts", questions, temperature=0) if questions else []
    return [
        page[key][answer]
        for page, reply in zip(asked, replies, strict=True)
        for key, answer in reply or ()
        if answer != "none"
    ]


def _advise(context: AgentContext) -> None:
    variables = briefing.usable(context.validator.profile)
    cards = [briefing.card(variable) for variable in variables]
    questions = []
    while cards:
        count = context.fitting(cards, 0.7)
        names = [variable.name for variable in variables[:count]]
        context.search.random("consultant", len(cards)).shuffle(names)
        output = create_model(
            "Advice",
            __base__=Advice,
            task=context.text(0.15),
            cleaning=context.text(0.15),
            features=context.text(0.35),
            validation=context.text(0.1),
            models=context.text(0.15),
            variables=list_of(one_of(names), 1, max(min(count, context.preset.variables) // 2, 1)),
        )
        questions.append(Question(output, {"variables": cards[:count]}, {"rows": _rows(context, names)}))
        cards, variables = cards[count:], variables[count:]
    pages = [advice for advice in context.ask("consultant", questions) if advice]
    if not pages:
        return
    state, first = context.search.state, pages[0]
    lines = [f"Task: {first.task}", f"Features: {first.features}", f"Models: {first.models}"]
    lines += [f"Features: {page.features}" for page in pages[1:]]
    lines += [f"Validation: {first.validation}", *(f"Cleaning: {page.cleaning}" for page in pages)]
    state.advice = [one_line(line) for line in lines]
    ranked = zip_longest(*(page.variables for page in pages))
    state.key_variables = list(dict.fromkeys(name for rank in ranked for name in rank if name))
    context.search.note("advice", "\n".join(state.advice))


def _rows(context: AgentContext, names: list[str]) -> list[str]:
    """A few events, each from whichever sample: no identifier, date or free text."""
    events = context.validator.features.events.filter(
        pl.col("code").is_in(names), pl.col("value").is_not_null()
    )
    rows = events.sample(min(events.height, 8), seed=context.search.seed).select("ago", "code", "value")
    return [f"{ago:.4g}, {quoted(code[:120])}, {value:.4g}" for ago, code, value in rows.iter_rows()]
