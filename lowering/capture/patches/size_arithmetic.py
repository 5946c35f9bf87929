"""Spares SymPy the sums and comparisons of sizes that it has done before."""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode

from lowering.capture.patches.registry import Stage, patch, replaced

# Their results follow from their operands' formulas alone.
_METHODS = ("add", "sub", "mul", "sym_max", "sym_min", "eq", "ne", "lt", "le", "gt", "ge")


@patch(Stage.EXPORT, Stage.DECOMPOSE)
@contextlib.contextmanager
def arithmetic_done_once() -> Iterator[None]:
    """Each new fake tensor works out its strides and whether it is contiguous from the start."""
    tables: weakref.WeakKeyDictionary[Any, dict[Any, SymNode]] = weakref.WeakKeyDictionary()

    def remembered(name: str, original: Any, a: SymNode, b: SymNode) -> SymNode:
        # While an op is being recorded, so is this.
        if a.shape_env is None or a._hint is None or b._hint is None or get_proxy_mode():
            return original(a, b)
        table = tables.setdefault(a.shape_env, {})
        key = name, a._expr, b._expr, a.pytype, b.pytype, a.shape_env._replacements_version_counter
        if key not in table:
            table[key] = original(a, b)
        # A tracer knows a node by its identity.
        result = object.__new__(SymNode)
        vars(result).update(vars(table[key]))
        return result

    with contextlib.ExitStack() as stack:
        for name in _METHODS:
            stack.enter_context(replaced(SymNode, f"_{name}", functools.partial(remembered, name)))
        yield
