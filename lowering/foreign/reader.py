"""Makes a `Program` of a foreign module."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch_mlir import ir

from lowering import errors
from lowering.foreign import admission, child, interface, ops, read_contents  # noqa: F401  Its rules.
from lowering.program.data import ProgramData
from lowering.program.origin import Origin
from lowering.program.source_ops import SourceOp
from lowering.stablehlo import blocks, kinds, printing
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.locations import location, source_line
from lowering.stablehlo.weights import to_tensor
from lowering.support.children import run_child

# A larger constant becomes a weight, which is packed once and keeps the text small.
_LARGEST_LITERAL = 64


def read_program(model: Any, shapes: interface.Shapes) -> ProgramData:
    contents, name = read_contents(model)
    with new_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        source = ir.Module.parse(_normalize_in_child(contents, name))
        admission.check(source, name)
        module, signature = interface.translate(source, name, shapes)
        printing.tidy(module)
        main = blocks.functions_of(module)["main"]
        weights, source_ops = _lift_constants(main), _name_ops(module, name)
        return ProgramData(
            **printing.print_program(module)._asdict(),
            weights=weights,
            signature=signature,
            example_inputs=None,
            source_ops=source_ops,
        )


def _normalize_in_child(contents: bytes, name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lowering-") as path:
        folder = Path(path)
        (folder / child.CONTENTS).write_bytes(contents)
        status, last_words = run_child(child.__file__, path, name)
        if status:
            raise errors.FormatError(
                f"cannot read the StableHLO in {name}: it is damaged or nested too deeply, and "
                f"the reader stopped with status {status}. {last_words[:400]}".rstrip()
            )
        if (folder / child.REFUSAL).exists():
            kind, message = json.loads((folder / child.REFUSAL).read_text())
            raise getattr(errors, kind)(message)
        return (folder / child.MODULE).read_bytes()


def _lift_constants(main: ir.Operation) -> dict[str, torch.Tensor]:
    block = blocks.entry_block(main)
    lifted: dict[ir.Attribute, ir.Value] = {}
    weights: dict[str, torch.Tensor] = {}
    for op in printing.operations(main):
        if op.name != "stablehlo.constant":
            continue
        value = op.attributes["value"]
        if value.is_splat or math.prod(value.type.shape) <= _LARGEST_LITERAL:
            continue
        if value not in lifted:
            name = f"constant_{len(weights)}"
            lifted[value] = block.add_argument(value.type, ir.Location.name(name))
            weights[name] = to_tensor(value)
        blocks.replace(op, [lifted[value]])
    # An argument can be added only at the end, and the weights come first.
    for _ in range(len(block.arguments) - len(weights)):
        first = block.arguments[0]
        first.replace_all_uses_with(block.add_argument(first.type, first.location))
        block.erase_argument(0)
    blocks.update_type(main)
    return weights


def _name_ops(module: ir.Module, name: str) -> list[SourceOp]:
    """Gives each op a location like those of an export, which errors and `explain` read."""
    counts: Counter[str] = Counter()
    source_ops = []
    for symbol, function in blocks.functions_of(module).items():
        for op in blocks.nested_operations(function):
            kind = op.name.rpartition(".")[2]
            node = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
            file, line = source_line(op.location, name)
            op.location = location(Origin(node, file=file, line=line), module.context)
            if symbol == "main" and kind not in ("constant", "return"):
                source_ops += [] if blocks.is_on_scalars(op) else [_source_op(op, file, line)]
    return source_ops


def _source_op(op: ir.Operation, file: str, line: int) -> SourceOp:
    node = op.location.name_str
    composite = blocks.name_of(op) if op.name == kinds.COMPOSITE else None
    return SourceOp(
        node=node,
        op=composite or op.name,
        module="",
        file=file,
        line=line,
        inputs=_names_of(op.operands),
        outcome="preserved" if composite else "lowered",
        composite=composite,
        rule="its producer",
        nodes=(node,),
    )


def _names_of(values: Sequence[ir.Value]) -> tuple[str, ...]:
    locations = (value.location for value in values)
    return tuple(dict.fromkeys(x.name_str for x in locations if isinstance(x, ir.NameLoc)))
