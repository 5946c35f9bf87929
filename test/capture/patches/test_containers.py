from meanwhile import elsewhere
from needed import assert_needed
from torch.utils import _pytree as pytree

from lowering.capture.patches import containers


class Box:
    pass


def test_leaves_elsewhere_is_needed():
    def register(kind):
        pytree._private_register_pytree_node(kind, lambda _: ([1, 2], None), lambda *_: Box())

    def check():
        box = Box()
        with containers.registered([Box], register):
            assert pytree.tree_leaves(box) == [1, 2]
            assert elsewhere(lambda: pytree.tree_leaves(box)) == [box]
        assert pytree.tree_leaves(box) == [box]

    assert_needed(containers.leaves_elsewhere, check)
