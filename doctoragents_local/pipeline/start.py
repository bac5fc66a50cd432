"""The built-in starting pipeline, fitted to a cohort's size, time span and sparsity. It never sees labels."""

import ast
import math
from collections.abc import Collection, Iterator, Sequence
from pprint import pformat
from typing import Literal

from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.errors import InputError
from doctoragents_local.pipeline import formulary
from doctoragents_local.pipeline.descriptions import Description, during, named, sentence, summarised, whether
from doctoragents_local.pipeline.learners import (
    Boosting,
    Estimator,
    Forest,
    Learner,
    Linear,
    Sparse,
    render_learner,
)
from doctoragents_local.pipeline.pipeline import Pipeline, library
from doctoragents_local.pipeline.source import Module
from doctoragents_local.pipeline.specs import Statistic

MIN_SAMPLES = 5  # a variable seen in fewer cannot be learned from
MAX_VARIABLES = 1000  # the best covered; the agents can still reach the others
MAX_WORDS = 1000

# The functions of builtin/features.py that summarise a variable: how their labels start, and the statistic.
_SUMMARIES: dict[str, dict[str, Statistic]] = {
    "latest": {"last": "last"},
    "summary_level": {"first": "first", "mean": "mean", "min": "min", "max": "max", "sd": "sd"},
    "summary_trend": {"slope": "slope", "change": "change"},
    "summary_counts": {"count": "count"},
    "summary_recency": {"time since": "time_since_last"},
}
_RECENT: tuple[Statistic, ...] = ("mean", "min", "max")


def starting_pipeline(
    profile: Profile, estimator: Estimator, learners: Collection[str], required: Collection[str] = ()
) -> Pipeline:
    """Return the built-in features, the formulary's constructs and the allowed learners for a cohort."""
    variables, constants, filled, useful = _built_in(profile, required)
    pinned = [
        name
        for name in useful
        if not name.startswith("summary_") and any(repr(r) in filled.unit(name) for r in required)
    ]
    width = len(variables) + 10 * len(constants["_SERIES"])
    members = _members(profile.samples, len(variables), width, learners)
    models = library("model").merged(
        Module.parse("".join(render_learner(name, *member, estimator) for name, member in members.items()))
    )
    pipeline = Pipeline(
        features=filled.keeping(useful).source, model=models.keeping(members).source, pinned=frozenset(pinned)
    )
    for edit in formulary.edits(formulary.match(profile), profile):
        pipeline = pipeline.edited(edit)
    return pipeline


def last_value_features(profile: Profile) -> Pipeline:
    """Return a pipeline of the static columns and each variable's latest state, with no model."""
    *_, filled, useful = _built_in(profile, ())
    return Pipeline(
        features=filled.keeping(n for n in useful if not n.startswith("summary_")).source, model=""
    )


def describe_built_in(module: Module, function: str, variable: Variable, unit: str) -> Iterator[Description]:
    """Describe each column that a built-in function can give for this variable.

    These are worked out when asked for, since a pipeline would have to store thousands.
    """
    name, words = variable.name, (*variable.categories, *variable.rarer_categories)
    if variable.static != (function == "baseline"):
        return
    match function:
        case "baseline":
            phrases = {f"is {name} {word}": whether(variable, word) for word in words}
            phrases[name] = f"the cohort's column {named(variable)}"
        case "history":
            phrases = {f"ever {name}": f"whether {named(variable)} was ever recorded"}
        case "findings":
            phrases = {f"last {name} {word}": whether(variable, word) for word in words}
        case "summary_recent":
            phrases = {
                f"{each} within {span:g} {name}": summarised(each, named(variable), unit) + during(unit, span)
                for span in ast.literal_eval(module.text("_WINDOWS").partition("=")[2])
                for each in _RECENT
            }
        case _:
            starts = _SUMMARIES.get(function, {}).items()
            phrases = {f"{start} {name}": summarised(each, named(variable), unit) for start, each in starts}
    for label, phrase in phrases.items():
        yield Description(label=label, words=sentence(phrase), variables=(name,))


def _built_in(
    profile: Profile, required: Collection[str]
) -> tuple[list[Variable], dict[str, Sequence[object]], Module, list[str]]:
    """The variables, the lists they fill, the built-in features with those lists, and which have work."""
    variables = [v for v in profile.variables if v.name in required]
    variables += [v for v in common_variables(profile)[:MAX_VARIABLES] if v.name not in required]
    constants = _constants(variables, profile)
    template = library("features")
    filled = template.merged(
        Module.parse("".join(f"{k} = {pformat(v, width=100, compact=True)}\n" for k, v in constants.items()))
    )
    reads = {name: template.keeping([name]).names & constants.keys() for name in template.functions}
    useful = [name for name, lists in reads.items() if any(constants[k] for k in lists - {"_WINDOWS"})]
    if not useful:
        raise InputError(
            f"No variable is recorded for {MIN_SAMPLES} or more samples, so nothing can be learned."
        )
    return variables, constants, filled, useful


def common_variables(profile: Profile) -> list[Variable]:
    """Return the variables that enough samples have to learn from."""
    return [v for v in profile.variables if round(v.coverage * profile.samples) >= MIN_SAMPLES]


def _constants(variables: Sequence[Variable], profile: Profile) -> dict[str, Sequence[object]]:
    static = [v for v in variables if v.static]
    events = [v for v in variables if not v.static]
    # A number that never varies, such as "ventilated = 1", says only that something happened.
    numbers = [v for v in events if v.kind == "number" and v.distinct > 1]
    measured = {v.name for v in numbers}
    series = [v for v in numbers if v.per_sample > 1.2]
    median = profile.ago_quantiles[1]
    return {
        "_STATIC_NUMBERS": [v.name for v in static if v.kind == "number"],
        "_STATIC_CATEGORIES": _words([v for v in static if v.kind == "category"]),
        "_NUMBERS": [v.name for v in numbers],
        "_SERIES": [v.name for v in series],
        "_DENSE_SERIES": [v.name for v in series if v.per_sample > 5 and median > 0],
        "_FLAGS": [v.name for v in events if v.kind != "category" and v.name not in measured],
        "_CATEGORIES": _words([v for v in events if v.kind != "note"]),
        "_REPEATED": [v.name for v in events if v.per_sample > 1.2],
        "_TIMED": [v.name for v in events],
        "_WINDOWS": [float(f"{median * share:.1g}") for share in (0.25, 1)],
    }


def _words(variables: Sequence[Variable]) -> list[tuple[str, str]]:
    return [(v.name, word) for v in variables for word in _levels(v)][:MAX_WORDS]


def _levels(variable: Variable) -> Sequence[str]:
    """Of only two, just the rarer has a column, or each would show as half of the variable's effect."""
    pair = variable.distinct == len(variable.categories) == 2 and not variable.quantiles  # nor any number
    return variable.categories[1:] if pair else variable.categories


def _members(samples: int, core: int, wide: int, learners: Collection[str]) -> dict[str, tuple[str, Learner]]:
    """Narrow and wide, linear and trees: none of them wins on every cohort, so the ensemble weighs them."""
    trees = min(max(round(9 * math.sqrt(samples), -1), 120), 600)
    min_leaf = min(max(samples // 150, 5), 20)

    def boosting(columns: Literal["core", "all"], leaves: int, *, random_splits: bool) -> Boosting:
        share = min(max(3 / math.sqrt(core if columns == "core" else wide), 0.1), 0.5)
        return Boosting(
            learner="boosting",
            columns=columns,
            trees=int(trees),
            leaves=leaves,
            column_share=round(share, 2),
            min_leaf=min_leaf,
            random_splits=random_splits,
        )

    if set(learners) == {"linear"}:
        plain = Linear(learner="linear", columns="core", scale="standard", freedom=3)
        return {"linear": ("One penalised linear model, with a coefficient for each feature.", plain)}
    members: dict[str, tuple[str, Learner]] = {
        "core_linear": (
            "On a few hundred patients, a linear model on one value a variable is hard to beat.",
            Linear(learner="linear", columns="core", freedom=3),
        ),
        "wide_linear": (
            "A strong ridge penalty pools many weak, correlated summaries.",
            Linear(learner="linear", columns="all"),
        ),
        "core_trees": (
            "Finds thresholds and interactions among the main features.",
            boosting("core", 12, random_splits=True),
        ),
        "wide_trees": (
            "Random split points keep boosting on many summaries smooth.",
            boosting("all", 12, random_splits=True),
        ),
        "shallow_trees": (
            "Small trees with the best split points pick out sharp effects.",
            boosting("all", 4, random_splits=False),
        ),
    }
    spares: dict[str, tuple[str, Learner]] = {
        "lasso": (
            "Keeps few features.",
            Sparse(learner="lasso", columns="core", scale="standard", freedom=3),
        ),
        "forest": ("Averages deep trees.", Forest(learner="forest", columns="all", trees=400, leaves=48)),
    }
    allowed = [{n: m for n, m in group.items() if m[1].learner in learners} for group in (members, spares)]
    return allowed[0] or allowed[1]
