"""The main job: search, measure on subjects that the search never saw, refit on everyone, release."""

from pathlib import Path
from typing import Any

from doctoragents_local.checks.extract import ExtractCheck
from doctoragents_local.checks.inputs import Inputs
from doctoragents_local.errors import InputError
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.release.releases import Releases
from doctoragents_local.release.sealing import Unusable
from doctoragents_local.search.context import open_run
from doctoragents_local.search.publish import Incumbent, Published, publish


def optimize(folder: Path, options: dict[str, Any]) -> Published:
    with open_run("optimize", folder, options) as (searcher, _):
        rival = _rival(folder, searcher.run.inputs)
        return publish(searcher, *searcher.main(), rival)


def _rival(folder: Path, inputs: Inputs) -> Incumbent:
    """Before the data is stored, since the checks compare it with what is."""
    if (number := Releases(folder).live()) is None:
        return Incumbent(None)
    try:
        live = LiveRelease.of(folder)
        if live.changed_keys(inputs.extract.config):
            return Incumbent(number, live)
        guard = ExtractCheck.of(live, inputs)
        return Incumbent(number, live, tuple(guard.problems()), guard.readings)
    except (InputError, Unusable):
        return Incumbent(
            number, doubts=(f"It cannot be compared with release {number}, which cannot be read.",)
        )
