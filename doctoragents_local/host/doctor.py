"""`dal doctor`: whether this host can do the job, and how to mend it where not. It changes nothing."""

import shlex
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from doctoragents_local.data.config import Cluster, Config, Llm, load_config
from doctoragents_local.data.names import listed
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.host import exposure
from doctoragents_local.host.gpus import GIB, gpus, gpus_a_copy
from doctoragents_local.host.serve import default_context, heads_of, size_of, weights_of
from doctoragents_local.llm import weights
from doctoragents_local.llm.address import DEFAULT_URL, checked_address
from doctoragents_local.llm.choice import Backend, LlmChoice, LlmFlags, choose_llm
from doctoragents_local.llm.connect import EMBEDDED_DEFAULT, start_llm
from doctoragents_local.llm.server import Server
from doctoragents_local.pipeline.runner import open_sandbox
from doctoragents_local.sandbox.launch import why_unconfined

Status = Literal["ok", "warning", "failed", "skipped"]
Verdict = tuple[Status, str]  # A message's later lines are its remedy.


class Check(BaseModel):
    name: str
    status: Status
    detail: str
    remedy: str | None


class Diagnosis(BaseModel):
    healthy: bool  # no check failed
    checks: list[Check]


def doctor(
    folder: str | Path = ".",
    *,
    backend: Backend | None = None,
    model: str | None = None,
    url: str | None = None,
) -> Diagnosis:
    """Check the host, for the study in `folder` if there is one. The options override its [llm]."""
    folder = Path(folder).resolve()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the study's dal.toml.")
    config = load_config(folder) if (folder / "dal.toml").exists() else None
    llm = choose_llm(config.llm if config else Llm(), folder, LlmFlags(backend, model, url))
    host = _Host(folder, config, llm)
    examinations = {
        "sandbox": host.sandbox,
        "gpu": host.gpu,
        "weights": host.weights,
        "server": host.server,
        "schemas": host.schemas,
        "files": host.files,
        "cluster": host.cluster,
    }
    checks = [_check(name, examine) for name, examine in examinations.items()]
    return Diagnosis(healthy=all(check.status != "failed" for check in checks), checks=checks)


def _check(name: str, examine: Callable[[], Verdict]) -> Check:
    try:
        status, message = examine()
    except DalError as error:
        status, message = "failed", str(error)
    except OSError as error:
        status, message = "failed", f"{error}\nMend that, and run  dal doctor  again."
    # Errors put their remedy on a second line, or in their last sentence.
    if status == "failed" and "\n" not in message:
        message = ".\n".join(message.rsplit(". ", 1))
    detail, _, remedy = message.partition("\n")
    return Check(name=name, status=status, detail=detail, remedy=remedy or None)


class _Listing(BaseModel):
    data: list[dict[str, object]]


@dataclass
class _Host:
    folder: Path
    config: Config | None
    llm: LlmChoice
    reached: bool = False  # the server

    @cached_property
    def _embedded(self) -> str | None:
        """The model that would run inside dal. Outside a study, none is taken for granted."""
        backend = self.llm.backend or ((self.config or self.llm.model) and "transformers")
        return (self.llm.model or EMBEDDED_DEFAULT) if backend == "transformers" else None

    def sandbox(self, cluster: Cluster | None = None) -> Verdict:
        private = [self.folder, self.folder / self.config.data] if self.config else []
        with open_sandbox(private, cluster) as sandbox, tempfile.NamedTemporaryFile() as decoy:
            if sandbox.confinement == "none":
                return "failed", f"Generated code cannot be confined, so it is never run. {why_unconfined()}"
            task = "doctoragents_local.sandbox.probe:attempt"
            try:
                leaks = sandbox.submit(task, {"path": decoy.name}, {}, seconds=60, trusted=False).result()
            except DalError as error:
                return (
                    "failed",
                    f"{error}\nInstall what it lacks. LightGBM needs libgomp (libgomp1 on Debian).",
                )
            if leaks:
                return "failed", f"A worker could {' and '.join(leaks)}.\nRun no generated code on this host."
            refused = "a file, a socket and a program were refused"
            return "ok", f"{sandbox.confinement} with seccomp, {sandbox.workers} workers; {refused}."

    def gpu(self) -> Verdict:
        if not (found := gpus()):
            if self.llm.backend == "none":
                return "skipped", "No LLM is used."
            return "warning", (
                "No NVIDIA GPU is visible, so only small models can run here.\n"
                "Install NVIDIA's driver, or use a vLLM server on a machine that has a GPU."
            )
        cards = ", ".join(f"{gpu.name} ({gpu.memory / GIB:.0f} GiB)" for gpu in found)
        if model := self.llm.model:
            with suppress(InputError):  # weights that only the server has
                path, preset, config = weights_of(model)
                if not gpus_a_copy(found, size_of(path), default_context(preset, config), heads_of(config)):
                    return "warning", f"{cards}: too little for {model}.\nServe a smaller model."
        return "ok", f"{cards}."

    def weights(self) -> Verdict:
        if self._embedded:
            weights_of(self._embedded)
        names = [status.name for status in weights.list_models() if status.path]
        for name in names:
            if problems := weights.verify(name):
                remedy = f"Run  dal models pull {name}  or install the bundle again."
                return "failed", f"{name}: {'; '.join(problems)}.\n{remedy}"
        if self._embedded and not all(map(find_spec, ("torch", "transformers", "llguidance"))):
            return "failed", (
                "The transformers back end is not installed.\nInstall the extra `transformers`, "
                'or set  backend = "vllm"  under [llm] in dal.toml.'
            )
        if not names:
            return "skipped", "No preset's weights are on this machine."
        return "ok", f"{', '.join(names)}: every file matches its checksum."

    def server(self) -> Verdict:
        if self.llm.backend != "vllm":
            return "skipped", "The back end is not vllm. --url checks a server."
        address = checked_address(self.llm.url or DEFAULT_URL, self.llm.hosts, self.llm.ca_file)
        server = Server(address)
        [listing] = server.run([partial(server.ask, "/v1/models", _Listing)])
        self.reached = True
        if exposure.listens_everywhere(address):
            return "failed", (
                f"The server at {address.url} also listens to the network, where its key is not enough.\n"
                "Start it with  dal serve"
            )
        return "ok", f"{address.url} serves {', '.join(str(model.get('id')) for model in listing.data)}."

    def schemas(self) -> Verdict:
        if not self.reached:
            return "skipped", "There is no server to ask."
        with closing(start_llm(self.llm)) as llm:
            return "ok", f"{llm.name} gave a reply that only an enforced schema can produce."

    def files(self) -> Verdict:
        if not self.config:
            return "skipped", "This folder has no dal.toml. -C names a study."
        own, tables = exposure.open_files(self.folder, self.config)
        if own:
            remedy = f"Run  chmod -R go-rwx {shlex.quote(str(self.folder))}"
            return "failed", f"Other users can read or change {_some(own)}.\n{remedy}"
        if tables:
            remedy = f"Unless each of them may, run  chmod go-rwx {shlex.join(map(str, tables[:3]))}"
            return "warning", f"Other users can read or change {_some(tables)}.\n{remedy}"
        return "ok", "Only their owner can reach the study's patient data."

    def cluster(self) -> Verdict:
        if not (self.config and self.config.cluster.address):
            return "skipped", "dal.toml names no cluster."
        return self.sandbox(self.config.cluster)


def _some(paths: list[Path]) -> str:
    return listed([path.name for path in paths], 3)
