from doctoragents_local.cli.display import display
from doctoragents_local.progress import Reporter


def test_only_an_accepted_edit_is_green_whatever_a_line_says(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    with display() as show:
        reporter = Reporter(show)
        reporter.edit_judged("kept", 0.7, accepted=True)
        reporter.tell("notice: accepted.")
        reporter.edit_judged("declined: accepted.", 0.7, accepted=False)
    printed = capsys.readouterr().err
    assert "\x1b[32mkept" in printed
    assert (printed.count("\x1b[32m"), printed.count(": accepted.")) == (1, 2)
