"""A program, an example and its results in one `.mlir` file, which lit runs as a test."""

import base64
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch_mlir import ir

from lowering.calling.signature import Signature
from lowering.errors import ArgumentError, FormatError
from lowering.foreign import read_contents
from lowering.program.data import ProgramData
from lowering.stablehlo import attributes, blocks, printing
from lowering.stablehlo.bindings import new_context
from lowering.support import local_paths
from lowering.support.drafts import replacing_file
from lowering.support.tensor_files import save_tensors

_FORMAT = "lowering.test"
_FORMAT_VERSION = 1
# After END., lit takes no command from the file, whatever the model's names hold.
_HEADER = """\
// RUN: lowering verify --quiet %s
// END.
// Compiles this program, and compares its results with those stored at the end of the file.

"""
_MANIFEST, _TENSORS = "// lowering.manifest: ", "// lowering.tensors: "


def write_test(program: ProgramData, expected: Sequence[torch.Tensor], path: Path) -> None:
    tensors = [*program.weights.values(), *(program.example_inputs or ()), *expected]
    manifest = {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        "weights": list(program.weights),
        "signature": program.signature.to_json(),
    }
    try:
        with tempfile.TemporaryDirectory(prefix="lowering-") as folder:
            save_tensors({str(i): x for i, x in enumerate(tensors)}, file := Path(folder, "all"))
            encoded = base64.b64encode(file.read_bytes()).decode()
        footer = f"\n{_MANIFEST}{json.dumps(manifest)}\n{_TENSORS}{encoded}\n"
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_file(path) as new:
            text = local_paths.from_module(program.checked_text)
            new.write_text(_HEADER + text + footer, encoding="utf-8")
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot save the test to {path}: {error}") from error


def is_test(model: Any) -> bool:
    """Any other `.mlir` file is plain StableHLO."""
    if not (isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".mlir"):
        return False
    contents = read_contents(model)[0]
    return any(mark.encode() in contents for mark in (f"\n{_MANIFEST}", _HEADER.split("\n")[0]))


def read_test(path: Path) -> tuple[ProgramData, list[torch.Tensor]]:
    """The program, with its example, and the results that it should give."""
    try:
        text, is_marked, footer = path.read_text(encoding="utf-8-sig").rpartition(f"\n{_MANIFEST}")
    except (OSError, UnicodeError) as error:
        raise FormatError(f"cannot read the test {path}: {error}") from error
    if not is_marked:
        raise FormatError(f"{path} is not a test that `lowering extract --test` wrote")
    try:
        return _read(path, text, footer)
    except (KeyError, TypeError, ValueError, ir.MLIRError, safetensors.SafetensorError) as error:
        raise FormatError(f"the test {path} is damaged: {error}") from error


def _read(path: Path, text: str, footer: str) -> tuple[ProgramData, list[torch.Tensor]]:
    description, _, encoded = footer.partition(f"\n{_TENSORS}")
    manifest = json.loads(description)
    if (manifest["format"], manifest["version"]) != (_FORMAT, _FORMAT_VERSION):
        raise FormatError(
            f"{path} has format version {manifest['version']} and this release reads version "
            f"{_FORMAT_VERSION}; upgrade torch-lowering or write the test again"
        )
    signature = Signature.from_json(manifest["signature"])
    stored = safetensors.torch.load(base64.b64decode(encoded))
    tensors = [stored[str(index)] for index in range(len(stored))]
    weights = {name: stored[str(index)] for index, name in enumerate(manifest["weights"])}
    count = len(weights) + len(signature.inputs)
    examples, expected = tensors[len(weights) : count], tensors[count:]
    signature.resolve_shapes(examples)
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        main = blocks.functions_of(module)["main"]
        # The text invites edits, and compiled code trusts its types.
        values = [*blocks.entry_block(main).arguments, *blocks.returned(main)]
        typed: list[Any] = [*weights.values(), *signature.inputs, *signature.results]
        types = [attributes.tensor_type(x.shape, x.dtype) for x in typed]
        if [value.type for value in values] != types or len(expected) != len(signature.results):
            raise ValueError("the type of main is not that of the stored tensors")
        printing.tidy(module)
        printed = printing.print_program(module)._asdict()
    program = ProgramData(**printed, weights=weights, signature=signature, example_inputs=examples)
    return program, expected
