"""Says what became of each op of a model, as a table, JSON or an HTML page."""

import dataclasses
import json

from lowering.errors import ArgumentError
from lowering.pipeline.stages import Compilation
from lowering.tools.explanation.findings import Findings, gather
from lowering.tools.explanation.page import render_page
from lowering.tools.explanation.table import render_table

_FORMAT = "lowering.explanation"
_FORMAT_VERSION = 2


def explain(compilation: Compilation, format: str) -> str:
    renderers = {"table": render_table, "json": _render_json, "html": render_page}
    if not isinstance(format, str) or format not in renderers:
        raise ArgumentError(
            f"argument 'format': expected one of {', '.join(map(repr, renderers))}, got {format!r}"
        )
    return renderers[format](gather(compilation))


def _render_json(findings: Findings) -> str:
    header = {"format": _FORMAT, "version": _FORMAT_VERSION}
    return json.dumps(header | dataclasses.asdict(findings), indent=1)
