"""What every reader says of a file that is too large, damaged or in another encoding."""

from pathlib import Path

from doctoragents_local.errors import InputError

SMALLER = "Export only the cohort's subjects and the columns that the study uses."


class WrongEncoding(InputError):
    """A text file is not in the encoding that was given."""


def damaged(path: Path, error: BaseException) -> InputError:
    """Return the error for a file that its reader's library refused."""
    reason = str(error).partition("\n")[0][:200]
    return InputError(f"{path.name} is damaged, or is not what its name says ({reason}).\nExport it again.")
