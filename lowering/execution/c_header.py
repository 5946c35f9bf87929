"""Writes an artifact's `model.h`, which runtime/lowering_model.h reads."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from lowering.calling.signature import TensorSpec
from lowering.execution import postfix
from lowering.machine import target
from lowering.machine.c_types import C_TYPES, as_seen_from_c
from lowering.support.tensor_bytes import read_layout

if TYPE_CHECKING:
    from lowering.execution.artifact import Artifact

_TEMPLATE = Path(__file__).with_name("model_header.h.j2")


def render_header(artifact: "Artifact", tensors: Path) -> str:
    signature, manifest = artifact.signature, artifact.manifest
    with open(tensors, "rb") as file:
        layout, spans = read_layout(file)
    stored = [f"constant.{index}" for index in range(len(manifest.constants))]
    if artifact.constants is None:
        stored = [f"weight.{spec.name}" for spec in artifact.weight_specs]
    results = signature.results[: len(signature.results) - len(signature.state)]
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["c"] = _string_literal
    return environment.from_string(_TEMPLATE.read_text()).render(
        inputs=list(map(_describe, signature.inputs)),
        results=list(map(_describe, results)),
        written=signature.written,
        channels_last=signature.channels_last,
        channels_last_results=signature.channels_last_outputs,
        conditions=postfix.conditions(signature),
        architecture=target.architecture_of(manifest.target),
        features=target.features_of(manifest.target),
        checks=manifest.checks,
        library_digest=hashlib.sha256(artifact.library).hexdigest(),
        layout_digest=hashlib.sha256(layout).hexdigest(),
        is_prepared=artifact.constants is not None,
        constant_count=len(manifest.constants),
        spans={
            "stored": [spans[name] for name in stored],
            "state": [spans[f"state.{spec.name}"] for spec in signature.state],
            "initial_state": [spans[f"initial.{spec.name}"] for spec in signature.state],
        },
    )


def _describe(spec: TensorSpec) -> dict[str, Any]:
    sizes = [size if isinstance(size, int) else "LOWERING_DYNAMIC" for size in spec.real_shape]
    return {"name": spec.name, "type": C_TYPES[as_seen_from_c(spec.dtype)], "sizes": sizes}


def _string_literal(text: str) -> str:
    """A question mark could start a trigraph."""
    escaped = re.sub(
        rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'
