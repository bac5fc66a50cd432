"""Reduces a run to the aggregates that its report shows, while its data is at hand."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from doctoragents_local.checks.findings import about_timing, count_parameters
from doctoragents_local.data.config import Config
from doctoragents_local.data.profile import Profile
from doctoragents_local.data.variables import Variable
from doctoragents_local.errors import DalError
from doctoragents_local.evaluation import baselines
from doctoragents_local.evaluation.baselines import Mask
from doctoragents_local.notices import Notice
from doctoragents_local.pipeline.features import Features
from doctoragents_local.pipeline.pipeline import STAGES
from doctoragents_local.release.manifest import ReleaseSummary
from doctoragents_local.report import characteristics, people, tables
from doctoragents_local.report.accuracy import accuracy
from doctoragents_local.report.counts import Counts, first_samples, joint_counts
from doctoragents_local.report.drivers import drivers
from doctoragents_local.report.evidence import Evidence, People, requoted
from doctoragents_local.report.files import files
from doctoragents_local.report.privacy import FEWEST, mask_counts, redacted, undated
from doctoragents_local.report.scored import ScoredSamples
from doctoragents_local.report.story import nested, story
from doctoragents_local.report.subgroups import subgroup_levels
from doctoragents_local.search.results import FinishedRun

DESCRIBED = 50  # variables in Table 1: the static ones, those of the leading features, then the best covered


def report_files(finished: FinishedRun) -> dict[str, bytes]:
    """Return a run's report, by file name. Any fault in making it is raised as a `DalError`."""
    try:
        return files(gather(finished), finished.run.extract.config, finished.summary)
    except DalError:
        raise
    except Exception as error:  # no fault here is worth a finished model; its message could quote a record
        raise DalError(f"it met a {type(error).__name__}. To try again, run  dal report") from error


def gather(finished: FinishedRun) -> Evidence:
    """Compute a run's evidence, with small counts masked and words from records withheld."""
    run, samples, recipe = finished.run, finished.samples, finished.model.recipe
    config, profile, outcome = run.extract.config, recipe.profile, recipe.outcome
    events, static = profile.prepare(samples)
    latest = Features(finished.runner, baselines.latest_events(events), static)
    held = samples.cohort["sample"].is_in(finished.tested.cohort["sample"].implode()).to_numpy()
    tests = (
        [held] if finished.folds is None else [finished.folds == fold for fold in np.unique(finished.folds)]
    )
    tested = ScoredSamples(
        outcome, finished.tested.cohort, finished.margin, out_of_fold=finished.folds is not None
    )

    warnings = _unplaced(finished.summary, config, profile)
    target = outcome.target(samples.cohort)
    others = [baselines.last_values(latest, profile, outcome, target, tests)]
    if config.cohort.comparator:
        if own := baselines.comparator(finished.runner, samples.cohort["comparator"], outcome, target, tests):
            others.append(own)
        else:
            text = f'Too few patients have the comparator "{config.cohort.comparator}" to use it.'
            warnings.append(Notice("rare_comparator", text))
    root, prepared = finished.run.folder / config.data, (latest.events, latest.static)
    levels, unknown = subgroup_levels(config, root, samples.cohort, profile, prepared, held)
    found, leading = drivers(finished.runner, finished.model, samples, finished.table)
    described = _described(profile, leading, latest, first_samples(samples.cohort))
    by_name = {variable.name: values for variable, values in reversed(described)}
    performance, scored = accuracy(tested, others), tested.cohort["comparator"].is_not_null()
    # Where Table 1 counts who lacks the comparator, those who have it are counted like a subgroup.
    score = config.cohort.comparator if len(others) > 1 and not scored.all() else None
    having = {score: scored} if score in by_name else {}
    counts = joint_counts(outcome, samples.cohort, held, by_name, having | levels)
    for name in having:
        performance.contests[-1].samples = str(counts.subgroups[name].count(scored.to_numpy()))
    evidence = Evidence(
        study=run.folder.name,
        release=finished.number,
        written=datetime.now(UTC).date().isoformat(),
        warnings=[mask_counts(warning) for warning in warnings],
        subgroup_warnings=[undated(warning) for warning in unknown],
        accuracy=performance,
        subgroup_names=config.report.subgroups,
        subgroups=tables.subgroups(tested, levels, counts.subgroups) if levels else None,
        people=_people(finished, described, counts, held),
        drivers=found,
        story=story(run.store, run.number()),
        sources={f"{stage}.py": getattr(recipe.pipeline, stage) for stage in STAGES},
        nested=nested(run.store, run.number(), holdout=finished.folds is None),
    )
    quoted: dict[str, str] = {}
    requoted(evidence, lambda text: quoted.setdefault(text, text))
    public = [config.task.background, *{each.unit for each in profile.variables if each.unit}]
    return requoted(evidence, redacted(quoted, samples, public).__getitem__)


def _unplaced(summary: ReleaseSummary, config: Config, profile: Profile) -> list[Notice]:
    """The warnings that the page has no other place for. An untyped one can be known only by its text."""
    placed = {*about_timing(config, profile), summary.chance}
    notices = map(Notice.of, summary.warnings)
    return [each for each in notices if each.code != "no_holdout" and each not in placed]


def _people(
    finished: FinishedRun, described: list[tuple[Variable, pl.Series]], counts: Counts, held: Mask
) -> People:
    profile, outcome, cohort = (
        finished.model.recipe.profile,
        finished.model.recipe.outcome,
        finished.samples.cohort,
    )
    first = first_samples(cohort)
    sides = {"Development": ~held, "Holdout": held} if finished.folds is None else {}
    # Of a static and a timed variable with one name, a subgroup is by the first.
    titles = {each.name: _title(each) for each in reversed(profile.variables)}
    table_1, missing, by_side = characteristics.tabulated(
        {_title(variable): values for variable, values in described},
        first.sum(),
        counts.outcomes,
        {name: rows[first] for name, rows in sides.items()},
        {titles[name]: crosstab for name, crosstab in counts.table_1.items()},
    )
    everyone, parameters = people.stage("", outcome, cohort), count_parameters(profile)
    needed, r2 = outcome.needed(outcome.target(cohort), parameters)
    return People(
        patients=everyone.lines[0],
        outcomes=everyone.lines[1:],
        flow=people.flow(finished.run.extract, finished.samples, outcome),
        split=people.split(outcome, cohort, sides),
        characteristics=table_1,
        missing=missing,
        sides=by_side,
        variables=len(profile.variables),
        described=len(described),
        static=[undated(each.name) for each in profile.variables if each.static],
        needed=needed,
        parameters=parameters,
        r2=r2,
    )


def _described(
    profile: Profile, leading: list[str], latest: Features, first: Mask
) -> list[tuple[Variable, pl.Series]]:
    """Table 1's variables, each with its value at each subject's first sample."""
    common = [each for each in profile.variables if each.coverage * profile.samples >= FEWEST]
    chosen = sorted(common, key=lambda each: (not each.static, each.name not in leading))[:DESCRIBED]
    chosen.sort(key=lambda each: (not each.static, "" if each.static else each.name.casefold()))
    events = latest.events.filter(pl.col("code").is_in([each.name for each in chosen]))
    return [(each, characteristics.latest(each, events, latest.static).filter(first)) for each in chosen]


def _title(variable: Variable) -> str:
    more = ", ".join(filter(None, (variable.description, variable.unit)))
    return undated(variable.name + (f" ({more[:80]})" if more else ""))
