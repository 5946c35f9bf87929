"""Symbolic sizes and conditions on them, as PyTorch has them and as a signature spells them."""

from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from lowering.errors import UnsupportedError
from lowering.support import formula


def dynamic_sizes(fake: Any) -> dict[int, sympy.Expr]:
    shape: Any = fake.shape if isinstance(fake, torch.Tensor) else ()
    exprs = {i: size.node.expr for i, size in enumerate(shape) if isinstance(size, torch.SymInt)}
    return {dim: expr for dim, expr in exprs.items() if expr.free_symbols}


def shape_environment(program: ExportedProgram) -> Any:
    """It must have a dynamic input."""
    fakes = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    fake: Any = next(x for x in reversed([*fakes]) if isinstance(x, torch.Tensor | torch.SymInt))
    return fake.node.shape_env if isinstance(fake, torch.SymInt) else fake.fake_mode.shape_env


def guards_in(environment: Any) -> list[Any]:
    deferred = [x.expr for found in environment.deferred_runtime_asserts.values() for x in found]
    return [*(guard.expr for guard in environment.guards), *deferred]


def checkable(guard: str, symbols: Iterable[Any]) -> str:
    try:
        if set(formula.symbols(guard)) <= set(map(str, symbols)):
            return guard
    except ValueError:
        pass
    raise UnsupportedError(
        f"the exported graph relies on {guard}, which cannot be checked on a call; "
        "make those sizes static"
    )
