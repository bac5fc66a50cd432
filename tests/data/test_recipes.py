"""The recipes of docs/formats.md, as written, with counts taken from the source by other means."""

import base64
import gzip
import json
import re
from collections import Counter
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from doctoragents_local import Study
from doctoragents_local.cli import main
from doctoragents_local.data.config import load_config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.profile import build_profile
from doctoragents_local.data.samples import build_samples

PAGE = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
FOLDERS = {
    "excel": "excel_covid",
    "redcap": None,
    "mimic": "mimic_iv_demo",
    "meds labels": "meds_mimic_demo",
    "meds": "meds_mimic_demo",
    "omop": "omop_synthea",
    "bulk": "fhir_bulk_synthea",
    "bundles": "fhir_bundles_synthea",
}
RECIPES = dict(zip(FOLDERS, re.findall(r"```toml\n(.*?)```", PAGE, re.S), strict=True))


class Recipe:
    def __init__(self, name, folder, root):
        self.folder, self.root = folder, root
        quick = '[model]\nlearners = ["logistic"]\n'
        (folder / "dal.toml").write_text(f'data = "{root}"\n{RECIPES[name]}{quick}')

    def load(self):
        self.extract = read_extract(load_config(self.folder), self.root, labelled=True)
        self.samples = build_samples(self.extract)
        self.labels = Counter(self.samples.cohort["label"])
        self.variables = {each.name: each for each in build_profile(self.samples).variables}
        self.events = self.extract.events[0].rows
        self.kinds = Counter(code.partition("/")[0] for code in self.events["code"])
        return self

    def sql(self, query):
        with duckdb.connect() as db:
            db.execute("SET file_search_path = ?", [str(self.root)])
            return db.execute(query).fetchall()

    def count(self, query):
        return self.sql(f"SELECT count(*) FROM {query}")[0][0]


@pytest.fixture
def recipe(real_data, tmp_path):
    return lambda name: Recipe(name, tmp_path, real_data / "formats" / FOLDERS[name])


def test_excel(recipe):
    import fastexcel

    study = recipe("excel").load()
    sheet = fastexcel.read_excel(next(study.root.glob("*.xlsx"))).load_sheet(0).to_pandas()
    sheet["PATIENT_ID"] = sheet["PATIENT_ID"].ffill()
    sheet["at"] = sheet["Admission time"] + pd.Timedelta(hours=48)
    stayed = sheet[sheet["Discharge time"] > sheet["at"]]
    assert study.labels == Counter(str(int(each)) for each in stayed.groupby("PATIENT_ID")["outcome"].first())
    albumin = study.samples.events.filter(code="albumin")["value"]
    assert sorted(albumin) == sorted(stayed[stayed["RE_DATE"] <= stayed["at"]]["albumin"].dropna())


def test_redcap(tmp_path):
    (tmp_path / "records.csv").write_text(  # synthetic
        "\ufeffrecord_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,"
        "sex,comorbidity___1,comorbidity___2,visit_date,das28,lab_date,crp,flare_date\n"
        "007,baseline_arm_1,,,2,1,0,2020-01-10,3.1,,,\n"
        "007,baseline_arm_1,labs,1,,,,,,2020-01-03,<5,\n"
        "007,baseline_arm_1,labs,2,,,,,,2020-02-03,40,\n"
        "007,baseline_arm_1,labs,3,,,,,,,41,\n"
        "007,month_6_arm_1,,,,,,2020-07-10,5.5,,,\n"
        "007,month_6_arm_1,flare,1,,,,,,,,2020-06-20\n"
        "7,enrolment_arm_2,,,1,0,0,,,,,\n"
        "7,baseline_arm_2,,,1,0,1,2020-01-10,2.0,,,\n"
        "7,month_18_arm_2,,,,,,2021-07-10,2.2,,,\n"
        "8,baseline_arm_1,,,1,0,0,2020-01-10,2.4,,,\n"
    )
    (tmp_path / "dictionary.csv").write_text(
        '"Variable / Field Name","Form Name","Section Header","Field Type","Field Label",'
        '"Choices, Calculations, OR Slider Labels","Field Note","Text Validation Type"\n'
        "record_id,intake,,text,Record ID,,,\n"
        'sex,intake,,radio,Sex,"1, Male | 2, Female",,\n'
        'comorbidity,intake,,checkbox,<b>Comorbidity</b>,"1, Diabetes, any type | 2, Asthma",,\n'
        "crp, labs, , text, C-reactive protein, , mg/L, number\n"
    )
    study = Recipe("redcap", tmp_path, tmp_path).load()
    assert dict(study.samples.cohort["subject", "label"].rows()) == {"007": "1", "7": "0", "8": None}
    assert study.samples.events.filter(code="crp")["ago", "value", "text"].rows() == [(7, 5, "<5")]
    assert study.extract.events[1].tally.left_out["no time"] == 1
    assert {name: each.description for name, each in study.variables.items()} == {
        "sex": "Sex: 1 = Male, 2 = Female",
        "comorbidity___1": "Comorbidity: Diabetes, any type (1 = checked)",
        "comorbidity___2": "Comorbidity: Asthma (1 = checked)",
        "das28": None,
        "crp": "C-reactive protein (mg/L)",
    }


def test_mimic(recipe):
    study = recipe("mimic").load()
    stays = "(SELECT *, admittime + INTERVAL 1 DAY AS now FROM 'hosp/admissions.csv.gz'"
    stays += " WHERE dischtime > now) AS a"
    assert study.labels == dict(
        study.sql(f"SELECT hospital_expire_flag::TEXT, count(*) FROM {stays} GROUP BY 1")
    )
    labs = "'hosp/labevents.csv.gz'"
    assert study.events.height == study.count(f"{labs} WHERE storetime IS NOT NULL")
    drawn = f"{stays} JOIN {labs} USING (subject_id) WHERE itemid = 50912 AND charttime <= now"
    seen = study.samples.events.filter(code="50912").height
    assert seen == study.count(f"{drawn} AND storetime <= now") < study.count(drawn)
    assert (study.variables["50912"].description, study.variables["50912"].unit) == ("Creatinine", "mg/dL")
    coded = study.samples.events["code"].str.starts_with("ICD").sum()
    assert coded == study.count(
        f"{stays} JOIN 'hosp/admissions.csv.gz' AS b ON a.subject_id = b.subject_id AND b.dischtime <= now "
        "JOIN 'hosp/diagnoses_icd.csv.gz' AS d ON d.hadm_id = b.hadm_id"
    )


def test_meds_with_its_label_file(recipe):
    study = recipe("meds labels").load()
    shards, labels = "'data/*/*.parquet'", "'icu_mortality_labels.parquet'"
    assert study.events.height == study.count(shards)
    assert study.labels == dict(study.sql(f"SELECT boolean_value::TEXT, count(*) FROM {labels} GROUP BY 1"))
    assert study.labels["true"] == 9
    pairs = f"{shards} JOIN {labels} USING (subject_id)"
    # A midnight on the day of the prediction may be a date.
    earlier = "time <= prediction_time AND time <> prediction_time::DATE"
    assert study.samples.events.height == study.count(f"{pairs} WHERE time IS NULL OR {earlier}")
    ages = study.sql(
        f"SELECT epoch(prediction_time - time) / 31557600 FROM {pairs} WHERE code = 'MEDS_BIRTH'"
    )
    found = sorted(study.samples.events.filter(code="age")["value"])
    assert found == pytest.approx(sorted(age for (age,) in ages), abs=1e-3)
    assert "Creatinine" in study.variables["LAB//50912//mg/dL"].description


def test_meds_with_a_derived_cohort(recipe):
    study = recipe("meds").load()
    waits = """SELECT epoch(min(time) FILTER (code = 'MEDS_DEATH')
               - min(time) FILTER (code ^@ 'ICU_ADMISSION'))
               / 86400 - 1 AS days FROM 'data/*/*.parquet' GROUP BY subject_id"""
    assert study.labels["1"] == study.count(f"({waits}) WHERE days > 0 AND days <= 365")
    assert study.samples.tallies.get("prevalent cases", 0) == study.count(f"({waits}) WHERE days <= 0")
    assert study.variables["age"].coverage == 1


def test_omop(recipe):
    study = recipe("omop").load()
    people, visits = study.count("'PERSON.csv'"), study.count("'VISIT_OCCURRENCE.csv'")
    tables = ("CONDITION_OCCURRENCE", "DRUG_EXPOSURE", "PROCEDURE_OCCURRENCE", "DEVICE_EXPOSURE")
    tables += ("MEASUREMENT", "OBSERVATION", "DEATH")
    assert study.kinds == (
        {name.partition("_")[0].lower(): study.count(f"'{name}.csv'") for name in tables}
        | dict.fromkeys(("age", "gender", "race", "ethnicity", "observation_period_end"), people)
        | {"visit": visits, "visit_end": visits}
    )
    expected = study.sql(
        """WITH v AS (SELECT DISTINCT person_id, visit_start_date AS day FROM 'VISIT_OCCURRENCE.csv'
                      WHERE visit_concept_id = 9202),
                c AS (FROM 'CONDITION_OCCURRENCE.csv' WHERE condition_concept_id = 40481087)
           SELECT count(*) FILTER (condition_start_date - day BETWEEN -90 AND 0) > 0,
                  count(*) FILTER (condition_start_date - day BETWEEN 1 AND 365) > 0
           FROM v LEFT JOIN c USING (person_id) GROUP BY person_id, day"""
    )
    assert study.samples.tallies["prevalent cases"] == sum(prevalent for prevalent, _ in expected)
    assert study.extract.cohort.rows["label"].to_list().count("1") == expected.count((False, True))
    weight = study.variables["measurement/3025315"]
    assert (weight.description, weight.unit) == ("Body weight", "kg")


def check_fhir(study, resources):
    counts = Counter(each["resourceType"] for each in resources)
    for kind in (
        "Condition",
        "Procedure",
        "MedicationRequest",
        "Immunization",
        "Encounter",
        "DocumentReference",
    ):
        assert study.kinds[kind] == counts[kind]
    assert study.kinds["Observation"] == sum(
        len(each.get("component", "1")) for each in resources if each["resourceType"] == "Observation"
    )
    assert set(study.events["subject"]) == {
        each["id"] for each in resources if each["resourceType"] == "Patient"
    }
    assert study.kinds["death"] == sum("deceasedDateTime" in each for each in resources)
    notes = [each["content"][0]["attachment"]["data"] for each in resources if "content" in each]
    read = study.events.filter(study.events["code"].str.starts_with("DocumentReference"))["text"]
    assert sorted(read) == sorted(base64.b64decode(note).decode().strip() for note in notes)


def test_fhir_bulk(recipe):
    study = recipe("bulk").load()
    lines = (
        line for file in study.root.glob("*.gz") for line in gzip.decompress(file.read_bytes()).splitlines()
    )
    resources = [json.loads(line) for line in lines]
    check_fhir(study, resources)
    visits = {
        (each["subject"]["reference"], each["period"]["start"])
        for each in resources
        if each["resourceType"] == "Encounter" and each["class"]["code"] == "AMB"
    }
    assert study.samples.cohort.height + study.samples.tallies["prevalent cases"] == len(visits)
    assert study.variables["DocumentReference/loinc/34117-2"].kind == "note"


def test_fhir_bundles(recipe):
    study = recipe("bundles").load()
    bundles = [json.loads(file.read_text()) for file in study.root.glob("*.json")]
    check_fhir(study, [entry["resource"] for bundle in bundles for entry in bundle["entry"]])
    assert study.samples.cohort.height == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["excel", "mimic", "meds"])
def test_optimize_and_predict(recipe, name):
    folder = recipe(name).folder
    with Study.open(folder) as study:
        estimate = study.optimize(backend="none", steps=0).estimate
        table = study.predictions().table
    assert estimate.low < estimate.value < estimate.high
    assert table["prediction"].is_between(0, 1).all() and table["prediction"].n_unique() > 10
    if name == "meds":
        output = folder / "predictions.parquet"
        done = CliRunner().invoke(main, ["-C", str(folder), "predict", "--format", "meds", "-o", str(output)])
        assert done.exit_code == 0, done.output
        written, given = pq.read_table(output), table.drop_nulls("prediction")  # MEDS has no blank
        assert written.schema.types == [pa.int64(), pa.timestamp("us"), pa.bool_(), pa.float32()]
        assert written["prediction_time"].to_pylist() == given["prediction_time"].to_list()
