"""The seam to the tabular jobs, which pay for the reader's imports only if they use it."""

from pathlib import Path

from doctoragents_local.data.extract import Extract
from doctoragents_local.data.samples import Samples


def with_extracted(folder: Path, extract: Extract, samples: Samples, *, read: bool = True) -> Samples:
    """Return the samples with their extracted events, if dal.toml asks for them.

    With `read`, the LLM first reads any record that is new.
    """
    if not extract.config.trajectory.extracted:
        return samples
    from doctoragents_local.trajectory.extraction import joined

    return joined(folder, extract, samples, read=read)
