"""Self-contained HTML pages. Every value that enters a template is escaped."""

from functools import cache
from typing import Any

import jinja2


def render(template: str, **values: Any) -> bytes:
    """Fill `templates/TEMPLATE.html`, which extends `base.html`."""
    return _templates().get_template(f"{template}.html").render(values).encode(errors="replace")


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("doctoragents_local.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
