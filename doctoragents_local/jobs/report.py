"""`dal report`: adds what is costly or came later, and writes the page again."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from doctoragents_local.context import JobContext
from doctoragents_local.errors import InputError
from doctoragents_local.llm.choice import LlmFlags
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.progress import Progress
from doctoragents_local.release.releases import Releases
from doctoragents_local.report import files
from doctoragents_local.report.evidence import FeatureGrades
from doctoragents_local.report.external import externals
from doctoragents_local.report.judging import judge_llm, judged
from doctoragents_local.report.rebuild import report_config, updated_evidence, write_report


class Reported(BaseModel):
    """What `dal report` wrote."""

    release: int
    path: Path
    ranking: Path
    refits: int
    judge: FeatureGrades | None
    warnings: list[str]


def report(
    folder: Path,
    *,
    release: int | None = None,
    refits: int | None = None,
    judge: bool = False,
    llm: LLM | None = None,
    progress: Callable[[Progress], None] | None = None,
    backend: Literal["vllm", "transformers"] | None = None,
    model: str | None = None,
    url: str | None = None,
) -> Reported:
    """Write a release's report again, with bootstrap refits and, if asked, an LLM's grades of its features.

    `backend`, `model` and `url` choose the judge, unless it is the `llm`.
    """
    loaded = Releases(folder).load(release)
    flags = LlmFlags(backend=backend, model=model, url=url)
    if (backend or model or url or llm) and not judge:
        raise InputError("--backend, --model and --url choose the judge. Add  --judge, or leave them out.")
    if refits is not None and not (refits == 0 or 2 <= refits <= 1000):
        raise InputError("--refits takes 2 to 1,000, or 0 for none.")
    config = loaded.manifest.config
    with JobContext(folder, progress, config=report_config(folder, loaded), lock=False) as job:
        job.enter_context(threadpool_limits({"libscipy_openblas": 1}))  # more threads would only spin
        grader = (llm or job.enter_context(judge_llm(folder, config, flags))) if judge else None
        evidence, warnings = updated_evidence(job, loaded, refits)
        external = externals(loaded.path, warnings)
        write_report(loaded, evidence, external)  # before the judge too, so that its failure loses no refit
        if grader:
            features = evidence.drivers.features
            job.reporter.doing("Judge", f"grading {len(features)} features")
            evidence.judgement = judged(grader, config.task, features, evidence.story.models)
            write_report(loaded, evidence, external)
    return Reported(
        release=loaded.number,
        path=loaded.path / files.PAGE,
        ranking=loaded.path / files.RANKING,
        refits=evidence.instability.refits if evidence.instability else 0,
        judge=evidence.judgement,
        warnings=warnings + evidence.subgroup_warnings,
    )
