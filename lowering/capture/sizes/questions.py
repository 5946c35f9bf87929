"""Answers PyTorch's questions about sizes, and notes each answer that the graph rests on.

Nothing is assumed of a size but its declared range. An answer to a branch teaches PyTorch nothing,
so two traces that Python takes to the same ops give the same graph, whatever their sizes.
"""

import inspect
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import sympy
import torch
from torch import _meta_registrations
from torch._dynamo.source import ConstantSource
from torch._guards import SLoc
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimConstraints, ShapeEnv, ValueRangesSLoc
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from lowering.calling.symbolic import Ranges
from lowering.capture.graphs.constraints import guards_in
from lowering.capture.sizes.declared import Point
from lowering.capture.sizes.variant import Assumption, joined
from lowering.program.origin import Origin, is_user_file

# The code of these ops branches on sizes only to choose strides or one of several equal methods.
# Compiled code has neither, and the importer's rules state what they need of sizes themselves.
_CHOOSE_ONLY_A_LAYOUT = frozenset(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _to_copy _unsafe_view alias avg_pool1d avg_pool2d
    avg_pool3d batch_norm bmm cat clone constant_pad_nd contiguous conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d convolution copy copy_ detach einsum
    embedding empty empty_like empty_permuted empty_strided expand flatten full_like group_norm
    index index_put index_put_ instance_norm layer_norm linear matmul max_pool2d max_pool3d
    native_batch_norm native_group_norm native_layer_norm ones_like pad permute pixel_shuffle
    pixel_unshuffle ravel repeat reshape reshape_as rms_norm scaled_dot_product_attention
    select_scatter slice_scatter stack tensordot to transpose unflatten unsqueeze upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d view view_as zeros_like
    choose_qparams_affine dequantize_affine quantize_affine
    """.split()  # noqa: SIM905
)
_FEW_VALUES = 8

_CHECK = SymNode.expect_true.__code__
_LOOKS_FOR_OVERLAP = _meta_registrations.meta_copy_.__code__
_CALLS_AN_OP = torch._ops.OpOverload.__call__.__code__
_INFERS_A_SHAPE = inspect.unwrap(FakeTensorMode.__torch_dispatch__).__code__
_TRACES_AN_OP = proxy_tensor.proxy_call.__code__
_REPLAYS_A_NODE = torch.fx.Interpreter.run_node.__code__


@dataclass
class _Asker:
    is_check: bool = False
    op: Any = None  # The outermost one that is running. None if Python code asks.
    infers_shape: bool = False  # Whether the answer can change only sizes and strides.
    chooses_only_a_layout: bool = False
    is_in_slice: bool = False
    is_about_storage: bool = False  # The rule for `as_strided` checks its own bounds.
    file: str = ""
    line: int = 0

    @classmethod
    def on_stack(cls) -> "_Asker":
        asker = cls()
        frame: FrameType | None = sys._getframe()
        while frame is not None and not asker.file:
            code = frame.f_code
            if code is _CHECK:
                asker.is_check = True
            elif code is _LOOKS_FOR_OVERLAP and not asker.is_check:
                asker.is_about_storage = True
            elif code is _CALLS_AN_OP:
                asker._note_op(frame.f_locals["self"], infers_shape=False)
            elif code is _INFERS_A_SHAPE:
                asker._note_op(frame.f_locals["func"], infers_shape=True)
            elif code is _TRACES_AN_OP:
                # Before dispatch, an op is recorded whole however it is then computed.
                asker._note_op(frame.f_locals["func"], frame.f_locals["pre_dispatch"])
            elif code is _REPLAYS_A_NODE:
                origin = Origin.of(frame.f_locals["n"])
                asker.file, asker.line = origin.file, origin.line
                break
            elif is_user_file(code.co_filename):
                asker.file, asker.line = code.co_filename, frame.f_lineno
            frame = frame.f_back
        return asker

    def _note_op(self, op: Any, infers_shape: bool) -> None:
        """From the innermost outwards."""
        self.is_about_storage |= infers_shape and op is torch.ops.aten.as_strided.default
        self.is_in_slice |= op is torch.ops.aten.slice.Tensor
        # A slice's length is its own matter, whichever op takes it.
        if op.namespace in ("aten", "torchao") and not self.is_in_slice:
            self.chooses_only_a_layout |= op.overloadpacket.__name__ in _CHOOSE_ONLY_A_LAYOUT
            self.chooses_only_a_layout |= infers_shape and _has_an_operands_shape(op)
        self.op, self.infers_shape = op, self.infers_shape or infers_shape

    def __str__(self) -> str:
        # Saved files hold these words, so they name no folder.
        place = f" at {os.path.basename(self.file)}:{self.line}" if self.file else ""
        return f"{self.op or 'the code'}{place}"


class Questions(ShapeEnv):
    """For a trace at `point`. It takes the conditions in `given` for granted from the start."""

    def __init__(self, ranges: Ranges, point: Point, given: Iterable[Assumption] = ()) -> None:
        super().__init__(tracked_fakes=[], trace_asserts=True)
        self.assumptions: dict[Any, Assumption] = {}  # In the order in which they were made.
        self._learnt: dict[Any, Assumption] = {}  # By PyTorch's spelling.
        self._sizes_like_strides: set[Any] = set()  # From the model's own `max(size, 1)`.
        self._declared, self._is_learning = frozenset(ranges), False
        nowhere = SLoc(None, None)
        for symbol, (low, high) in ranges.items():
            self.unique_ids.add(int(symbol.name[1:]))
            self.backed_var_to_val[symbol] = sympy.Integer(point[symbol])
            self.var_to_range[symbol] = ValueRanges(low, int_oo if high is None else high)
            self.var_to_range_sloc[symbol] = ValueRangesSLoc(nowhere, nowhere)
            self.var_to_sources[symbol] = [ConstantSource(symbol.name)]
        for assumption in given:
            self._learn(assumption)

    def number(self, size: Any) -> Any:
        """An int where the size is fixed, and else a SymInt."""
        size = self.replace(sympy.sympify(size))
        return self.create_symintnode(size, hint=int(size.xreplace(self.backed_var_to_val)))

    def integer(self, symbol: sympy.Symbol) -> torch.SymInt:
        """An argument that is an int. It stays an input of the graph even where it is fixed."""
        return torch.SymInt(SymNode(symbol, self, int, int(self.backed_var_to_val[symbol])))

    def evaluate_expr(
        self,
        orig_expr: Any,
        hint: Any = None,
        fx_node: Any = None,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
        **rest: Any,
    ) -> Any:
        symbols = orig_expr.free_symbols
        if self._is_learning or not symbols or not symbols <= self._declared:
            return super().evaluate_expr(
                orig_expr, hint, fx_node, size_oblivious, fallback_value, **rest
            )
        if fallback_value is not None and not _model_is_asking():
            return self._answer_without_assuming(orig_expr, fallback_value)
        actual = orig_expr.xreplace(self.backed_var_to_val) if hint is None else sympy.sympify(hint)
        if self._suppress_guards_tls():
            return actual
        if isinstance(actual, sympy.logic.boolalg.BooleanAtom):
            self._note(orig_expr if actual else sympy.Not(orig_expr), bool(actual))
        elif self._maybe_evaluate_static(orig_expr) is None:
            # Python or an op takes the number itself.
            values = self.bound_sympy(orig_expr)
            is_open = values.is_int and bool(values.upper - values.lower < _FEW_VALUES)
            self._learn(Assumption(sympy.Eq(orig_expr, actual), is_open, str(_Asker.on_stack())))
        return actual

    def _answer_without_assuming(self, question: Any, fallback: bool) -> Any:
        """For `guard_or_false` and its twin, whose callers vouch for `fallback` at every size."""
        known = self._maybe_evaluate_static(question)
        if known is None and (plain := self._unless_empty(question)) is not question:
            known = self._maybe_evaluate_static(plain)
        return sympy.sympify(fallback) if known is None else known

    def _note(self, held: Any, answer: bool) -> None:
        asker = _Asker.on_stack()
        if asker.is_about_storage or (asker.infers_shape and _bounds_an_address(held)):
            return
        if asker.is_check and answer:
            if self._maybe_evaluate_static(held) is None:
                self._learn(Assumption(_without_clamps(self._one_case(held)), False, str(asker)))
        elif not asker.is_check and self._is_idle(held, asker):
            return
        elif asker.op is not None and ties_sizes(held):
            self._learn(Assumption(held, True, str(asker)))
        else:
            self._add(Assumption(held, True, str(asker), shapes_an_op=asker.infers_shape))

    def _add(self, assumption: Assumption) -> None:
        known = self.assumptions.get(assumption.condition)
        if known is None or known.shapes_an_op:
            self.assumptions[assumption.condition] = assumption

    def _is_idle(self, held: Any, asker: _Asker) -> bool:
        """Whether the graph is right whatever the answer."""
        if asker.chooses_only_a_layout:
            # Sizes that are found equal may be used in place of each other.
            return not _states_equality(held) or self._is_proven(self._unless_empty(held))
        # An op's formula for its result's shape covers the shortcuts that it takes at 0 and 1.
        return (asker.infers_shape and _excludes_zero_or_one(held)) or self._is_proven(held)

    def note_number(self, number: Any) -> None:
        if _is_in_a_stride(number) and _Asker.on_stack().op is None:
            self._sizes_like_strides.add(number)

    def _unless_empty(self, expr: Any) -> Any:
        return expr.replace(
            lambda x: _is_in_a_stride(x) and x not in self._sizes_like_strides,
            lambda x: next(size for size in x.args if size != 1),
        )

    def _is_proven(self, condition: Any) -> bool:
        return bool(self._maybe_evaluate_static(condition))

    def _one_case(self, condition: Any) -> Any:
        """Of `size == 1 or size == other`, since compiled code broadcasts only a fixed 1."""
        if not isinstance(condition, sympy.Or) or not all(map(_states_equality, condition.args)):
            return condition
        held = [case for case in condition.args if case.xreplace(self.backed_var_to_val)]
        return min(held, key=lambda case: 1 in case.args)

    def _learn(self, assumption: Assumption) -> None:
        """From now on PyTorch may simplify sizes by it, so the graph holds nowhere else."""
        self._add(assumption)
        self._is_learning, count = True, len(self.guards)
        try:
            for part in sympy.And.make_args(assumption.condition):
                super().evaluate_expr(part, True)
        finally:
            self._is_learning = False
        self._learnt.update((guard.expr, assumption) for guard in self.guards[count:])

    def finish_route(self) -> None:
        """The graph is traced, and any further question is about the graph and not the model."""
        self.assumptions = {x.condition: x for x in self.assumptions.values() if x.shapes_an_op}

    def needs(self) -> list[Assumption]:
        """What PyTorch has taken for a fact, and all that was assumed since `finish_route`."""
        learnt = [x for x in guards_in(self) if x.free_symbols and x.free_symbols <= self._declared]
        return joined(
            (self._learnt.get(x, Assumption(x, False, "export")) for x in learnt),
            self.assumptions.values(),
        )

    def produce_guards(self, *_: Any, **__: Any) -> list[str]:
        """Export would refuse whatever narrows a declared range."""
        self.dim_constraints = DimConstraints({}, {}, set(), {})
        return []


def _model_is_asking() -> bool:
    """Its own `guard_or_false` gets the true answer in eager, whatever it would vouch for."""
    frame: Any = sys._getframe(2)
    while frame.f_globals is vars(symbolic_shapes):
        frame = frame.f_back
    return is_user_file(frame.f_code.co_filename)


def _has_an_operands_shape(op: Any) -> bool:
    is_in_place = op._schema.name.endswith("_") and torch.Tag.inplace_view not in op.tags
    return is_in_place or torch.Tag.pointwise in op.tags


def _is_in_a_stride(expr: Any) -> bool:
    """Strides count a size of 0 as 1, where they no longer matter."""
    return isinstance(expr, functions.Max) and len(expr.args) == 2 and 1 in expr.args


def _bounds_an_address(condition: Any) -> bool:
    """Whether it is an inequality with a size times a stride in it."""
    if isinstance(condition, sympy.Or):  # With the case that the tensor is empty.
        return any(map(_bounds_an_address, condition.args))
    if not isinstance(condition, sympy.GreaterThan | sympy.LessThan):
        return False
    products = (x for x in condition.atoms(sympy.Mul) if not x.args[0].is_number or x.args[2:])
    return any(_is_in_a_stride(factor) for product in products for factor in product.args)


def _states_equality(condition: Any) -> bool:
    if isinstance(condition, sympy.And):
        return any(map(_states_equality, condition.args))
    return isinstance(condition, sympy.Eq)


def ties_sizes(condition: Any) -> bool:
    return isinstance(condition, sympy.Eq) and all(side.free_symbols for side in condition.args)


def _excludes_zero_or_one(condition: Any) -> bool:
    if isinstance(condition, sympy.And):
        return all(map(_excludes_zero_or_one, condition.args))
    if not isinstance(condition, sympy.Ne) or condition.has(functions.Mod, functions.PythonMod):
        return False
    return any(side in (0, 1) for side in condition.args)


def _without_clamps(condition: Any) -> Any:
    """`min(512, n) == n`, from a slice that must fit, as `n <= 512`, which bounds `n`."""
    if isinstance(condition, sympy.Eq):
        for clamped, other in (condition.args, condition.args[::-1]):
            if isinstance(clamped, functions.Min) and other in clamped.args:
                return sympy.And(*(other <= limit for limit in clamped.args))
    return condition
