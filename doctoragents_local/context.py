"""What every job starts from: the study's folder, dal.toml, lock and database, a sandbox and an LLM."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from doctoragents_local.data.config import Config, load_config
from doctoragents_local.data.store import Store
from doctoragents_local.files import locked
from doctoragents_local.llm.choice import LlmChoice
from doctoragents_local.llm.protocol import LLM
from doctoragents_local.pipeline.runner import Runner, open_sandbox
from doctoragents_local.progress import Progress, Reporter


class JobContext(ExitStack):
    """A job's hold on a study. The sandbox and the LLM start when first needed, and end with the job.

    `llm` is the caller's own back end, which is used in place of any other and is not closed.
    `config` replaces dal.toml. Pass `lock=False` where the caller already holds the study's lock.
    """

    def __init__(
        self,
        folder: Path,
        progress: Callable[[Progress], None] | None = None,
        *,
        llm: LLM | None = None,
        config: Config | None = None,
        lock: bool = True,
    ) -> None:
        super().__init__()
        self.folder = folder
        self.config = config or load_config(folder)
        self.store = Store(folder)
        self.reporter = Reporter(progress)
        self.own_llm = llm
        if lock:
            self.enter_context(locked(folder))

    @cached_property
    def runner(self) -> Runner:
        """The runner of pipeline code, in a sandbox that can see neither the study nor its data."""
        private = [self.folder, self.folder / self.config.data]
        sandbox = self.enter_context(open_sandbox(private, self.config.cluster))
        # On this process's small matrices, more threads only spin, on cores that the workers need.
        import_module("scipy.optimize")  # it brings a BLAS of its own
        self.enter_context(threadpool_limits({"libscipy_openblas": 1}))
        return Runner(sandbox)

    def start_llm(self, choice: LlmChoice) -> LLM:
        """Return the caller's own LLM, or else start the chosen one for the rest of the job."""
        if self.own_llm:
            return self.own_llm
        from doctoragents_local.llm.connect import start_llm  # slow to import, and most nights ask no LLM

        self.reporter.doing("Starting the LLM")
        return self.enter_context(closing(start_llm(choice)))
