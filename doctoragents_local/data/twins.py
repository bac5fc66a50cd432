"""One patient under several IDs, who must not be trained on under one and tested under another."""

import math

import numpy as np
import polars as pl

from doctoragents_local.data.extract import Extract

SKETCH = 24  # of a subject's facts, those with the lowest hashes stand for all
MOST_IDS = 10  # of one patient. A fact that more subjects share does not bring a pair to notice
OVERLAP = 0.75  # the share of the smaller sketch that twins have in common
MARGIN = 1.5  # times the evidence that chance gives one pair in the cohort, since facts are correlated
ODDS = 10  # where many records are identical, by which a pair must be likelier twins than alike by chance
WHO = pl.int_range(pl.len(), dtype=pl.UInt32)


def same_person(extract: Extract, rows: pl.DataFrame, visible: pl.DataFrame) -> pl.Series:
    """For each row of the cohort, the first of its subject's IDs. No label is read.

    Twins share most of their facts, and too many and too rare ones for chance.
    """
    first = rows.sort("time").unique("subject", keep="first")
    subjects = first.lazy().select("subject", who=WHO)
    static = _static_facts(extract, first)
    recorded = [_facts(table.rows.lazy().join(subjects, on="subject"), "time") for table in extract.events]
    views = [[static, *recorded]]
    if extract.events and not extract.config.task.time_unit:  # de-identification may shift each ID's dates
        samples = first.lazy().select("sample", who=WHO)
        views.append([static, _facts(visible.lazy().join(samples, on="sample"), "ago")])
    if not extract.events:  # a flat table has few facts, and the prediction time is often the rarest
        views.append([static, first.lazy().select(who=WHO, fact=pl.col("time").hash())])
    pairs = pl.concat(_twins(pl.concat(facts), first.height) for facts in views)
    if pairs.is_empty():
        return rows["subject"]
    ends = pairs.with_row_index("pair").unpivot(index="pair")
    names = first["subject"].gather(ends["value"])
    persons = dict(zip(names, components(names, ends["pair"]), strict=True))
    return rows["subject"].replace(persons)


def _facts(events: pl.LazyFrame, time: str) -> pl.LazyFrame:
    return events.select("who", fact=pl.struct(time, "code", "value", "text").hash())


def _static_facts(extract: Extract, first: pl.DataFrame) -> pl.LazyFrame:
    """Each static value that is not blank. Excluded columns were never read."""
    names = [name for name in extract.config.cohort.static if name not in extract.config.variables.exclude]
    columns = (
        first["static"].str.json_decode(pl.Struct(dict.fromkeys(names, pl.String))).struct.unnest()
        if names
        else ()
    )
    facts = [pl.DataFrame(schema={"who": pl.UInt32, "fact": pl.UInt64})]
    for at, column in enumerate(columns):
        rows = column.hash(at).to_frame("fact").with_row_index("who")
        facts.append(rows.filter(column.is_not_null()))
    return pl.concat(facts).lazy()


def _twins(facts: pl.LazyFrame, subjects: int) -> pl.DataFrame:
    """The pairs of subjects, `who` and `other`, whose facts are too much alike for two people."""
    fact = pl.col("fact")
    sketches = facts.group_by("who").agg(fact.bottom_k(2 * SKETCH).unique().sort().head(SKETCH)).collect()
    sketches = sketches.with_columns(size=fact.list.len(), whole=fact.hash())
    held = sketches.explode("fact").with_columns(holders=pl.len().over("fact"))
    # In nats. The pair's own two holders count as one.
    held = held.with_columns(evidence=(subjects / (pl.col("holders") - 1).clip(1)).log())
    # The more subjects have a double, the less it takes to believe in one more.
    doubled = sketches.filter(pl.len().over("whole").is_between(2, MOST_IDS)).height
    enough = MARGIN * math.log(max(subjects, 30) ** 2 / max(2, doubled / ODDS))
    held = held.filter(pl.col("holders") > 1)
    held = held.filter(pl.col("evidence").sum().over("who") >= enough)

    # Candidates share a rare fact, or all of their facts.
    rare = held.filter(pl.col("holders") <= MOST_IDS).select("who", "fact")
    whole = held.select("who", fact="whole").unique().filter(pl.len().over("fact") <= MOST_IDS)
    keys = pl.concat([rare, whole])
    pairs = keys.join(keys.rename({"who": "other"}), on="fact").filter(pl.col("who") < pl.col("other"))
    theirs = held.select("fact", other="who", their_size="size")
    shared = pairs.lazy().select("who", "other").unique().join(held.lazy(), on="who")
    shared = shared.join(theirs.lazy(), on=("other", "fact"))
    found = shared.group_by("who", "other").agg(
        overlap=pl.len() / pl.min_horizontal("size", "their_size").first(), evidence=pl.col("evidence").sum()
    )
    twins = found.filter(pl.col("overlap") >= OVERLAP, pl.col("evidence") >= enough)
    return twins.select("who", "other").collect(engine="streaming")


def components(members: pl.Series, sets: pl.Series) -> pl.Series:
    """For each row, the first of the members that share a set with its member, directly or through others."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and most studies have no groups

    count = len(members)
    nodes = pl.DataFrame({"a": members.rank("dense"), "b": sets.rank("dense") + count})
    links, size = nodes.drop_nulls(), 2 * count + 1
    graph = coo_array(
        (np.ones(links.height), (links["a"].to_numpy(), links["b"].to_numpy())), shape=(size, size)
    )
    component = csgraph.connected_components(graph, directed=False)[1][nodes["a"].to_numpy()]
    rows = pl.DataFrame({"member": members, "component": component})
    return rows.select(pl.col("member").min().over("component")).to_series()
