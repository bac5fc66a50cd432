"""FHIR R4 files, bulk NDJSON or bundles, and the references between their resources."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from doctoragents_local.data import limits
from doctoragents_local.data.formats.faults import SMALLER
from doctoragents_local.data.standards.long import SCHEMA, Row
from doctoragents_local.data.standards.resources import Resource, events_of
from doctoragents_local.errors import InputError

# What other resources point to, and all that is kept of it.
TARGETS = {
    "Patient": (),
    "Encounter": ("period",),
    "Medication": ("code",),
    "Binary": ("contentType", "data"),
}
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def read_fhir(paths: Sequence[Path], encoding: str) -> pl.DataFrame:
    """Read FHIR files as a long table.

    The files are read twice, so that only the targets of references are held as objects.
    """
    targets: dict[str, Resource] = {}
    for place, url, resource in _resources(paths, encoding):
        try:
            if (kind := resource["resourceType"]) in TARGETS:
                name = resource.get("id") or url.removeprefix("urn:uuid:")
                kept = {key: resource[key] for key in TARGETS[kind] if key in resource} | {"id": name}
                known = (
                    f"{each.get('system')}|{each.get('value')}" for each in resource.get("identifier", ())
                )
                keys = (url, f"{kind}/{name}", *(f"{kind}?identifier={each}" for each in known))
                targets |= dict.fromkeys(filter(None, keys), kept)
        except MALFORMED as error:
            raise _malformed(place, error) from None
    rows = _rows(paths, encoding, targets)
    batches = iter(lambda: list(islice(rows, 100_000)), [])
    table = pl.concat([SCHEMA.to_frame(), *(pl.DataFrame(each, SCHEMA, orient="row") for each in batches)])
    if table.is_empty():
        raise InputError(
            f"{paths[0].name} holds no FHIR resource about a patient.\nCorrect  path  in dal.toml."
        )
    return table


def _rows(paths: Sequence[Path], encoding: str, targets: dict[str, Resource]) -> Iterator[Row]:
    def follow(reference: str) -> Resource:
        if reference in targets:
            return targets[reference]
        if local := re.search(r"([A-Za-z]+/([\w.-]+?))(/_history/.*)?$", reference):
            return targets.get(local[1], {"id": local[2]})
        return {"id": reference.removeprefix("urn:uuid:")}

    seen = set()  # exports that overlap repeat their resources
    for place, url, resource in _resources(paths, encoding):
        try:
            kind, name = resource["resourceType"], resource.get("id") or url.removeprefix("urn:uuid:")
            about = (resource.get("subject") or resource.get("patient") or {}).get("reference")
            subject = name if kind == "Patient" else about and follow(about)["id"]
            if not name or (kind, name, subject) not in seen:
                seen.add((kind, name, subject))
                yield from [row._replace(subject_id=subject) for row in events_of(resource, follow)]
        except MALFORMED as error:
            raise _malformed(place, error) from None


def _malformed(place: str, error: Exception) -> InputError:
    return InputError(
        f"{place} is not FHIR R4 JSON ({type(error).__name__}: {str(error)[:120]}).\n"
        "Export it again, or leave it out of  path  in dal.toml."
    )


def _resources(paths: Sequence[Path], encoding: str) -> Iterator[tuple[str, str, Resource]]:
    """Each resource, with where it stands and its URL in a bundle."""
    size = 0
    for path in paths:
        place, lines = path.name, not re.search(r"(?i)\.json(\.gz)?$", path.name)
        try:
            opener = gzip.open if path.suffix.lower() == ".gz" else open
            with opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
                read = file.readline if lines else file.read
                for number, text in enumerate(iter(lambda: read(limits.JSON_BYTES + 1), ""), 1):  # noqa: B023
                    place = f"{path.name}, line {number}" if lines else path.name
                    size += len(text)
                    limits.enforce(
                        len(text), limits.JSON_BYTES, f"{place}, characters", "Export it as NDJSON."
                    )
                    limits.enforce(size, limits.TABLE_BYTES, "FHIR files, characters", SMALLER)
                    if text.strip():
                        yield from ((place, *each) for each in _unbundled(json.loads(text), ""))
        except (*MALFORMED, OSError, EOFError, RecursionError, zlib.error) as error:
            raise _malformed(place, error) from None


def _unbundled(resource: Resource, url: str) -> Iterator[tuple[str, Resource]]:
    if resource.get("resourceType") == "Bundle":
        for entry in resource.get("entry", ()):
            yield from _unbundled(entry.get("resource", {}), entry.get("fullUrl", ""))
    elif "resourceType" in resource:  # a bulk export's manifest and log have none
        yield url, resource
