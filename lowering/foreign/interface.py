"""Translates `main`, and says how it is called."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch_mlir import ir

from lowering.calling import structure, symbolic
from lowering.calling.signature import Signature, SymbolicSize, TensorSpec
from lowering.calling.structure import LEAF, Structure
from lowering.errors import ArgumentError
from lowering.foreign import elements, input_name
from lowering.foreign.symbols import Symbols
from lowering.foreign.translation import Translation, Translator
from lowering.foreign.values import Value
from lowering.stablehlo import blocks
from lowering.stablehlo.functions import Function
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Facts, Size
from lowering.stablehlo.tensor import Tensor
from lowering.support import formula, local_paths

Shapes = Mapping[str, Sequence[int]]


class _Main(NamedTuple):
    module: ir.Module
    arguments: list[Tensor]
    results: list[Tensor]
    required: dict[Any, str]


def translate(source: ir.Module, name: str, given: Shapes) -> tuple[ir.Module, Signature]:
    """`given` fixes the shapes of some arguments. Other dynamic sizes stay so."""
    main = blocks.functions_of(source)["main"]
    declared = {input_name(i): x.type for i, x in enumerate(blocks.entry_block(main).arguments)}
    forms = {key: _form(type_) for key, type_ in declared.items()}
    names = [leaf for key, form in forms.items() for leaf in structure.leaf_names(form, key)]
    types = dict(zip(names, _tensor_types(list(declared.values())), strict=True))
    symbols = Symbols(_shapes(types, given))
    written = _write_main(source, name, types, list(forms.values()), symbols)
    while symbols.absorb(written.required):
        written = _write_main(source, name, types, list(forms.values()), symbols)

    returned = tuple(_form(x.type) for x in blocks.returned(main))
    guards = {
        formula.normal(symbolic.to_formula(condition)): reason
        for condition, reason in written.required.items()
    }
    signature = dataclasses.replace(
        Signature.of_tensors(
            list(map(_spec, written.arguments, names)), [_spec(x, "") for x in written.results]
        ),
        positional=tuple(forms),
        arguments=forms,
        output_structure=returned[0] if len(returned) == 1 else Structure(tuple, None, returned),
        ranges={str(symbol): bounds for symbol, bounds in symbols.ranges.items()},
        guards=tuple(guards),
        reasons={key: local_paths.from_message(x) for key, x in (symbols.reasons | guards).items()},
    )
    return written.module, signature.with_named_outputs()


def _write_main(
    source: ir.Module,
    name: str,
    types: Mapping[str, ir.Type],
    forms: Sequence[Structure],
    symbols: Symbols,
) -> _Main:
    translation, facts = Translation(source, name), Facts(symbols.ranges)
    found = [elements.of_type(type_) for type_ in types.values()]
    held = [TensorType(shape, x.dtype) for shape, x in zip(symbols.shapes, found, strict=True)]
    main = Function(translation.module, "main", held, facts, list(map(ir.Location.name, types)))
    taken = (
        Complex.of(main.builder, x, x.dtype.to_real()) if x.dtype.is_complex else one.from_bits(x)
        for x, one in zip(main.arguments, found, strict=True)
    )
    translator = Translator(translation, main.builder)
    returned = translator.run(translator.block_of("main"), [form.build(taken) for form in forms])
    results = list(_packed(tuple(returned)))
    main.finish(results)
    return _Main(translation.module, main.arguments, results, facts.required)


def _packed(value: Value) -> Iterator[Tensor]:
    if isinstance(value, tuple):
        for part in value:
            yield from _packed(part)
    else:
        yield value.packed(value.real.dtype.to_complex()) if isinstance(value, Complex) else value


def _parts(type_: ir.Type) -> list[ir.Type]:
    """Those of a tuple. A token has none."""
    return [type_.get_type(index) for index in range(getattr(type_, "num_types", 0))]


def _form(type_: ir.Type) -> Structure:
    is_tensor = isinstance(type_, ir.RankedTensorType)
    return LEAF if is_tensor else Structure(tuple, None, tuple(map(_form, _parts(type_))))


def _tensor_types(types: Sequence[ir.Type]) -> Iterator[ir.Type]:
    for type_ in types:
        yield from (
            [type_] if isinstance(type_, ir.RankedTensorType) else _tensor_types(_parts(type_))
        )


def _shapes(types: Mapping[str, ir.Type], given: Shapes) -> list[Sequence[int]]:
    for name, shape in given.items():
        if name not in types or not _fits(shape, types[name].shape):
            expected = ", ".join(f"{key}: {type_}" for key, type_ in types.items())
            raise ArgumentError(f"argument '{name}': got shape {shape}; main takes {expected}")
    return [given.get(name, type_.shape) for name, type_ in types.items()]


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    return len(shape) == len(declared) and all(
        size == n or n < 0 <= size < 2**31 for size, n in zip(shape, declared, strict=True)
    )


def _spec(x: Tensor, name: str) -> TensorSpec:
    return TensorSpec(name, x.dtype, tuple(map(_spelled, x.shape)))


def _spelled(size: Size) -> int | SymbolicSize:
    if isinstance(size, int):
        return size
    form = symbolic.linear_form(size)
    return SymbolicSize(symbolic.to_formula(size), form and (str(form[0]), *form[1:]))
