import torch
from needed import assert_needed
from torch.fx.experimental import sym_node

import lowering
from lowering.capture.patches import size_arithmetic


def test_arithmetic_done_once_is_needed(monkeypatch):
    products, multiply = [], sym_node.SymNode._mul
    monkeypatch.setattr(sym_node.SymNode, "_mul", lambda a, b: products.append(1) or multiply(a, b))

    def products_with(ops):
        def model(x):
            for _ in range(ops):
                x = x.sin()
            return x

        products.clear()
        lowering.export(model, (torch.ones(2, 3, 4),), dynamic_shapes=True)
        return len(products)

    def check():
        assert products_with(6) - products_with(3) < 3 * 10

    assert_needed(size_arithmetic.arithmetic_done_once, check)
