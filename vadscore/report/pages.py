"""The base of every page: autoescaped templates, one stylesheet, and a content security policy without network access.

A template is named by its path under `vadscore/report/`. It begins with `{% extends "page.html" %}` and fills the
blocks `title` and `body`, and optionally `style`.
"""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from vadscore.store.files import atomic_write

_TEMPLATE_DIRECTORY = Path(__file__).parent
_TEMPLATES = Environment(
    loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, /, *, scripts: Sequence[str] = (), **values: object) -> Path:
    """Render `template` with `values` to `path`. `scripts` are joined into one module, the only code allowed to run."""
    script = "\n".join((_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8") for name in scripts)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = _TEMPLATES.get_template(template).render(values, script=Markup(script), script_hash=script_hash)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # A file's name need not be valid Unicode.
    return path


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return a `data:` URL that embeds `content`, or an empty string if `content` is empty."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}" if content else ""
