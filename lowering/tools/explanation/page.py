"""The findings as one HTML page that loads nothing."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from lowering.tools.explanation import layout, wording
from lowering.tools.explanation.findings import Findings

_LABEL_LENGTH = 24


def render_page(findings: Findings) -> str:
    reads: dict[str, list[str]] = {name: [] for name in findings.inputs}
    for op in findings.ops:
        # What is left out is a weight.
        reads[op.node] = [name for name in dict.fromkeys(op.inputs) if name in reads]
    style, script = _read("page.css"), _read("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["label"] = _label
    return environment.from_string(_read("page.html")).render(
        findings=findings,
        graph=layout.lay_out(reads),
        ids={name: index for index, name in enumerate(reads)},
        box_width=layout.BOX_WIDTH,
        box_height=layout.BOX_HEIGHT,
        wording=wording,
        style=Markup(style),
        script=Markup(script),
        policy=Markup(f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _printable(value: Any) -> Any:
    return wording.printable(value) if type(value) is str else value


def _label(text: str, keep_end: bool = False) -> str:
    """Shortened to fit a box."""
    text = wording.printable(text)
    if len(text) <= _LABEL_LENGTH:
        return text
    return f"…{text[1 - _LABEL_LENGTH :]}" if keep_end else f"{text[: _LABEL_LENGTH - 1]}…"
