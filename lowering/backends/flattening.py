"""A program as a plain function of real tensors, which is all that a back end has to run."""

import dataclasses
from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.calling.signature import Signature, TensorSpec
from lowering.errors import UnsupportedError
from lowering.program.data import ProgramData
from lowering.program.portable_folder import PaddedSize
from lowering.rewrites import programs
from lowering.rewrites.padding.functions import has_dynamic_sizes, pad_module
from lowering.stablehlo import blocks, kinds, printing
from lowering.stablehlo.weights import as_real, spec_of


def flatten(program: ProgramData) -> ProgramData:
    """The state becomes the first inputs, and a complex number a pair of reals."""
    signature = program.signature
    inputs = [_real(spec) for spec in (*signature.state, *signature.inputs)]
    flat = Signature.of_tensors(inputs, [_real(spec) for spec in signature.results])
    return program.replace(
        weights={name: as_real(x) for name, x in program.constants().items()},
        signature=dataclasses.replace(flat, ranges=signature.ranges, guards=signature.guards),
        example_inputs=None,
    )


def pad(program: ProgramData) -> tuple[ProgramData, list[PaddedSize]]:
    """With static buffers for the sizes that depend on data, which follow the results."""
    with programs.parsed(program.checked_text) as module:
        if not has_dynamic_sizes(module.operation):
            return program, []
        try:
            padded = pad_module(module)
        except UnsupportedError as error:
            raise UnsupportedError(f"the target needs static shapes, but got {error}") from error
        results = blocks.returned(blocks.functions_of(module)["main"])
        signature = Signature.of_tensors(program.signature.inputs, list(map(spec_of, results)))
        return programs.finish(program, module, signature=signature), padded


def trim(results: Sequence[torch.Tensor], padded: Sequence[PaddedSize]) -> list[torch.Tensor]:
    count = len(results) - len(padded)
    trimmed = list(results[:count])
    for size, length in zip(padded, results[count:], strict=True):
        trimmed[size.result] = trimmed[size.result].narrow(size.dim, 0, int(length)).contiguous()
    return trimmed


def only_checks(program: ProgramData, saying: str = "") -> ProgramData | None:
    """What the run-time checks with these words need, and no results. None if there are none."""
    if not all(words in program.checked_text for words in (f"@{kinds.CHECK_TARGET}(", saying)):
        return None
    with programs.parsed(program.checked_text) as module:
        for check in list(filter(kinds.is_check, blocks.nested_operations(module.operation))):
            if saying not in check.attributes["backend_config"].value:
                check.erase()
        main = blocks.functions_of(module)["main"]
        blocks.operations(main)[-1].erase()
        ir.Operation.create("func.return", ip=ir.InsertionPoint(blocks.entry_block(main)))
        blocks.update_type(main)
        printing.tidy(module)
        empty = Signature.of_tensors((), ())
        signature = dataclasses.replace(
            program.signature,
            outputs=(),
            output_structure=empty.output_structure,
            output_leaves=(),
        )
        return programs.finish(program, module, signature=signature)


def _real(spec: TensorSpec) -> TensorSpec:
    return TensorSpec(spec.name, spec.dtype.to_real(), spec.real_shape)
