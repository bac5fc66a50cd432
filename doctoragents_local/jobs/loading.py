"""Loads releases for `predict` and `evaluate`. Its imports are local, so that the sandbox starts first."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from doctoragents_local.errors import InputError

if TYPE_CHECKING:
    from doctoragents_local.audit import Entry
    from doctoragents_local.jobs.options import Data
    from doctoragents_local.pipeline.runner import Runner
    from doctoragents_local.prediction.risks import PredictionInput
    from doctoragents_local.sandbox import Sandbox


class ReleaseLoader:
    """Loads a study's releases, and keeps one sandbox warm for them until it is closed or dropped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sandboxes: dict[tuple[Path, ...], Sandbox] = {}  # at most one, by its private folders
        self._verified: dict[str, str] = {}  # the hashes of the release that last passed
        weakref.finalize(self, _close, self._sandboxes)

    def load(self, release: int | None, data: Data | None, entry: Entry) -> PredictionInput:
        """Load a release, check that it predicts as it did, and note it and the data in the audit `entry`."""
        self._runner(self.folder)  # it starts during these imports
        from doctoragents_local.data.digests import source_hashes
        from doctoragents_local.data.folder import as_frames
        from doctoragents_local.prediction.risks import PredictionInput
        from doctoragents_local.release.frozen_config import reading_config
        from doctoragents_local.release.releases import Releases

        loaded = Releases(self.folder).load(release)
        config = reading_config(self.folder, loaded.manifest.config)
        own = self.folder / config.data
        root = Path(data).resolve() if isinstance(data, str | Path) else own
        if root != own and not root.is_dir():
            raise InputError(f"{root} is not a folder. Name the folder that holds the tables.")
        frames = as_frames(data) if isinstance(data, Mapping) else None
        runner = self._runner(self.folder, own, root)
        if self._verified != loaded.manifest.hashes:
            loaded.verify(runner)
            self._verified = loaded.manifest.hashes
        entry |= {"release": loaded.number, "inputs": source_hashes(config, root, frames)}
        return PredictionInput(self.folder, loaded, config, root, frames, runner)

    def _runner(self, *private: Path) -> Runner:
        """Return a runner that cannot read the `private` folders: in the open sandbox, if that will do."""
        from doctoragents_local.pipeline.runner import Runner, open_sandbox

        for hidden, sandbox in self._sandboxes.items():
            if all(folder in hidden or sandbox.hides(folder) for folder in private):
                return Runner(sandbox)
        self.close()
        self._sandboxes[private] = open_sandbox(private)
        return Runner(self._sandboxes[private])

    def close(self) -> None:
        """Stop the sandbox. The next `load` starts another."""
        _close(self._sandboxes)


def _close(sandboxes: dict[tuple[Path, ...], Sandbox]) -> None:
    while sandboxes:
        sandboxes.popitem()[1].close()
