"""The dal.toml that a release keeps, beside the study's present one."""

from collections.abc import Set
from pathlib import Path

from doctoragents_local.data.config import Config, load_config


def reading_config(folder: Path, frozen: Config) -> Config:
    """Return the config by which a release reads data.

    Its `frozen` one fixes what the tables mean. The study's dal.toml, if any, says how they are spelled, and
    which variables the check of the extract ignores.
    """
    if not (folder / "dal.toml").exists():
        return frozen
    current = load_config(folder)
    return frozen.spelled_like(current).model_copy(update={"retrain": current.retrain})


def changed_keys(frozen: Config, current: Config, tables: Set[str], ignored: Set[str]) -> list[str]:
    """Return the keys in these `tables` of dal.toml whose meaning has changed, such as "task horizon".

    A file that has only moved, or whose columns are spelled differently, is no change.
    """
    then, now = (_values(each, tables, ignored) for each in (frozen.spelled_like(current), current))
    return sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))


def _values(config: Config, names: Set[str], ignored: Set[str]) -> dict[str, object]:
    tables = config.model_dump(include=set(names))
    # These answers only confirm the default.
    if config.cohort.followup_from == "time":
        del tables["cohort"]["followup_from"]
    if config.cohort.index:
        tables["cohort"]["index"]["until"] = config.cohort.until
    tables |= {f"events #{at}": table for at, table in enumerate(tables.pop("events"), 1)}
    return {f"{name} {key}": table[key] for name, table in tables.items() for key in table.keys() - ignored}
