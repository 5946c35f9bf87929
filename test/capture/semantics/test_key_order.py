"""A call may have its keys in another order, unless the model's result depends on that."""

import collections
import itertools

import pytest
import torch
from torch.testing import assert_close

import lowering

PARTS = {"a": torch.zeros(2), "b": torch.ones(2), "c": torch.full((2,), 2.0)}
OTHER_ORDERS = [dict(items) for items in itertools.permutations(PARTS.items())][1:]
# A model, and the arguments that give it a dict.
ORDERED = {
    "values": (lambda d: torch.cat([*d.values()]), lambda d: ((d,), {})),
    "the middle one": (lambda d: [*d.values()][1] + 1, lambda d: ((d,), {})),
    "keywords": (lambda x, **d: torch.cat([x, *d.values()]), lambda d: ((), {"x": d["a"], **d})),
    "nested": (
        lambda *, outer: torch.cat([*outer["in"][0].values()]),
        lambda d: ((), {"outer": {"in": [collections.OrderedDict(d)]}}),
    ),
}


@pytest.mark.parametrize("name", ORDERED)
def test_another_order_is_refused_where_it_matters(name, tmp_path):
    model, call = ORDERED[name]
    args, kwargs = call(PARTS)
    lowering.compile(model, args, kwargs).save(tmp_path)
    fast = lowering.load(tmp_path)
    assert_close(fast(*args, **kwargs), model(*args, **kwargs))
    for parts in OTHER_ORDERS:
        args, kwargs = call(parts)
        with pytest.raises(lowering.ArgumentError, match=r"in the order \['a', 'b', 'c'\], got"):
            fast(*args, **kwargs)


def test_any_order_serves_a_model_that_goes_by_name():
    def model(d, **more):
        return torch.cat([d[key] * 2 - more[key] for key in sorted(d)])

    fast = lowering.compile(model, (PARTS,), PARTS, dynamic_shapes=True)
    for parts in OTHER_ORDERS:
        assert_close(fast(parts, **parts), model(parts, **parts))
