"""`lowering.to_litert`: a model as a `.tflite` file."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lowering.api.program import Program
from lowering.backends import flattening
from lowering.backends.claiming import adapt
from lowering.backends.registry import find_backend
from lowering.calling import structure
from lowering.errors import ArgumentError
from lowering.integrations.tflite import converter
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.support.drafts import replacing_file


def to_litert(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
) -> bytes:
    """Gives a model as the bytes of a `.tflite` file, with its weights. See docs/litert.md.

    Args:
        model: A `Program` with static shapes, or anything that `export` takes.
        args: As for `export`, like `kwargs` and `preserve`.
        path: A file to write them to as well.

    Example:
        >>> content = lowering.to_litert(model, (x,), path="model.tflite")  # doctest: +SKIP
    """
    converter.require_packages()
    program = Compilation(Source(model, args, kwargs), Options(preserve)).program()
    signature = program.signature
    if signature.ranges:
        raise ArgumentError(
            f"a LiteRT model has static shapes, and {Program.of(program)!r} does not; fix them "
            "with program.specialize, or with --shape"
        )
    flat, padded = flattening.pad(flattening.flatten(program))
    inputs = structure.distinct([spec.name for spec in flat.signature.inputs], [])
    outputs = [spec.name for spec in signature.results]
    outputs += [f"{outputs[size.result]}.size_{size.dim}" for size in padded]
    outputs = structure.distinct(outputs, [])
    pairs = zip(flat.signature.outputs, outputs, strict=True)
    named = tuple(dataclasses.replace(spec, name=name) for spec, name in pairs)
    flat = flat.replace(signature=dataclasses.replace(flat.signature, outputs=named))
    content = converter.convert(adapt(flat, find_backend("litert")), inputs, outputs)
    if path is not None:
        with replacing_file(path) as new:
            new.write_bytes(content)
    return content
