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


def consult(desk: AgentContext) -> list[Edit]:
    """Leaves advice in the search's state. The edits add the constructs that names alone did not give."""
    _advise(desk)
    profile = desk.harness.profile
    known = formulary.match(profile)
    claimed = _recognised(desk, known)
    # Two variables that are both said to be one concept would be mixed under a published name.
    found = [match for match in claimed if sum(other.concept == match.concept for other in claimed) == 1]
    why = f"Published constructs that use {', '.join(sorted({match.concept for match in found}))}."
    return [
        desk.search.referee.best.placed(edit.model_copy(update={"why": why}))
        for edit in formulary.edits((*known, *found), profile, known)
    ]


def _recognised(desk: AgentContext, known: formulary.Matches) -> list[formulary.ConceptMatch]:
    """A variable is offered only the missing concepts that its values fit, so every answer is checked."""
    names, concepts = {match.variable.name for match in known}, {match.concept for match in known}
    rng, size = desk.search.random("concepts"), min(max(desk.preset.variables // 3, 1), 8)
    offers = []
    for variable in briefing.usable(desk.harness.profile):
        if variable.name not in names and _WORD.search(f"{variable.name} {variable.description or ''}"):
            fits = [
                (name, fit)
                for name, fit in formulary.fitting(variable).items()
                if fit.concept not in concepts
            ]
            if fits:
                offers.append((briefing.card(variable), dict(rng.sample(fits, len(fits)))))
        if len(offers) == 2 * desk.preset.edits * size:  # the best covered, for about the price of one step
            break
    rng.shuffle(offers)
    questions, asked = [], []
    while offers:
        lines = [
            f"variable_{i}: {card}\nChoices: none; {'; '.join(fits)}"
            for i, (card, fits) in enumerate(offers[:size], 1)
        ]
        count = desk.fitting(lines, 0.7)
        page = {f"variable_{i}": fits for i, (_, fits) in enumerate(offers[:count], 1)}
        # Small models favour the first choice, so that is the harmless one.
        output = create_model("Concepts", **{key: one_of(["none", *fits]) for key, fits in page.items()})
        questions.append(Question(output, {"variables": lines[:count]}))
        asked.append(page)
        offers = offers[count:]
    replies = desk.ask("concepts", questions, temperature=0) if questions else []
    return [
        page[key][answer]
        for page, reply in zip(asked, replies, strict=True)
        for key, answer in reply or ()
        if answer != "none"
    ]


def _advise(desk: AgentContext) -> None:
    variables = briefing.usable(desk.harness.profile)
    cards = [briefing.card(variable) for variable in variables]
    questions = []
    while cards:
        count = desk.fitting(cards, 0.7)
        names = [variable.name for variable in variables[:count]]
        desk.search.random("consultant", len(cards)).shuffle(names)
        output = create_model(
            "Advice",
            __base__=Advice,
            task=desk.text(0.15),
            cleaning=desk.text(0.15),
            features=desk.text(0.35),
            validation=desk.text(0.1),
            models=desk.text(0.15),
            variables=list_of(one_of(names), 1, max(min(count, desk.preset.variables) // 2, 1)),
        )
        questions.append(Question(output, {"variables": cards[:count]}, {"rows": _rows(desk, names)}))
        cards, variables = cards[count:], variables[count:]
    pages = [advice for advice in desk.ask("consultant", questions) if advice]
    if not pages:
        return
    state, first = desk.search.state, pages[0]
    lines = [f"Task: {first.task}", f"Features: {first.features}", f"Models: {first.models}"]
    lines += [f"Features: {page.features}" for page in pages[1:]]
    lines += [f"Validation: {first.validation}", *(f"Cleaning: {page.cleaning}" for page in pages)]
    state.advice = [one_line(line) for line in lines]
    ranked = zip_longest(*(page.variables for page in pages))
    state.key_variables = list(dict.fromkeys(name for rank in ranked for name in rank if name))
    desk.search.note("advice", "\n".join(state.advice))


def _rows(desk: AgentContext, names: list[str]) -> list[str]:
    """A few events, each from whichever sample: no identifier, date or free text."""
    events = desk.harness.features.events.filter(pl.col("code").is_in(names), pl.col("value").is_not_null())
    rows = events.sample(min(events.height, 8), seed=desk.search.seed).select("ago", "code", "value")
    return [f"{ago:.4g}, {quoted(code[:120])}, {value:.4g}" for ago, code, value in rows.iter_rows()]
