"""What each FHIR resource says, and from when it was known."""

import base64
import calendar
import html
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from doctoragents_local.data.standards.long import AGE, STATIC, VOID, Row

Resource = dict[str, Any]
Follow = Callable[[str], Resource]

# For each resource: what happened, the stem of its time, and the time at which it was recorded.
CLINICAL = {
    "Observation": ("code", "effective", "issued"),
    "Condition": ("code", "onset", "recordedDate"),
    "AllergyIntolerance": ("code", "onset", "recordedDate"),
    "Procedure": ("code", "performed", ""),
    "Immunization": ("vaccineCode", "occurrence", "recorded"),
    "MedicationRequest": ("medicationCodeableConcept", "", "authoredOn"),
    "MedicationDispense": ("medicationCodeableConcept", "", "whenHandedOver"),
    "MedicationAdministration": ("medicationCodeableConcept", "effective", ""),
    "MedicationStatement": ("medicationCodeableConcept", "effective", "dateAsserted"),
    "DiagnosticReport": ("code", "effective", "issued"),
    "DocumentReference": ("type", "", "date"),
}
NEVER_HAPPENED = {
    "entered-in-error",
    "refuted",
    "not-done",
    "not-taken",
    "cancelled",
    "declined",
    "planned",
    "draft",
}
PREFERRED = ("loinc", "sct", "rxnorm", "cvx")


def events_of(resource: Resource, follow: Follow) -> Iterator[Row]:
    """Yield a resource's events. `follow` resolves its references."""
    kind = resource["resourceType"]
    if kind == "Patient":
        yield from _patient(resource)
    elif kind in (*CLINICAL, "Encounter"):
        verdicts = (each.get("code") for each in resource.get("verificationStatus", {}).get("coding", ()))
        if NEVER_HAPPENED & {resource.get("status"), resource.get("docStatus"), *verdicts} or resource.get(
            "doNotPerform"
        ):
            yield Row(kind=VOID)
        else:
            yield from _encounter(resource) if kind == "Encounter" else _clinical(resource, follow)


def _patient(patient: Resource) -> Iterator[Row]:
    if "gender" in patient:
        yield Row(code="gender", value=patient["gender"], kind=STATIC)
    if born := patient.get("birthDate"):
        born += {4: "-07-01", 7: "-15"}.get(len(born), "")
        yield Row(time=born, available=born, **AGE)
    if (died := _full(patient.get("deceasedDateTime"))) or patient.get("deceasedBoolean"):
        yield Row(time=died, available=died, code="death")


def _encounter(encounter: Resource) -> Iterator[Row]:
    """Only its class is known at the start. Its type and reason are often coded at discharge."""
    start, end = (_full(encounter.get("period", {}).get(key)) for key in ("start", "end"))
    setting = encounter.get("class", {}).get("code", "unknown")
    yield Row(time=start, available=start, code=f"Encounter/{setting}")
    if end:
        ended = Row(time=end, available=end)
        disposition = encounter.get("hospitalization", {}).get("dischargeDisposition", {})
        yield ended._replace(code=f"EncounterEnd/{setting}", value=_words(disposition))
        for key, name in (("type", "EncounterType"), ("reasonCode", "EncounterReason")):
            yield from (_coded(ended, name, concept) for concept in encounter.get(key, ()))


def _clinical(resource: Resource, follow: Follow) -> Iterator[Row]:
    kind = resource["resourceType"]
    what, stem, recorded_as = CLINICAL[kind]
    period = resource.get(f"{stem}Period") or resource.get("context", {}).get("period", {})
    start = _full(resource.get(f"{stem}DateTime") or resource.get(f"{stem}Instant") or period.get("start"))
    recorded, end = _full(resource.get(recorded_as)), _full(period.get("end"))
    if recorded and kind == "MedicationStatement":  # its period ends when the drug is stopped
        end = None
    known = max(filter(None, (start, recorded, end)), key=_instant, default=None)
    if kind == "Condition" and not recorded and (visit := resource.get("encounter", {}).get("reference")):
        # A diagnosis that does not say when it was recorded may be a billing code, assigned at discharge.
        stay = follow(visit).get("period")
        known = _full(stay.get("end")) if stay else known
    row = Row(time=start or recorded or known, available=known)

    concept = resource.get(what, {})
    if drug := resource.get("medicationReference"):
        inside = {f"#{each.get('id')}": each for each in resource.get("contained", ())}
        reference = drug.get("reference", "")
        concept = (inside.get(reference) or follow(reference)).get("code") or {"text": drug.get("display")}
    parts = resource.get("component", ())
    whole = _result(_coded(row, kind, concept), resource)._replace(text=_note(resource, follow))
    if whole.value is not None or not parts:
        yield whole
    yield from (_result(_coded(row, kind, part.get("code", {})), part) for part in parts)


def _full(moment: str | None) -> str | None:
    """A year or a month alone may mean its last day."""
    if moment and len(moment) in (4, 7):
        year, month = int(moment[:4]), int(moment[5:] or 12)
        return f"{year}-{month:02}-{calendar.monthrange(year, month)[1]}"
    return moment


def _instant(moment: str) -> datetime:
    """A date may mean its last second."""
    at = datetime.fromisoformat(f"{moment}T23:59:59" if len(moment) == 10 else moment)
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def _coded(row: Row, kind: str, concept: Resource) -> Row:
    codings = [(_system(each), each) for each in concept.get("coding", ()) if "code" in each]
    if not codings:
        return row._replace(code=f"{kind}/{(concept.get('text') or 'uncoded')[:200]}")
    system, coding = min(codings, key=lambda each: (each[0] not in PREFERRED, each[0]))
    name = coding.get("display") or concept.get("text")
    return row._replace(code=f"{kind}/{system}/{coding['code']}", description=name)


def _system(coding: Resource) -> str:
    return str(coding.get("system", "local")).rstrip("/").rpartition("/")[2].removesuffix(".org")


def _words(concept: Resource) -> str | None:
    first: dict[str, str] = next(iter(concept.get("coding", ())), {})
    return first.get("display") or concept.get("text") or first.get("code")


def _result(row: Row, part: Resource) -> Row:
    dosage = part.get("dosage")
    quantity = part.get("valueQuantity") or (dosage.get("dose") if isinstance(dosage, dict) else None)
    if quantity and quantity.get("value") is not None:
        value = f"{quantity.get('comparator', '')}{quantity['value']}"
        return row._replace(value=value, unit=quantity.get("code") or quantity.get("unit"))
    if "valueCodeableConcept" in part:
        return row._replace(value=_words(part["valueCodeableConcept"]))
    if ratio := part.get("valueRatio"):
        return row._replace(
            value=":".join(str(ratio.get(end, {}).get("value", "")) for end in ("numerator", "denominator"))
        )
    plain = (
        str(part[key]) for key in ("valueString", "valueInteger", "valueBoolean") if part.get(key) is not None
    )
    return row._replace(value=next(plain, None))


def _note(resource: Resource, follow: Follow) -> str | None:
    """Attachments are one document in several forms, so one is read: plain text if there is any."""
    forms = [
        *resource.get("presentedForm", ()),
        *(each["attachment"] for each in resource.get("content", ())),
    ]
    forms = [follow(form.get("url", "")) | form for form in forms]
    for wanted in ("text/plain", "text/html"):
        for form in forms:
            if (kind := form.get("contentType", "").lower()).startswith(wanted) and "data" in form:
                charset = re.search(r'charset="?([\w-]+)', kind)
                text = base64.b64decode(form["data"]).decode(charset[1] if charset else "utf-8")
                return (
                    html.unescape(re.sub(r"<[A-Za-z/!][^<>]*>", " ", text)) if wanted == "text/html" else text
                )
    return resource.get("conclusion")
