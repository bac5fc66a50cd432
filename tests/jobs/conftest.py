import pytest

from doctoragents_local.report import gather


@pytest.fixture
def with_report():
    """Asks for real reports in a module that otherwise uses `no_report`."""


@pytest.fixture
def no_report(request, monkeypatch):
    """Releases get no report.html, which is slow to draw."""
    if "with_report" not in request.fixturenames:
        monkeypatch.setattr(gather, "report_files", lambda finished: {})
