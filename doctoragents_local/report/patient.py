"""One patient's page: the rationale, the evidence, similar patients and the timeline."""

from collections import Counter
from typing import Any

from matplotlib.axes import Axes

from doctoragents_local.report.figures import GREY, ORANGE, svg
from doctoragents_local.report.page import render

PLOTTED = 15  # findings, the most often mentioned


def patient_page(*, record: Any, run: Any, unit: str, **values: Any) -> bytes:
    """Render the page. `record` and `run` are the trajectory reader's."""
    findings = run.memory.findings
    names = [name for name, _ in Counter(each.name for each in findings).most_common(PLOTTED)]

    def draw(axes: Axes) -> None:
        axes.plot([each.ago for each in record.entries], [0] * len(record.entries), "|", color=GREY)
        for each in findings:
            if each.name in names:
                face = ORANGE if each.present else "white"
                axes.plot(each.ago, names.index(each.name) + 1, "o", color=ORANGE, markerfacecolor=face)
        axes.set_yticks(range(len(names) + 1), ["all entries", *(name[:40] for name in names)])
        axes.set(xlabel=f"{unit} before the prediction", ylim=(len(names) + 0.6, -0.6))
        axes.invert_xaxis()

    timeline = svg(draw, "When each finding was recorded", (7, 1.1 + 0.25 * len(names)))
    cited = {each.entry for each in findings}
    return render("patient", record=record, run=run, timeline=timeline, cited=cited, **values)
