"""A release's report: gathered when the release is built, and added to by `dal report`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from doctoragents_local.jobs.report.again import Reported, report
    from doctoragents_local.jobs.report.gather import report_files

__all__ = ["Reported", "report", "report_files"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a job that draws nothing does not wait for matplotlib."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{'gather' if name == 'report_files' else 'again'}"), name)
