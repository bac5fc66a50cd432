"""What every job that searches does first: lock the study, read and check the data, start the LLM."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from doctoragents_local.checks.findings import examine
from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.context import JobContext
from doctoragents_local.data.digests import source_hashes
from doctoragents_local.data.samples import Samples
from doctoragents_local.data.steady import Watch
from doctoragents_local.erasure.subjects import finish_erasures
from doctoragents_local.erasure.unlearning import with_clean_pipeline
from doctoragents_local.errors import HeldBack, InputError
from doctoragents_local.llm.choice import LlmChoice, LlmFlags
from doctoragents_local.llm.fingerprint import same_name
from doctoragents_local.llm.protocol import LLM, LLMError
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.runs import JobName, Run, StoredRun, digest, find_run
from doctoragents_local.search.settings import Settings, learners
from doctoragents_local.trajectory.extracted import with_extracted


class SearchJob(JobContext):
    """The context of a job that searches or refits."""

    def __init__(self, job: JobName, folder: Path, options: dict[str, Any]) -> None:
        self.job, self.began = job, time.monotonic()
        self.given = {key: value for key, value in options.items() if value not in (None, ())}
        self.resume: bool = self.given.pop("resume", False)
        if "llm" in self.given and self.given.get("backend") == "none":
            raise InputError('Give either `llm` or backend = "none", not both.')
        super().__init__(folder, self.given.pop("progress", None), llm=self.given.pop("llm", None))
        try:
            learners(self.config)
            finish_erasures(self.store)
        except BaseException:
            self.close()  # frees the lock
            raise

    @cached_property
    def earlier(self) -> StoredRun | None:
        """The run to resume."""
        if not self.resume:
            return None
        run = find_run(self.store, job=self.job)
        if run is None or run.result is not None:
            raise InputError("This study has no unfinished run. Run again without --resume.")
        return run

    @cached_property
    def settings(self) -> Settings:
        if self.earlier:
            return self.earlier.settings.resumed(self.given)
        return Settings.of(self.config, self.folder, self.given)

    @cached_property
    def _watch(self) -> Watch:
        return Watch(self.folder / self.config.data, self.config.sources)

    @cached_property
    def files(self) -> dict[str, str]:
        """The hashes of the tables' files. `inputs` refuses any that has changed since."""
        return source_hashes(self.config, self._watch.root)

    @cached_property
    def inputs(self) -> Inputs:
        self.reporter.doing("Reading the data")
        _ = self.files
        try:
            with self._watch.reading():
                inputs = read_inputs(
                    self.folder, self.config, self.store, add_events=partial(with_extracted, self.folder)
                )
        except InputError as error:
            if self.job != "retrain":
                raise
            # `retrain` has seen that dal.toml is as it was, so the fault is the extract's.
            raise HeldBack(f"{error}\nThe extract was held back, and nothing stored has changed.") from None
        if self.earlier and self.earlier.digest != digest(inputs.extract):
            raise InputError(
                "The data or dal.toml has changed since that run began. Run again without --resume."
            )
        return inputs

    @cached_property
    def warnings(self) -> list[str]:
        """Raises `HeldBack` on a likely leak."""
        inputs = self.inputs
        self.reporter.doing("Checking the data")
        findings = examine(inputs)
        findings.stop_on_leaks()
        warnings = list[str](findings.warnings)
        if self.runner.sandbox.confinement == "none":
            warnings.append("This host has no working sandbox, so only built-in and spec-rendered code runs.")
            self.reporter.tell(warnings[-1])
        return warnings

    def searcher(
        self, settings: Settings, live: LiveRelease | None = None, resumed: int | None = None
    ) -> SearchPlan:
        """With `live`, its searches go on from that release's."""
        runner, warnings = self.runner, list(self.warnings)  # the sandbox starts while the data is read
        llm = self._started(settings) if settings.asks_llm else None
        live = with_clean_pipeline(live, self.inputs) if live else None
        lineage = live.lineage if live else []
        run = Run(self.job, self.folder, self.inputs, self.files, settings, lineage, resumed)
        if llm and (others := [name for name in run.models() if not same_name(name, llm.name)]):
            raise InputError(
                f"That run began with {min(others)}, and this is {llm.name}. Serve the same model."
            )
        if settings.start:
            warnings.append(
                "The estimate assumes that the --start code was not chosen by looking at these patients."
            )
        deadline = self.began + (settings.time_limit or math.inf)
        return SearchPlan(run, runner, llm, self.reporter, deadline, warnings, settings.steps, live)

    def _started(self, settings: Settings) -> LLM:
        named = LlmFlags(settings.backend, settings.model, settings.url)
        try:
            return self.start_llm(LlmChoice.exactly(self.config.llm, self.folder, named))
        except InputError as error:
            if self.earlier or settings.url or self.config.llm.backend or "backend" in self.given:
                raise
            raise InputError(f"{error}\nOr add  --backend vllm  for a server, or  --backend none") from None


@contextmanager
def open_run(job: JobName, folder: Path, options: dict[str, Any]) -> Iterator[tuple[SearchPlan, Samples]]:
    """Gives the searcher and the labelled samples."""
    with SearchJob(job, folder, options) as work:
        searcher = work.searcher(work.settings, resumed=work.earlier.number if work.earlier else None)
        try:
            yield searcher, work.inputs.samples
        except LLMError as error:
            raise LLMError(
                f"{error}\nThere is no result yet. Finished steps are saved: go on with  dal {job} --resume"
            ) from None
