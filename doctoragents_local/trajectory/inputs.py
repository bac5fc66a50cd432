"""Reads the records of data other than the study's own."""

from collections.abc import Mapping
from pathlib import Path

from doctoragents_local.data.config import Config
from doctoragents_local.data.extract import read_extract
from doctoragents_local.data.folder import as_frames
from doctoragents_local.data.samples import build_samples
from doctoragents_local.trajectory.record import Records


def read_records(folder: Path, config: Config, data: object, *, labelled: bool) -> Records:
    frames = as_frames(data) if isinstance(data, Mapping) else None
    extract = read_extract(
        config, data_root(folder, config, data), labelled=labelled, frames=frames, named=True
    )
    return Records(extract, build_samples(extract, elsewhere=True))


def data_root(folder: Path, config: Config, data: object) -> Path:
    return Path(data).resolve() if isinstance(data, str | Path) else folder / config.data
