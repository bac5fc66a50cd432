"""The tutorial, block by block in an empty folder, gives the outputs that it quotes."""

import html
import re

import pytest

from tests.docs.manual import ROOT, blocks, run

DECIMAL = r"([+−-]?\d+\.\d+)"  # noqa: RUF001 (the report's minus sign)


def shows(output, quoted):
    """Words and counts must be the same. Estimates may differ by 0.02, or by 5% where that is more."""
    parts = re.split(DECIMAL, " ".join(quoted.split()))
    pattern = DECIMAL.join(map(re.escape, parts[::2]))
    expected = pytest.approx(numbers(parts[1::2]), abs=0.02, rel=0.05)
    matches = re.finditer(rf"(?<!\d){pattern}(?!\d)", " ".join(output.split()))
    return any(numbers(match.groups()) == expected for match in matches)


def numbers(texts):
    return [float(text.replace("\N{MINUS SIGN}", "-")) for text in texts]


def test_a_quotation_may_differ_only_in_its_last_digits():
    assert shows("0:01\nauroc  0.751 in 321 subjects", "auroc 0.743 in 321 subjects")
    assert not shows("auroc 0.651 in 321 subjects", "auroc 0.743 in 321 subjects")
    assert not shows("auroc 0.743 in 322 subjects", "auroc 0.743 in 321 subjects")
    assert not shows("149 left out", "49 left out")


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    study, packages = tmp_path / "study", str(tmp_path / "packages")
    study.mkdir()
    aside = {"PIP_TARGET": packages, "PIP_NO_DEPS": "1", "PYTHONPATH": packages}  # not into this environment
    output, wrong = None, []
    for block in blocks([ROOT / "docs/tutorial.md"]):
        if block.file:
            (study / block.file).write_text(block.text)
        elif block.language != "text":
            output = run(block.language, block.text, study, **aside)
        else:
            if output is None:  # no command of its own, so it quotes the report
                page = (study / "releases/live/report.html").read_text()
                output = html.unescape(re.sub(r"<[^>]+>", " ", page))
            if missing := [part for part in block.text.split("...\n") if not shows(output, part)]:
                wrong.append(f"{block} quotes\n{''.join(missing)}but the output was\n{output[-3000:]}")
            output = None
    assert not wrong, "\n".join(wrong)
    assert (study / "releases/live").resolve().name == "0002"
