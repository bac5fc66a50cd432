"""MEDS, OMOP and FHIR on synthetic records: above all, that nothing is seen before it was known."""

import base64
import json
from datetime import datetime

import polars as pl
import pyreadstat
import pytest

from doctoragents_local import Study
from doctoragents_local.data import limits
from doctoragents_local.data.config import load_config
from doctoragents_local.data.store import Store
from doctoragents_local.errors import InputError
from doctoragents_local.evaluation.outcomes.binary import Binary
from doctoragents_local.prediction.meds import check_meds, meds_predictions, true_labels

COHORT = "subject_id,prediction_time,label\n1,2024-03-20 09:00,1\n"
BEFORE, AFTER = "2024-03-19T09:00:00Z", "2024-03-22T09:00:00Z"


def concept(code, system="http://loinc.org"):
    return {"coding": [{"system": system, "code": code, "display": f"Name of {code}"}]}


def resource(kind, **fields):
    return {"resourceType": kind, "subject": {"reference": "Patient/1"}} | fields


def fhir(study, *resources):
    lines = "\r\n".join(map(json.dumps, resources))
    return study.write(lines, COHORT, path="all.ndjson", table='format = "fhir"', task='timezone = "UTC"')


def test_fhir_hides_what_came_later(study):
    stay = {"start": BEFORE, "end": AFTER}
    fhir(
        study,
        resource("Patient", id="1", gender="male", birthDate="1964", deceasedDateTime=AFTER),
        resource("Encounter", id="e", period=stay, reasonCode=[concept("sepsis")])
        | {"class": {"code": "IMP"}},
        resource("Observation", code=concept("late"), effectiveDateTime=BEFORE, issued=AFTER),
        resource("Observation", code=concept("wrong"), effectiveDateTime=BEFORE, status="entered-in-error"),
        resource("Condition", code=concept("recorded"), onsetDateTime="2020", recordedDate=AFTER),
        resource(
            "Condition", code=concept("billed"), onsetDateTime=BEFORE, encounter={"reference": "Encounter/e"}
        ),
        resource(
            "Condition",
            code=concept("today"),
            onsetDateTime="2024-03-20T08:00:00Z",
            recordedDate="2024-03-20",
        ),
        resource("Condition", code=concept("month"), onsetDateTime="2024-03"),
        resource("Condition", code=concept("known"), onsetDateTime=BEFORE, abatementDateTime=AFTER),
        resource("Procedure", code=concept("dialysis"), performedPeriod=stay),
        resource("DocumentReference", type=concept("summary"), date=BEFORE, context={"period": stay}),
    )
    assert study.seen("code", "ago", "value", "text") == [
        ("Condition/loinc/known", 1, None, None),
        ("Encounter/IMP", 1, None, None),
        ("age", 0, pytest.approx(59.72, abs=0.01), None),
        ("gender", 0, None, "male"),
    ]
    assert study.extract().events[0].tally.left_out == {"entered in error or not done": 1}


def test_a_fhir_bundle_with_components_drugs_and_notes(study):
    def about(kind, **fields):
        return resource(kind, subject={"reference": "urn:uuid:p"}, **fields)

    part = {"code": concept("8480-6"), "valueQuantity": {"value": 1.234, "comparator": "<", "unit": "kPa"}}
    note = {
        "contentType": "text/html; charset=iso-8859-1",
        "data": base64.b64encode(b"<p>\xe4 &lt; 3</p>").decode(),
    }
    pressure = about("Observation", id="o", code=concept("bp"), effectiveDateTime=BEFORE, component=[part])
    entries = {
        "o": pressure,
        "again": pressure,
        "r": about("MedicationRequest", authoredOn=BEFORE, medicationReference={"reference": "urn:uuid:m"}),
        "d": about("DocumentReference", type={"text": "Letter"}, date=BEFORE, content=[{"attachment": note}]),
        "m": {"resourceType": "Medication", "code": concept("007", "http://example.org/rxnorm")},
        "p": {"resourceType": "Patient", "id": "1"},
    }
    entry = [{"fullUrl": f"urn:uuid:{name}", "resource": each} for name, each in entries.items()]
    assert fhir(study, {"resourceType": "Bundle", "entry": entry}).seen("code", "value", "text") == [
        ("DocumentReference/Letter", None, "ä < 3"),
        ("MedicationRequest/rxnorm/007", None, None),
        ("Observation/loinc/8480-6", 1.234, "<1.234"),
    ]
    variable = study.profile().variables[-1]
    assert (variable.unit, variable.description) == ("kPa", "Name of 8480-6")


@pytest.mark.parametrize(
    "line", [[1], resource("Observation", code="x"), resource("Condition", onsetDateTime="soon")]
)
def test_malformed_fhir_names_its_line(study, line):
    with pytest.raises(InputError, match=r"all\.ndjson, line 2 is not FHIR"):
        fhir(study, resource("Patient", id="1"), line).extract()


def test_the_limit_on_a_bundle(study, monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", 10)
    with pytest.raises(InputError, match="over the limit of 10"):
        fhir(study, resource("Patient", id="1")).extract()


def test_omop_hides_billing_codes_and_discharge_until_the_visit_ends(study):
    tables = {
        "PERSON": "PERSON_ID,YEAR_OF_BIRTH,GENDER_CONCEPT_ID\n1,1964,8507",
        "concept": "concept_id\tconcept_name\tconcept_code\n8507\tMALE\tM\n5\tCRP\tx\n6\tmg a liter\tmg/L",
        "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date,"
        "discharge_to_concept_id\n1,1,9201,2024-03-18,2024-03-25,4216643\n2,1,9202,2024-03-01,2024-03-01,0\n"
        "3,1,9203,2024-03-19,,0",
        "condition_occurrence": "person_id,condition_concept_id,condition_start_date,visit_occurrence_id,"
        "condition_type_concept_id,condition_source_value\n1,1,2024-03-18,1.0,32810,\n1,2,2024-03-18,1,32840,\n"
        "1,0,2024-03-01,2,32810,250.10\n1,4,2024-03-19,3,32810,",
        "measurement_001": "person_id,measurement_concept_id,measurement_date,value_as_number,"
        "operator_concept_id,unit_concept_id,visit_occurrence_id\n1,5,2024-03-19,5,4171756,6,1\n1,5,2024-03-20,9,,6,1",
        "death": "person_id,death_date\n1,2024-03-25",
    }
    (study.folder / "omop").mkdir()
    for name, rows in tables.items():
        (study.folder / "omop" / f"{name}.csv").write_text(rows)
    study.write(None, COHORT, path="omop/*", table='format = "omop"')
    assert dict(study.seen("code", "text")) == {"gender": "MALE", "measurement/5": "<5"} | dict.fromkeys(
        (
            "age",
            "condition/2",
            "condition/source/250.10",
            "visit/9201",
            "visit/9202",
            "visit/9203",
            "visit_end/9202",
        )
    )
    crp = next(each for each in study.profile().variables if each.name == "measurement/5")
    assert (crp.description, crp.unit) == ("CRP", "mg/L")
    with pytest.raises(InputError, match="no PERSON table"):
        study.write(None, COHORT, path="omop/death.csv", table='format = "omop"').extract()


def test_omop_notes(study):
    (study.folder / "omop").mkdir()
    (study.folder / "omop" / "person.csv").write_text("person_id,year_of_birth\n1,1964")
    (study.folder / "omop" / "note.csv").write_bytes(
        b"person_id,note_date,note_datetime,note_class_concept_id,note_text\r\n"
        b'1,2024-03-20,2024-03-20 03:00:00,5,"Well,\r\nsays ""fine"""\r\n'
        b"1,2024-03-20,,5,Some time that day\r\n1,2024-03-20,2024-03-20 10:00:00,5,Later\r\n"
    )
    study.write(None, COHORT, path="omop/*", table='format = "omop"')
    assert study.seen("code", "ago", "text") == [("note/5", 0.25, 'Well,\nsays "fine"'), ("age", 0, None)]


def test_meds_static_facts_outlast_lookback_gap_and_storage(study):
    rows = [
        (1, None, "GENDER//F", None, None),
        (1, datetime(1964, 3, 20), "MEDS_BIRTH", None, None),
        (1, datetime(2020, 3, 20), "old", 1.0, None),
        (1, datetime(2024, 3, 10), "weight", None, "70.5"),
        (1, datetime(2024, 3, 10), "pain", 3.0, "Mild"),
    ]
    names = ("subject_id", "time", "code", "numeric_value", "text_value")
    pl.DataFrame(rows, names, orient="row").write_parquet(study.folder / "0.parquet")
    study.write(None, COHORT, path="0.parquet", table='format = "meds"\ngap = "1d"', task='lookback = "1y"')
    assert study.seen("code", "value", "text") == [
        ("pain", 3, "Mild"),
        ("weight", 70.5, None),
        ("GENDER//F", None, None),
        ("age", 60.001, None),
    ]
    store = Store(study.folder)
    store.save(study.extract())
    assert study.extract(stored=store.load).digest == study.extract().digest


def test_a_dated_event_is_not_seen_on_its_day_through_an_earlier_availability(study):
    events = "subject_id,time,ready,code,value\n1,2024-03-20,2024-03-19 10:00,x,1\n"
    assert study.write(events, COHORT, more='available = "ready"').seen("code") == []


def test_labels_of_an_spss_file_and_units_of_a_dictionary_describe_variables(study):
    visits = pl.DataFrame({"subject_id": [1.0], "time": ["2024-03-19"], "smoker": [2.0], "crp": [5.0]})
    labels = {
        "column_labels": {"smoker": "Smoking"},
        "variable_value_labels": {"smoker": {1: "no", 2: "yes"}},
    }
    pyreadstat.write_sav(visits, str(study.folder / "v.sav"), **labels)
    (study.folder / "d.csv").write_text("code,description,unit\nCRP,C-reactive protein,mg/L\n")
    table = 'columns = ["smoker", "crp"]\ndictionary = { path = "d.csv", unit = "unit" }'
    profile = study.write(None, COHORT, path="v.sav", table=table).profile()
    assert [(each.description, each.unit) for each in profile.variables] == [
        ("C-reactive protein", "mg/L"),
        ("Smoking: 1 = no, 2 = yes", None),
    ]
    assert profile.prepare(study.samples(labelled=False))[0]["value"].to_list() == [5, 2]


def test_meds_predictions_check_the_study_first(released):
    with Study.open(released) as opened, pytest.raises(InputError, match="MEDS needs dates"):
        opened.predictions(format="meds")


def test_meds_predictions(study):
    config, outcome = load_config(study.write(cohort=COHORT).folder), Binary(metric="auroc")
    table = study.samples(labelled=False).given.with_columns(prediction=0.25)
    written = meds_predictions(table, config, true_labels(outcome, config, study.folder, None))
    assert written.rows() == [(1, datetime(2024, 3, 20, 9), True, False, 0.25)]
    assert written.dtypes == [pl.Int64, pl.Datetime("us"), pl.Boolean, pl.Boolean, pl.Float32]
    assert true_labels(outcome, config, study.folder, {"cohort.csv": table}) is None
    with pytest.raises(InputError, match="whole numbers"):
        meds_predictions(table.with_columns(subject_id=pl.lit("007")), config)
    with pytest.raises(InputError, match="Parquet"):
        check_meds(config, "out.csv")
