"""Validated prediction models from small, irregular patient data, with a local LLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from doctoragents_local.errors import DalError, DataWarning, HeldBack, InputError

if TYPE_CHECKING:
    from doctoragents_local.host.bundle import bundle
    from doctoragents_local.host.doctor import doctor
    from doctoragents_local.host.node import node
    from doctoragents_local.host.serve import serve
    from doctoragents_local.jobs.demo import demo
    from doctoragents_local.jobs.study import Study
    from doctoragents_local.llm import weights as models

__all__ = [
    "DalError",
    "DataWarning",
    "HeldBack",
    "InputError",
    "Study",
    "bundle",
    "demo",
    "doctor",
    "models",
    "node",
    "serve",
]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `dal --help` and the sandbox's workers start quickly."""
    if name == "models":
        return import_module(f"{__name__}.llm.weights")
    if name in ("Study", "demo"):
        return getattr(import_module(f"{__name__}.jobs.{name.lower()}"), name)
    if name in ("bundle", "doctor", "node", "serve"):
        return getattr(import_module(f"{__name__}.host.{name}"), name)
    raise AttributeError(name)
