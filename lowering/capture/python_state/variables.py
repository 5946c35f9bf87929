"""The hidden buffers of one export, and the marks by which `joining` finds them in its graph."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from lowering.calling.frameworks import dtype_name
from lowering.capture.python_state import recipes

CALL = "lowering_call"  # On each traced node: the index of its call, or None in a condition.
VARIABLE = "lowering_variable"  # On a node that stands for the value of a variable: its name.
ROLE = "lowering_role"  # On a result: what it is, and which one.
PHASE = "phase"
GUESS = "the outcome of a test in "  # How the name of such a variable starts.
_GROWING = (operator.add, operator.mul, operator.pow, operator.lshift)


@torch.library.custom_op("lowering::variable", mutates_args=())
def _read(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """An op of our own, so that nothing takes its value to be known. `joining` replaces it."""
    raise AssertionError("a variable is only traced")


_read.register_fake(lambda shape, dtype: torch.empty(shape, dtype=dtype))


class Variables:
    def __init__(self, taken: Iterable[str], types: dict[str, Any]) -> None:
        """`taken` has the paths of the model's own tensors."""
        self.types: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {PHASE: (torch.int64, ())}
        self.types |= types
        self.initial: dict[str, Any] = {}  # Zeros, for those that are not here.
        # The symbol that each read of a number made, and one that is the same in every export.
        self.symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        self._taken = {*taken, PHASE}

    def declare(self, path: str, dtype: torch.dtype, shape: tuple[int, ...]) -> str:
        name = path
        if path in self._taken or self.types.get(path, (dtype, shape)) != (dtype, shape):
            name = f"{path}:{dtype_name(dtype)}{list(shape)}"
        self.types[name] = dtype, shape
        return name

    def tensor(self, name: str) -> torch.Tensor:
        dtype, shape = self.types[PHASE if name.startswith(GUESS) else name]
        return marked(_read(shape, dtype), VARIABLE, name)

    def number(self, name: str) -> Any:
        value: Any = self.tensor(name).item()
        symbol = value.node.expr
        self.symbols[symbol] = sympy.Symbol(f"'{name}'", **symbol.assumptions0)
        return value

    def assertions(self) -> set[Any]:
        """The conditions on variables that the graph checks so far."""
        environment: Any = torch._guards.detect_fake_mode().shape_env  # type: ignore[union-attr]
        found = {x.expr for some in environment.deferred_runtime_asserts.values() for x in some}
        return {x for x in found if not x.free_symbols.isdisjoint(self.symbols)}

    def require(self, assertions: set[Any]) -> None:
        """Makes them results, so that their variables are kept."""
        for condition in (x.xreplace(self.symbols) for x in assertions):
            for name in self.names_in(condition):
                result(self.tensor(name), ("required", (str(condition), name)))

    def check_overflow(self) -> None:
        """Python's ints have no limit, so the new nodes must be seen to stay within 64 bits."""
        for node in list(new_nodes()) if self.symbols else ():
            if node.target in _GROWING and node.users and type(node.meta["val"]) is torch.SymInt:
                args: Any = fx.map_arg(node.args, lambda x: x.meta["val"])
                a, b = args
                # A count that goes up by sizes would take years to get there.
                is_large = [
                    self._is_variable(x) or (type(x) is int and abs(x) > 2**32) for x in (a, b)
                ]
                is_growing = all(is_large) or node.target is not operator.add
                if is_growing and self._is_variable(node.meta["val"]):
                    a, b = (torch.scalar_tensor(x, dtype=torch.float64) for x in (a, b))
                    size = a * 2**b if node.target is operator.lshift else node.target(a, b)
                    message = "a Python int needs more than 64 bits"
                    torch.ops.aten._assert_async.msg(size.abs() < 2.0**63, message)
                    next(new_nodes()).stack_trace = node.stack_trace

    def _is_variable(self, number: Any) -> bool:
        return type(number) is torch.SymInt and bool(
            number.node.expr.free_symbols & {*self.symbols}
        )

    def names_in(self, formula: Any) -> list[str]:
        """Of a formula over the lasting symbols."""
        symbols = formula.free_symbols & {*self.symbols.values()}
        return sorted(symbol.name[1:-1] for symbol in symbols)

    def value_of(self, name: str, value: Any) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value
        return torch.scalar_tensor(value, dtype=self.types[name][0])


def marked(tensor: torch.Tensor, key: str, value: Any) -> torch.Tensor:
    node = recipes.node_of(tensor)
    assert node is not None
    node.meta[key] = value
    return tensor


def result(tensor: torch.Tensor, role: tuple[str, Any]) -> None:
    # The two sides of a `cond` must agree in their strides, and make no views.
    marked(tensor.detach().clone(memory_format=torch.contiguous_format), ROLE, role)


def new_nodes() -> Iterator[fx.Node]:
    """Those traced since the last `stamp`, from last to first."""
    for node in reversed(recipes.tracer().graph.nodes):
        if CALL in node.meta or node.op == "placeholder":
            return
        yield node


def stamp(call: int | None) -> None:
    for node in list(new_nodes()):
        node.meta[CALL] = call


def sizes_in(leaves: Sequence[Any]) -> dict[str, Any]:
    """The dynamic sizes and ints among a call's arguments, by the names of their symbols."""
    numbers = [n for x in leaves for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
    return {str(n.node.expr): n for n in numbers if isinstance(n, torch.SymInt)}


def evaluate(formula: Any, values: dict[str, Any]) -> Any:
    known = {symbol: values[symbol.name] for symbol in formula.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, known, formula)
