import gzip
from datetime import date, datetime, timedelta

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from doctoragents_local.data import limits
from doctoragents_local.data.formats import read_file
from doctoragents_local.errors import InputError

LONG = 'code = "code"\nvalue = "value"\n'
CSV = "subject_id,time,code,value\na,2024-03-18 12:00:00,Hämo,1.5\na,2024-03-19 12:00:00,crp,20\n"
EXPECTED = [(1.5, "Hämo", 1.5), (0.5, "crp", 20)]
FRAME = pl.read_csv(CSV.encode(), try_parse_dates=True)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)


@pytest.mark.parametrize(
    "text",
    [
        *(CSV.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(CSV.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", ",\n")),
        *(title + CSV for title in ("\ufeff", "\n\n", "Labs, by code\n\n", "sep=,\n", "Labs,,,\n,,,\n")),
        CSV.replace("subject_id,time", " Subject ID ,TIME"),
        "\ufeff" + FRAME.write_csv(quote_style="always"),
        FRAME.write_csv(quote_style="always").replace('","', '", "'),
        CSV + CSV.splitlines()[0],
        CSV.rstrip(),
    ],
)
def test_spellings_of_a_csv_file(study, text):
    assert study.write(text).seen("ago", "code", "value") == EXPECTED


@pytest.mark.parametrize("title", ["", "Labs, 2024\n\n", "Labs,,,\n"])
def test_a_file_is_read_without_knowing_its_columns(tmp_path, title):
    (tmp_path / "x.csv").write_text(title + CSV)
    assert read_file(tmp_path / "x.csv").rows() == [tuple(line.split(",")) for line in CSV.split("\n")[1:3]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_stated_not_guessed(study, encoding):
    with pytest.raises(InputError, match="encoding ="):
        study.write(CSV.encode(encoding)).extract()
    study.write(gzip.compress(CSV.encode(encoding)), path="e.csv.gz", table=LONG + f'encoding = "{encoding}"')
    assert study.seen("ago", "code", "value") == EXPECTED


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("e.parquet", FRAME.write_parquet),
        (
            "e.xlsx",
            lambda path: workbook(
                path, Labs=[[], ["Labs"], [], FRAME.columns, *FRAME.rows()], Empty=[], About=[["synthetic"]]
            ),
        ),
        ("e.sav", lambda path: pyreadstat.write_sav(FRAME.to_pandas(), path)),
        ("e.dta", lambda path: pyreadstat.write_dta(FRAME.to_pandas(), path)),
        ("e.xpt", lambda path: pyreadstat.write_xport(FRAME.to_pandas(), path)),
    ],
)
def test_formats(study, name, write):
    write(str(study.folder / name))
    assert study.write(None, path=name).seen("ago", "code", "value") == EXPECTED


def test_a_sas_datetime_counts_from_1960(study):
    seconds = (datetime(2024, 3, 19) - datetime(1960, 1, 1)).total_seconds()
    frame = pd.DataFrame({"subject_id": ["a"], "time": [seconds], "code": ["x"], "value": [1.0]})
    pyreadstat.write_xport(frame, str(study.folder / "e.xpt"), variable_format={"time": "DATETIME20."})
    assert study.write(None, path="e.xpt").seen("ago") == [1]


def test_a_sheet_of_mixed_cells(study):
    rows = [FRAME.columns, *[["a", date(2024, 3, 1), 50912, 1.234]] * 1500]
    rows += [["a", "2024-03-02", "x", "<0,5"], ["a", date(2024, 3, 3), "x", "NEG"]]
    workbook(study.folder / "e.xlsx", Notes=[["synthetic"]], Labs=rows, Old=rows[:2])
    with pytest.raises(InputError, match="several sheets: Labs, Old"):
        study.write(None, path="e.xlsx").extract()
    for mark in ("", 'decimal = ","'):
        with pytest.raises(InputError, match=r"could be 1\.234 or 1234"):
            study.write(None, path="e.xlsx", table=LONG + f'sheet = "Labs"\n{mark}').extract()
    study.write(None, path="e.xlsx", table=LONG + 'sheet = "Labs"\ndecimal = "."')
    assert study.seen("ago", "code", "value", "text")[-3:] == [
        (19, "50912", 1.234, None),
        (18, "x", 0.5, "<0.5"),
        (17, "x", None, "NEG"),
    ]


def test_a_glob_joins_files_that_differ_in_type_and_order(study):
    FRAME.head(1).write_parquet(study.folder / "part1.parquet")
    FRAME.tail(1).select("value", "code", "time", SUBJECT_ID="subject_id").write_csv(
        study.folder / "part2.csv"
    )
    assert study.write(None, path="part*").seen("ago", "code", "value") == EXPECTED


def test_one_file_of_a_glob_does_not_settle_anothers_numbers(study):
    (study.folder / "e1.csv").write_text("subject_id,time,code,value\na,13/03/2024,x,1.234\n")
    (study.folder / "e2.csv").write_text("subject_id;time;code;value\na;14/03/2024;x;1,5\n")
    with pytest.raises(InputError, match="decimal ="):
        study.write(None, path="e?.csv").extract()


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("cohorts.csv", None, 'no such file.*Did you mean "cohort.csv"'),
        ("e.csv", "", "is empty"),
        ("e.csv", CSV.replace("value", "valu"), 'no column "value". Did you mean "valu"'),
        ("e.csv", "subject_id,time,code,value,value\n", '2 columns called "value"'),
        ("e.csv", CSV.replace("1.5", "1,5"), "line 2: 5 cells"),
        ("e.csv", CSV.replace("Hämo", '"Hämo'), "quote"),
        ("e.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged"),
        *((f"e.{kind}", CSV, "damaged") for kind in ("parquet", "xlsx", "xls", "sav", "sas7bdat", "csv.gz")),
    ],
)
def test_unreadable_files(study, path, content, message):
    with pytest.raises(InputError, match=message):
        study.write(content, path=path).extract()


def test_stray_quotes_never_swallow_rows(study):
    study.write(CSV + "a,2024-03-20,height,5'6\"\na,2024-03-20,k,4\na,2024-03-20,height,5'7\"\n")
    assert study.seen("code") == ["Hämo", "crp", "height", "height", "k"]


@pytest.mark.parametrize(
    "limit", ["TABLE_BYTES", "COLUMNS", "VARIABLES", "CELL_CHARACTERS", "NAME_CHARACTERS", "SAMPLE_EVENTS"]
)
def test_limits(study, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1"):
        study.write(CSV.replace(",20\n", ",NEG\n")).samples()


def test_limits_on_workbooks_and_cohorts(study, monkeypatch):
    workbook(study.folder / "e.xlsx", Labs=[FRAME.columns, *FRAME.rows()])
    study.write(None, "subject_id,prediction_time,label\na,2024-03-20,1\na,2024-03-21,1\n", path="e.xlsx")
    monkeypatch.setattr(limits, "SAMPLES", 1)
    with pytest.raises(InputError, match="rows: 2 is over the limit of 1"):
        study.extract()
    assert study.write(None, None, path="e.xlsx", keys="index = {}").samples().cohort.height == 1
    with pytest.raises(InputError, match="rows: 2 is over the limit of 1"):
        study.write(None, None, path="e.xlsx", keys='index = { pick = "each" }').extract()
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", (study.folder / "e.xlsx").stat().st_size)
    with pytest.raises(InputError, match="bytes when unpacked"):
        study.extract()


def test_a_real_sheet_with_the_subject_on_first_rows_only(real_data, tmp_path, study):
    (sheet,) = (real_data / "formats" / "excel_covid").glob("*.xlsx")
    shared = f'path = "{sheet}"\nsubject = "PATIENT_ID"\nfill_subject = true\n'
    (tmp_path / "dal.toml").write_text(
        f'[cohort]\n{shared}time = "Discharge time"\nlabel = "outcome"\nstatic = ["age", "gender"]\n'
        f'[[events]]\n{shared}time = "RE_DATE"\ncolumns = ["hemoglobin", "Lactate dehydrogenase"]\n'
    )
    assert study.samples().cohort["label"].value_counts().sort("label").rows() == [("0", 201), ("1", 174)]
    assert study.samples(labelled=False).cohort.height == 6120


def test_a_sheet_that_starts_anywhere_and_has_odd_columns(study):
    odd = [True, date(2024, 1, 1), timedelta(hours=2), 3.5, "x"]
    rows = [[None, None, *FRAME.row(0), None, cell] for cell in odd]
    workbook(study.folder / "e.xlsx", Labs=[[], [], [None, None, *FRAME.columns, None, "odd"], [], *rows])
    assert study.write(None, path="e.xlsx").seen("ago", "code", "value") == EXPECTED[:1] * 5


def test_a_sheet_with_only_a_header(study):
    workbook(study.folder / "e.xlsx", Labs=[FRAME.columns])
    assert study.write(None, path="e.xlsx").seen("code") == []
