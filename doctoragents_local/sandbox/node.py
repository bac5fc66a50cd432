"""What runs on each node of a cluster: Ray, and in it an actor that holds the node's sandbox."""

import hashlib
import os
import pkgutil
import platform
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from doctoragents_local.errors import DalError
from doctoragents_local.sandbox.cluster import SPILLING
from doctoragents_local.sandbox.messages import WorkerError
from doctoragents_local.sandbox.pool import UNCONFINED, Sandbox

LIBRARIES = (
    "cloudpickle",
    "lightgbm",
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "shap",
)


def versions() -> dict[str, str]:
    """Return the versions that must be the same on every node, for results to be the same."""
    package = Path(__file__).parents[1]
    source = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(package.rglob("*.py"))))
    return {
        "Python": platform.python_version(),
        "processor": platform.machine(),
        **{name: version(name) for name in LIBRARIES},
        "dal": f"{version('doctoragents-local')} (source {source.hexdigest()[:8]})",
    }


class Node:
    """The Ray actor that holds a node's sandbox.

    Failures are returned, never raised: Ray logs an exception, and a message can quote patient data.
    """

    def open(self, preload: Sequence[str], private: Sequence[str], workers: int) -> dict[str, Any]:
        """Open the sandbox, and return the node's versions with its confinement or its refusal."""
        from ray._common.usage.usage_lib import usage_stats_enabled

        facts: dict[str, Any] = {"versions": versions(), "telemetry": usage_stats_enabled()}
        if os.environ.get(SPILLING) != "0":
            return facts | {
                "refusal": "Ray may spill tasks, with their patient data, to disk.\nStart it with  dal node"
            }
        if not workers:
            return facts
        try:
            self._sandbox = Sandbox(preload, private=list(map(Path, private)), workers=workers)
        except DalError as error:
            return facts | {"refusal": str(error)}
        if self._sandbox.confinement == "none":
            return facts | {"refusal": UNCONFINED}
        return facts | {"confinement": self._sandbox.confinement}

    def run(self, head: dict[str, Any], inputs: dict[str, bytes], seconds: float) -> tuple[str, Any]:
        """Run one task, and return "result", "failure" or "stopped" with its details."""
        try:
            future = self._sandbox.submit(head["task"], head["args"], inputs, seconds=seconds, trusted=False)
            return "result", future.result()
        except WorkerError as error:
            return "failure", [error.kind, str(error)]
        except DalError as error:
            return "stopped", str(error)


def start(own: str, arguments: list[str]) -> None:
    """Run `ray start` in the foreground, without its probes of a public address and of clouds' services."""
    from ray.scripts.scripts import start as ray_start

    _replace("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", True)  # See cluster.SETTINGS.
    _replace("ray._private.services", "node_ip_address_from_perspective", lambda *_: own)
    # Even with no dashboard and no usage statistics, this one calls clouds' metadata services.
    _replace("ray._private.node:Node", "start_api_server", lambda *_, **__: None)
    # Owner-only, and on no disk. Ray opens its own folder to everyone, so that goes inside.
    folder = tempfile.mkdtemp(prefix="dal-", dir="/dev/shm")
    os.umask(0o077)
    try:
        ray_start([*arguments, "--block", f"--node-ip-address={own}", f"--temp-dir={folder}/ray"])
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _replace(owner: str, name: str, value: object) -> None:
    """Replace a part of Ray for the life of this process. A Ray that has renamed it must not start."""
    found = pkgutil.resolve_name(owner)
    if not hasattr(found, name):
        sys.exit(f"Error: Ray {version('ray')} has no {name}, so dal cannot keep it off the internet.")
    setattr(found, name, value)


if __name__ == "__main__":
    start(sys.argv[1], sys.argv[2:])
