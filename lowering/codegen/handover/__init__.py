"""From StableHLO to the text that the C++ passes read: linalg, tensor and the `lowering` dialect.

The passes are built on another MLIR, which has no StableHLO, so only text can cross.
"""

from collections.abc import Sequence

from torch_mlir import ir, passmanager

from lowering.backends.native import NativeBackend
from lowering.calling.signature import SymbolicSize
from lowering.calling.weight_forms import Form
from lowering.codegen.handover import control, patterns, placing  # noqa: F401  They fill in PATTERNS.
from lowering.codegen.handover.building import PATTERNS
from lowering.codegen.handover.channels_last import give_channels_last, take_channels_last
from lowering.codegen.handover.external import call_kernels
from lowering.codegen.handover.weight_facts import choose_forms, take_in_forms
from lowering.errors import cannot_compile
from lowering.program.data import ProgramData
from lowering.program.source_ops import CUSTOM_CALL
from lowering.stablehlo import blocks
from lowering.stablehlo.attributes import integer
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.printing import text_of

_UPSTREAM_PASSES = (
    "convert-elementwise-to-linalg",
    "stablehlo-legalize-to-linalg",
    # Only now: the conversion above needs to see which integers are unsigned.
    "stablehlo-convert-to-signless",
    "reconcile-unrealized-casts",
    "convert-shape-to-std",
)


def forms_of_weights(program: ProgramData) -> tuple[Form, ...]:
    """How the library should take each constant, given its present values."""
    if ".dequantize_" not in program.checked_text:  # Which spares most programs the parsing.
        return tuple("plain" for _ in program.constants())
    with new_context():
        return choose_forms(ir.Module.parse(program.checked_text), program)


def hand_over(
    program: ProgramData, backend: NativeBackend, forms: Sequence[Form] | None = None
) -> str:
    with new_context():
        module = ir.Module.parse(program.checked_text)
        module.context.allow_unregistered_dialects = True
        main = blocks.functions_of(module)["main"]
        _describe_arguments(main, program)
        take_in_forms(main, forms_of_weights(program) if forms is None else forms)
        take_channels_last(main, program)
        give_channels_last(main, program)
        if backend.kernels or any(op.rule == CUSTOM_CALL for op in program.source_ops):
            call_kernels(module, backend)
        return convert(module)


def convert(module: ir.Module) -> str:
    """Converts a StableHLO module in place, and returns its text."""
    module.context.allow_unregistered_dialects = True
    for op in _find(module.operation, "stablehlo."):
        if op.name in PATTERNS:
            with ir.InsertionPoint(op), op.location:
                if (replacement := PATTERNS[op.name](op)) is not None:
                    blocks.replace(op, replacement.results)

    pipeline = f"builtin.module({','.join(_UPSTREAM_PASSES)})"
    try:
        passmanager.PassManager.parse(pipeline, module.context).run(module.operation)
    except ir.MLIRError as error:
        problems = [f"{found.location}: {found.message}" for found in error.error_diagnostics]
    else:
        # Upstream reports success whatever it leaves behind.
        problems = [
            f"{op.location}: {op.name} is not supported"
            for op in _find(module.operation, "stablehlo.")
        ]
    if problems:
        raise cannot_compile(*problems)
    for wrapper in _find(module.operation, placing.WRAPPER):
        blocks.replace(wrapper, blocks.hoist(wrapper.regions[0], wrapper))
    return text_of(module)


def _find(parent: ir.Operation, prefix: str) -> list[ir.Operation]:
    """Inner ops first. The bodies of reductions and maps stay with whatever converts those."""
    found = []
    for region in parent.regions:
        for block in region.blocks:
            for view in block.operations:
                op = view.operation
                if not op.name.startswith(("stablehlo.reduce", "linalg.")):
                    found += _find(op, prefix)
                if op.name.startswith(prefix) and op.name != "stablehlo.return":
                    found.append(op)
    return found


def _describe_arguments(main: ir.Operation, program: ProgramData) -> None:
    """Marks the weights and what is updated, and ties each dynamic size to shared symbols."""
    symbols: dict[str, ir.AffineExpr] = {}

    def to_affine(size: int | SymbolicSize) -> ir.AffineExpr:
        if isinstance(size, int):
            return ir.AffineExpr.get_constant(size)
        name, scale, offset = size.linear or (size.expression, 1, 0)
        return symbols.setdefault(name, ir.AffineExpr.get_symbol(len(symbols))) * scale + offset

    attributes = [{"lowering.constant": ir.UnitAttr.get()} for _ in program.constants()]
    for spec in (*program.signature.state, *program.signature.inputs):
        attributes.append({})
        if any(isinstance(size, SymbolicSize) for size in spec.shape):
            shape = [to_affine(size) for size in spec.real_shape]
            sizes = ir.AffineMap.get(0, len(symbols), shape)
            attributes[-1]["lowering.shape"] = ir.AffineMapAttr.get(sizes)
    for result, argument in program.signature.updates.items():
        attributes[len(program.constants()) + argument]["lowering.updated_by"] = integer(result)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(one) for one in attributes])
