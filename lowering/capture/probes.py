"""Runs a model and the graphs made from it on a smaller example, to see whether they agree."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from lowering.capture.constraints import Branches, dynamic_sizes, shape_environment
from lowering.capture.trace import Traced
from lowering.capture.writes import rehearse

# In roundings of the largest value. Eager may take a fused path, and decompositions reorder sums.
_TRACED_SLACK, _DECOMPOSED_SLACK = 1, 16


@dataclass(frozen=True)
class Probe:
    traced: Traced  # With a module and an example.
    fakes: Sequence[Any]  # One for each leaf of the example.
    # From those leaves to some of `rehearse`'s, by position. Decompositions ask for sizes too.
    decomposed: Callable[[list[Any]], Mapping[int, Any]]
    branches: Branches  # Those that size 1 may break.
    has_state: bool = False

    @property
    def hints(self) -> Mapping[sympy.Symbol, int]:
        """Each symbol's value in the example."""
        sizes = shape_environment(self.fakes)
        return {symbol: int(hint) for symbol, hint in sizes.backed_var_to_val.items()}

    def agrees(self, changed: Mapping[sympy.Symbol, int]) -> bool | None:
        """With these symbols smaller than in the example. None if they make no valid call."""
        small = self._example_at(changed)
        verdict = self._agrees_on(small)
        # The example's indices and counts may be too large for the smaller tensors.
        for limit in (1, 0) if any(map(_holds_integers, small)) else ():
            if verdict is None:
                small = [x.clamp(0, limit) if _holds_integers(x) else x for x in small]
                verdict = self._agrees_on(small)
        # A branch for one token may be alone in reading the state, which is often all zeros so far.
        if verdict and self.has_state and any(x.free_symbols & {*changed} for x in self.branches):
            return self._agrees_on(small, after=self._example_at({})) is not False
        return verdict

    def _example_at(self, changed: Mapping[sympy.Symbol, int]) -> list[Any]:
        sizes, generator = {**self.hints, **changed}, torch.Generator().manual_seed(0)
        pairs = zip(pytree.tree_leaves(self.traced.example), self.fakes, strict=True)
        return [_shrink(value, fake, sizes, generator) for value, fake in pairs]

    def _agrees_on(self, leaves: list[Any], after: list[Any] | None = None) -> bool | None:
        """`after` has the leaves of a call to make first."""
        traced, model, program = self.traced, self.traced.module, copy.copy(self.traced.program)
        program._range_constraints = {}  # They are what is in question.
        assert model is not None
        structure = pytree.tree_structure(traced.example)

        def results(run: Callable[..., Any]) -> list[Any]:
            def calls(*call: Any) -> Any:
                if after is not None:
                    copies = pytree.tree_map_only(torch.Tensor, torch.clone, after)
                    run(*structure.unflatten(copies))
                return run(*call)

            return rehearse(traced, calls, structure.unflatten(leaves))

        def run_graph(*call: Any) -> Any:
            return program.graph_module(*program._graph_module_flat_inputs(*call))

        expected = None
        try:
            expected = results(lambda args, kwargs: model(*args, **kwargs))
            pairs = list(zip(results(run_graph), expected, strict=True))
        except IndexError:
            # Compiled code checks indices too. Eager may get by without, as with a mask of ones.
            return None
        except Exception:  # The user's code may raise anything at a size that it does not support.
            return None if expected is None else False
        if not all(_is_close(*pair, _TRACED_SLACK) for pair in pairs):
            return False
        if after is not None:
            return True
        try:
            with torch.no_grad():
                outputs = self.decomposed(leaves)
        except Exception:  # Eager minds strides, which compiled code does not have.
            return True
        return all(_is_close(got, expected[i], _DECOMPOSED_SLACK) for i, got in outputs.items())


def _holds_integers(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.int32, torch.int64)


def _is_close(got: Any, wanted: Any, slack: int) -> bool:
    if not isinstance(wanted, torch.Tensor):
        return bool(got == wanted)
    if not isinstance(got, torch.Tensor) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not (wanted.is_floating_point() or wanted.is_complex()) or not wanted.numel():
        return torch.equal(got, wanted)
    relative = slack * max(1e-5, torch.finfo(wanted.dtype).eps)
    largest = float(wanted.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(got, wanted, rtol=0, atol=largest * relative, equal_nan=True)


def _shrink(
    value: Any, fake: Any, sizes: Mapping[sympy.Symbol, int], generator: torch.Generator
) -> Any:
    for dim, expr in dynamic_sizes(fake).items():
        value = value.narrow(dim, 0, min(max(int(expr.subs(sizes)), 0), value.shape[dim]))
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().contiguous()
    # An example of all zeros or all ones could make two different branches agree.
    if value.is_floating_point() and value.numel() and bool((value == value.flatten()[0]).all()):
        return value + torch.rand(value.shape, generator=generator).to(value)
    return value
