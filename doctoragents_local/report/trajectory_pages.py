"""Hands what the trajectory jobs found to the report package. Pages stay inside the study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from doctoragents_local.evaluation.metrics import Array
from doctoragents_local.files import write_private
from doctoragents_local.trajectory.calls import digest
from doctoragents_local.trajectory.reader import Reading
from doctoragents_local.trajectory.record import Record
from doctoragents_local.trajectory.releases import TrajectoryRelease, TrajectoryStore
from doctoragents_local.trajectory.session import Session


def write_patient(
    session: Session,
    record: Record,
    run: Reading,
    risk: float | None,
    release: TrajectoryRelease | None,
    unit: str,
) -> Path:
    """Write one patient's page, note whom it quotes, and return its path."""
    from doctoragents_local.report.patient import patient_page

    store = TrajectoryStore(session.folder)
    path = store.make() / "patients" / f"{digest(record.subject, record.time)[:16]}.html"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # Of a similar patient, no words of their own: a rationale may repeat a name or a date from their notes.
    own = {each.name for each in run.memory.findings if each.present}
    similar = [
        {
            "similarity": each.similarity,
            "label": each.label,
            "score": each.score,
            "shared": sorted(own & {*each.findings}),
        }
        for each in run.neighbours
    ]
    page = patient_page(
        record=record,
        run=run,
        risk=risk,
        unit=unit,
        similar=similar,
        question=session.method.background,
        model=session.llm.name,
        release=release and release.number,
    )
    store.note_users(path, [record.subject, *(each.subject for each in run.neighbours)])
    write_private(path, page)
    return path


def write_evaluation(
    session: Session, result: BaseModel, labels: Array, scores: Mapping[str, Sequence[float | None]]
) -> None:
    """Write evaluation.html."""
    from doctoragents_local.report.evolution import evolution_page

    page = evolution_page(result, session.tunings(), labels, scores, session.method.background)
    write_private(TrajectoryStore(session.folder).make() / "evaluation.html", page)
