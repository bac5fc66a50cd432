"""`dal demo`: the whole job on a synthetic registry, with a real but tiny LLM."""

from collections.abc import Callable
from pathlib import Path

from doctoragents_local.data.synthetic import CONFIG, write_registry
from doctoragents_local.errors import InputError
from doctoragents_local.jobs.study import Study
from doctoragents_local.llm import weights
from doctoragents_local.llm.connect import embedded
from doctoragents_local.llm.presets import load_preset
from doctoragents_local.progress import Progress, Reporter
from doctoragents_local.search.results import Published

MODEL = "smollm2-135m"
CAVEAT = (
    "The patients are synthetic, and an LLM of 135 million parameters only shows the machinery: "
    "its advice has no clinical worth. For real work, serve gpt-oss-20b or Llama with vLLM."
)


def demo(
    folder: str | Path = "dal-demo", *, steps: int = 2, progress: Callable[[Progress], None] | None = None
) -> Published:
    """Write the synthetic study into an empty folder and optimize it. Downloads the LLM if need be."""
    folder, reporter = Path(folder), Reporter(progress)
    config = folder / "dal.toml"
    ours = config.is_file() and config.read_bytes() == CONFIG.encode()
    if not ours and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and the demo overwrites nothing. Name a new folder.")
    if steps and weights.locate(MODEL) is None:
        embedded()  # so that nothing is downloaded in vain
        reporter.tell(f"Downloading {load_preset(MODEL).repo} (270 MB) from huggingface.co.")
        weights.pull(MODEL)
    if not ours:
        write_registry(folder)
        reporter.tell(f"Wrote a synthetic rheumatoid-arthritis registry to {folder}.")
    with Study.open(folder) as study:
        result = study.optimize(backend="transformers", model=MODEL, steps=steps, progress=progress)
    return result.model_copy(update={"warnings": (*result.warnings, CAVEAT)})
