"""Runs a model in eager, and learns how much of each value can be held against compiled code."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from lowering.capture.patches.bystanders import without_dynamo
from lowering.tools.verification import comparison
from lowering.tools.verification.comparison import TOLERANCES, Expected

aten = torch.ops.aten

_ALLOCATIONS = (
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
)
# Bytes for uninitialised memory: NaN or -1, then huge, for the comparisons that ignore NaN.
_POISONS = (0xFF, 0x7B)


def expectations(
    run: Callable[[], Mapping[str, Any]], tolerance: float | None
) -> dict[str, Expected]:
    """What `run` returns. Its writes to tensors that existed before it are undone.

    Uninitialised memory is zeros, as in compiled code. If there is any, `run` is repeated with
    other contents, and the elements that change are marked.
    """
    watcher = _Watcher(fill=0)
    values = watcher.watch(run)
    others = [_poisoned(run, fill) for fill in _POISONS] if watcher.has_allocated else []
    return {
        name: Expected(
            value,
            watcher.tolerance_of(value) if tolerance is None else tolerance,
            _changes(value, [other.get(name) for other in others]),
        )
        for name, value in values.items()
    }


def rehearse(run: Callable[[], Mapping[str, Any]]) -> None:
    """Calls `run` as `expectations` first does."""
    _Watcher(fill=0).watch(run)


def _poisoned(run: Callable[[], Mapping[str, Any]], fill: int) -> Mapping[str, Any]:
    try:
        return _Watcher(fill).watch(run)
    except Exception:
        # The poison was used as an index or a size, so no value can be vouched for.
        return {}


def _changes(value: Any, others: list[Any]) -> torch.Tensor:
    changes = torch.tensor(False)
    for other in others if comparison.is_numeric(value) else ():
        if other is None or getattr(other, "shape", ()) != getattr(value, "shape", ()):
            return torch.tensor(True)
        changes = changes | ~comparison.same_elements(*map(comparison.as_real, (value, other)))
    return changes


class _Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, fill: int) -> None:
        super().__init__()
        self.has_allocated = False
        self._fill = fill
        # Both are keyed by storage. What is computed from 16-bit floats is only as exact as they.
        self._tolerances = WeakIdKeyDictionary()
        self._originals = WeakIdKeyDictionary()  # None for memory that the run itself made.
        self._coarsest_number = TOLERANCES[torch.float64]

    def watch(self, run: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        try:
            # PyTorch's control flow would otherwise go through Dynamo.
            with torch.no_grad(), without_dynamo(), self:
                return pytree.tree_map_only(torch.Tensor, torch.clone, dict(run()))
        finally:
            for storage, original in self._originals.items():
                if original is not None:
                    storage.copy_(original)

    def tolerance_of(self, value: Any) -> float:
        if not isinstance(value, torch.Tensor):
            return self._coarsest_number
        inherited: float = self._tolerances.get(value.untyped_storage(), 0.0)
        return max(inherited, TOLERANCES.get(value.dtype, 0.0))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._run_control_flow(func, args, kwargs)
        read = _tensors((args, kwargs))
        for storage in (x.untyped_storage() for x in _tensors([*_written(func, args, kwargs)])):
            if storage not in self._originals:
                self._originals[storage] = storage.clone()
        result = func(*args, **kwargs)
        known = {id(x.untyped_storage()) for x in read}
        for storage in (x.untyped_storage() for x in _tensors(result)):
            if id(storage) not in known:
                self._originals[storage] = None
        if func.overloadpacket in _ALLOCATIONS:
            self.has_allocated |= result.numel() > 0
            is_bool = result.dtype == torch.bool
            result.untyped_storage().fill_(bool(self._fill) if is_bool else self._fill)
        else:
            self._inherit(read, result)
        return result

    def _run_control_flow(self, op: Any, args: Any, kwargs: Any) -> Any:
        read = _tensors(args)

        def watched(body: Callable[..., Any]) -> Callable[..., Any]:
            def run(*operands: Any) -> Any:
                with self:
                    returned = body(*operands)
                # The op stacks or copies these where this mode cannot see it.
                read.extend(sorted(_tensors(returned), key=self.tolerance_of)[-1:])
                return returned

            return run

        # A score_mod runs under vmap, whose tensors have no storage to watch.
        if op is not torch.ops.higher_order.flex_attention:
            args = [watched(x) if _is_body(x) else x for x in args]
        result = op(*args, **kwargs)
        self._inherit(read, result)
        return result

    def _inherit(self, read: list[torch.Tensor], result: Any) -> None:
        tolerance = max(map(self.tolerance_of, read), default=0.0)
        if isinstance(result, float):
            self._coarsest_number = max(self._coarsest_number, tolerance)
        # An integer is exact, whatever it was made from.
        for tensor in (x for x in _tensors(result) if x.dtype in TOLERANCES):
            self._tolerances[tensor.untyped_storage()] = max(tolerance, self.tolerance_of(tensor))


def _is_body(argument: Any) -> bool:
    return callable(argument) and not isinstance(argument, torch._ops.OperatorBase)


def _tensors(tree: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def _written(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Iterator[Any]:
    if op is aten.native_batch_norm.default:  # Its schema does not own up to these.
        yield args[3:5]
    for position, argument in enumerate(op._schema.arguments):
        if argument.is_write:
            yield args[position] if position < len(args) else kwargs.get(argument.name)
