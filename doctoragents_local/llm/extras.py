"""Import what only an optional extra installs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from doctoragents_local.errors import InputError


@contextmanager
def extra(name: str, user: str) -> Iterator[None]:
    """Turn a failed import within this block into advice to install the extra `name`, which `user` needs."""
    # Read as torch loads. Its threads otherwise wait by spinning, several times slower on busy cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{user} needs {error.name}. Install the extra: pip install 'doctoragents-local[{name}]'"
        ) from None
