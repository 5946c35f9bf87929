"""The commonest call, with tensors in and tensors out, made without the general checks."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lowering.calling import frameworks
from lowering.calling.frameworks import Device, Tensor
from lowering.calling.signature import Signature

_MOST_REMEMBERED = 1024


class Shortcut:
    """Remembers which dtypes and shapes the signature has accepted, where nothing else matters."""

    def __init__(self, signature: Signature, device: Device) -> None:
        self._signature, self._device = signature, device
        self._tensor = frameworks.named(signature.framework).Tensor
        self._applies = signature.framework == "torch" and _takes_only_tensors(signature)
        self._accepted: set[tuple[Any, ...]] = set()
        self.finish = _choose_finish(signature)

    def admits(self, args: Sequence[Any]) -> bool:
        """Whether `args` are `main`'s inputs. Raises ArgumentError for some that are not."""
        if not self._applies or len(args) != len(self._signature.inputs):
            return False
        kinds = []
        for x in args:
            if type(x) is not self._tensor or x.is_nested:
                return False
            kinds.append((x.dtype, x.shape, x.is_cpu or x.device, x.layout))
        if (key := tuple(kinds)) not in self._accepted:
            self._signature.flatten(args, None, self._device)
            if len(self._accepted) >= _MOST_REMEMBERED:
                self._accepted.clear()
            self._accepted.add(key)
        return True


def _takes_only_tensors(signature: Signature) -> bool:
    """True if each input is one positional argument, and a call changes nothing."""
    names = tuple(signature.arguments)
    return (
        names == signature.positional[: len(signature.inputs)]
        and len(names) == len(signature.inputs)
        and all(spec.is_leaf for spec in signature.arguments.values())
        and all(leaf.kind == "tensor" for leaf in signature.input_leaves)
        and not (signature.written or signature.state or signature.layouts or signature.sharing)
    )


def _choose_finish(signature: Signature) -> Callable[[Sequence[Tensor]], Any]:
    """What turns `main`'s results into the model's."""
    structure = signature.output_structure
    if all(leaf.kind == "tensor" for leaf in signature.output_leaves):
        if structure.is_leaf:
            return operator.itemgetter(0)
        if structure.kind in (tuple, list) and all(x.is_leaf for x in structure.children):
            return structure.kind
    return signature.unflatten
