"""What `Program.specialize`, `Program.inline` and `Program.portable` do with a program."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch_mlir import ir

from lowering.calling.signature import TensorSpec
from lowering.errors import ArgumentError, UnsupportedError
from lowering.program import contract
from lowering.program.contract import find_op
from lowering.program.data import ProgramData
from lowering.program.portable_folder import PaddedSize, write_portable_folder
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source_ops import CUSTOM_CALL, SourceOp
from lowering.rewrites import narrowing, specializing
from lowering.rewrites.padding.functions import has_dynamic_sizes, pad_module
from lowering.stablehlo import inlining, printing, weights
from lowering.stablehlo.bindings import new_context, serialize
from lowering.support import local_paths
from lowering.support.notices import warn


def specialize(program: ProgramData, given: Any) -> ProgramData:
    signature = program.signature
    inputs = signature.resolve_shapes(given)
    if not signature.ranges:
        return program.replace()
    with parsed(program.checked_text) as module:
        specs = [TensorSpec(name, x.dtype, tuple(x.shape)) for name, x in program.weights.items()]
        specs += signature.with_shapes(inputs, [x.shape for x in signature.outputs]).inputs
        shapes, is_empty = [spec.real_shape for spec in specs], any(0 in x for x in inputs)
        outputs = specializing.fix_shapes(module, shapes, has_empty_input=is_empty)
        examples = program.example_inputs
        examples_fit = examples is not None and [tuple(x.shape) for x in examples] == inputs
        return finish(
            program,
            module,
            signature=signature.with_shapes(inputs, outputs),
            example_inputs=examples if examples_fit else None,
        )


def inline(program: ProgramData, keep: Any) -> ProgramData:
    with parsed(program.checked_text) as module:
        kept, notes = _select(keep, inlining.composite_names(module))
        for note in notes:
            warn(note)
        inlining.inline_composites(module, kept)
        source_ops = [op if op.composite in kept else inlined(op) for op in program.source_ops]
        return finish(program, module, source_ops=source_ops, notes=(*program.notes, *notes))


def narrow(program: ProgramData, has: Collection[torch.dtype], target: str) -> ProgramData:
    with parsed(program.checked_text) as module:
        return finish(program, module, **narrowing.narrow(module, program, has, target))


def without_locations(program: ProgramData) -> str:
    with parsed(str(program)) as module:
        return printing.text_of(module, with_locations=False)


def portable(program: ProgramData, version: str, path: Any, embed_weights: bool) -> bytes:
    text, padded = _with_static_buffers(program)
    embedded = program.constants() if embed_weights else {}
    if embed_weights:
        with parsed(text) as module:
            weights.embed_weights(module, list(embedded.values()))
            text = printing.text_of(module)
    artifact = serialize(text, version)
    if path is not None:
        rest = {name: x for name, x in program.weights.items() if name not in embedded}
        write_portable_folder(path, artifact, version, rest, program.signature, padded)
    return artifact


def _with_static_buffers(program: ProgramData) -> tuple[str, list[PaddedSize]]:
    if program.signature.ranges:
        return str(program), []
    with parsed(program.checked_text) as module:
        if not has_dynamic_sizes(module.operation):
            return str(program), []
        try:
            padded = pad_module(module)
        except UnsupportedError as error:
            warn(
                "the artifact keeps sizes that depend on data, which XLA and IREE refuse, "
                f"because of {error}"
            )
            return str(program), []
        if program.narrowed_for:  # Padding counts in i64.
            target, names = program.narrowed_for
            narrowing.narrow(module, program, [getattr(torch, name) for name in names], target)
        printing.make_clean(module)
        return local_paths.from_module(printing.text_of(module)), padded


@contextmanager
def parsed(text: str) -> Iterator[ir.Module]:
    with new_context(), ir.Location.unknown():
        try:
            yield ir.Module.parse(text)
        except ir.MLIRError as error:
            raise UnsupportedError(f"StableHLO refuses the rewritten program: {error}") from error


def finish(program: ProgramData, module: ir.Module, **changes: Any) -> ProgramData:
    printing.tidy(module)
    return program.replace(**printing.print_program(module)._asdict(), **changes)


def inlined(op: SourceOp) -> SourceOp:
    if op.composite is None:
        return op
    outcome = op.outcome
    if outcome == "preserved" and op.rule != CUSTOM_CALL:
        outcome = "decomposed" if op.into else "lowered"
    return dataclasses.replace(op, outcome=outcome, composite=None)


def _select(keep: Any, present: Collection[str]) -> tuple[set[str], list[str]]:
    """The composites that `keep` names, and a note for each entry that names none."""
    if isinstance(keep, str) or not isinstance(keep, Iterable):
        raise ArgumentError(f"argument 'keep': expected a list of composite names, got {keep!r}")
    kept: set[str] = set()
    notes = []
    for entry in keep:
        name, matches = composites_named(entry, present, "keep")
        spellings = {name, f"aten.{name}"}
        kept |= matches
        # A back end lists the defaults that it has kernels for, whatever the model holds.
        if matches or any(spellings & {one, _packet_of(one)} for one in DEFAULT_PRESERVE):
            continue
        nearest = difflib.get_close_matches(name if "." in name else f"aten.{name}", present)
        hint = f"; the nearest names are {', '.join(nearest)}" if nearest else ""
        if (name.startswith("aten.") or "." not in name) and not any(map(find_op, spellings)):
            raise ArgumentError(f"argument 'keep': there is no op named {name!r}{hint}")
        notes.append(f"inline cannot keep {name!r}: the program has no such composite{hint}")
    return kept, notes


def composites_named(entry: Any, present: Collection[str], argument: str) -> tuple[str, set[str]]:
    """The name that an op, a module class or a string stands for, and the composites it covers."""
    name = _name_of(entry, argument)
    return name, {one for one in present if {name, f"aten.{name}"} & {one, _packet_of(one)}}


def _name_of(entry: Any, argument: str) -> str:
    if isinstance(entry, type) and issubclass(entry, torch.nn.Module):
        return contract.valid_name(f"module.{entry.__name__}")
    if isinstance(entry, torch.library.CustomOpDef):
        entry = entry._opoverload
    if isinstance(entry, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(entry).removeprefix("torch.ops.").replace("::", ".")
    raise ArgumentError(
        f"argument '{argument}': expected an op, a module class or a name as in "
        f"program.composites, got {entry!r}"
    )


def _packet_of(name: str) -> str:
    found = find_op(name)
    return str(found.overloadpacket) if isinstance(found, torch._ops.OpOverload) else name
