"""Makes PyTorch look inside further containers, for a while and for one thread."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree as pytree

from lowering.calling import hf_caches
from lowering.capture.patches import lock
from lowering.capture.patches.registry import Context, patch, replaced


def seeing_into_caches() -> Context:
    return registered(hf_caches.classes(), hf_caches.register)


@contextlib.contextmanager
def registered(kinds: Iterable[type], register: Callable[[type], None]) -> Iterator[None]:
    """Those that the user has registered stay as they are."""
    with lock.held(), contextlib.ExitStack() as stack:
        if added := [kind for kind in kinds if kind not in pytree.SUPPORTED_NODES]:
            stack.enter_context(leaves_elsewhere(set(added)))
        for kind in added:
            register(kind)
            stack.callback(pytree._deregister_pytree_node, kind)
            fx_pytree.register_pytree_flatten_spec(kind, _children)
            stack.callback(fx_pytree._deregister_pytree_flatten_spec, kind)
        yield


def _children(container: Any, _spec: pytree.TreeSpec) -> list[Any]:
    return pytree.SUPPORTED_NODES[type(container)].flatten_fn(container)[0]


@patch()
def leaves_elsewhere(kinds: set[type]) -> Context:
    """Another thread could take one apart, and then find no way to put it together."""

    def node_type(original: Any, tree: Any) -> Any:
        return object if type(tree) in kinds else original(tree)

    return replaced(pytree, "_get_node_type", node_type, elsewhere=True)
