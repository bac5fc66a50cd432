"""The context of `optimize`, `validate` and `retrain`: their settings, checked data and search plan."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from doctoragents_local.checks.findings import examine
from doctoragents_local.checks.inputs import Inputs, read_inputs
from doctoragents_local.context import JobContext
from doctoragents_local.data.digests import files_digest, is_same_data, source_hashes
from doctoragents_local.data.extract import Extract
from doctoragents_local.data.steady import Watch
from doctoragents_local.erasure.subjects import finish_erasures
from doctoragents_local.erasure.unlearning import with_clean_pipeline
from doctoragents_local.errors import HeldBack, InputError
from doctoragents_local.llm.choice import LlmChoice, LlmFlags
from doctoragents_local.llm.fingerprint import same_name
from doctoragents_local.llm.protocol import LLM, LLMError
from doctoragents_local.release.live import LiveRelease
from doctoragents_local.search.options import SearchOptions
from doctoragents_local.search.plan import SearchPlan
from doctoragents_local.search.runs import JobName, Run, StoredRun, find_run
from doctoragents_local.search.searcher import Searcher
from doctoragents_local.search.settings import Settings, learners
from doctoragents_local.trajectory.extracted import with_extracted


class SearchJob(JobContext):
    """The context of a job that searches or refits. It reads and checks the data when that is needed."""

    def __init__(self, name: JobName, folder: Path, options: SearchOptions) -> None:
        self.name, self.options, self.began = name, options, time.monotonic()
        if options.llm and options.backend == "none":
            raise InputError('Give either `llm` or backend = "none", not both.')
        super().__init__(folder, options.progress, llm=options.llm)
        try:
            learners(self.config)
            finish_erasures(self.store)
            self.interrupted = self._find_interrupted() if options.resume else None
            if self.interrupted:
                self.settings = self.interrupted.settings.resumed(options)
            else:
                self.settings = Settings.of(self.config, folder, options)
        except BaseException:
            self.close()  # frees the lock
            raise

    @cached_property
    def files(self) -> dict[str, str]:
        """The hashes of the tables' files. `inputs` refuses any file that has changed since."""
        return source_hashes(self.config, self._watch.root)

    @cached_property
    def inputs(self) -> Inputs:
        """The study's data: read, labelled and split."""
        self.reporter.doing("Reading the data")
        _ = self.files
        try:
            with self._watch.reading():
                inputs = read_inputs(
                    self.folder, self.config, self.store, add_events=partial(with_extracted, self.folder)
                )
        except InputError as error:
            if self.name != "retrain":
                raise
            # `retrain` has seen that dal.toml is as it was, so the fault is the extract's.
            raise HeldBack(f"{error}\nThe extract was held back, and nothing stored has changed.") from None
        if self.interrupted and not is_same_data([self.interrupted.digest], lambda: inputs.extract):
            raise InputError(
                "The data or dal.toml has changed since that run began. Run again without --resume."
            )
        return inputs

    @cached_property
    def warnings(self) -> list[str]:
        """What the checks found suspect in the data. A likely leak raises `HeldBack`."""
        inputs = self.inputs
        self.reporter.doing("Checking the data")
        findings = examine(inputs)
        findings.stop_on_leaks()
        warnings = list[str](findings.warnings)
        if self.runner.sandbox.confinement == "none":
            warnings.append("This host has no working sandbox, so only built-in and spec-rendered code runs.")
            self.reporter.tell(warnings[-1])
        return warnings

    def has_data_of(self, digests: Collection[str]) -> bool:
        """Whether the study's data has one of these digests. Tables are read only if their bytes are new."""

        def read() -> Extract:
            _ = self.runner  # the sandbox starts while the data is read
            return self.inputs.extract

        return is_same_data(digests, read, files_digest(self.config, self.files, self.store))

    def plan(self, settings: Settings, live: LiveRelease | None = None) -> SearchPlan:
        """Check the data, start any LLM, and plan a run. With `live`, it goes on from that release."""
        runner, warnings = self.runner, list(self.warnings)  # the sandbox starts while the data is read
        llm = self._start_agents_llm(settings) if settings.asks_llm else None
        live = with_clean_pipeline(live, self.inputs) if live else None
        lineage = live.lineage if live else []
        resumed = self.interrupted.number if self.interrupted else None
        run = Run(self.name, self.folder, self.inputs, self.files, settings, lineage, resumed)
        if llm and (others := [name for name in run.models() if not same_name(name, llm.name)]):
            raise InputError(
                f"That run began with {min(others)}, and this is {llm.name}. Serve the same model."
            )
        if settings.start:
            warnings.append(
                "The estimate assumes that the --start code was not chosen by looking at these patients."
            )
        searcher = Searcher(self.config, self.inputs.outcome, settings, runner, llm, self.reporter, warnings)
        return SearchPlan(run, searcher, self.began + (settings.time_limit or math.inf), live)

    @cached_property
    def _watch(self) -> Watch:
        return Watch(self.folder / self.config.data, self.config.sources)

    def _find_interrupted(self) -> StoredRun:
        run = find_run(self.store, job=self.name)
        if run is None or run.result is not None:
            raise InputError("This study has no unfinished run. Run again without --resume.")
        return run

    def _start_agents_llm(self, settings: Settings) -> LLM:
        named = LlmFlags(settings.backend, settings.model, settings.url)
        try:
            return self.start_llm(LlmChoice.exactly(self.config.llm, self.folder, named))
        except InputError as error:
            if self.interrupted or settings.url or self.config.llm.backend or self.options.backend:
                raise
            raise InputError(f"{error}\nOr add  --backend vllm  for a server, or  --backend none") from None


@contextmanager
def open_plan(name: JobName, folder: Path, options: SearchOptions) -> Iterator[SearchPlan]:
    """Hold the study for a run that can be resumed, and give that run's plan."""
    with SearchJob(name, folder, options) as job:
        plan = job.plan(job.settings)
        try:
            yield plan
        except LLMError as error:
            raise LLMError(
                f"{error}\nThere is no result yet. Finished steps are saved: go on with  dal {name} --resume"
            ) from None
