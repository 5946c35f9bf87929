"""The evaluator, which subprograms are verified against, agrees with eager."""

import op_cases
import pytest
from torch.utils import _pytree as pytree

import lowering
from lowering.tools.verification import comparison, eager
from lowering.tools.verification.evaluator import evaluate
from lowering.tools.verification.interpreter import NotInterpreted

CASES = op_cases.CASES
NEVER_SKIPPED = ("dynamic_index", "dynamic_pad", "dynamic_pools")


@pytest.mark.one_in(len(CASES) // 3)
@pytest.mark.parametrize("name", CASES)
def test_against_eager(name):
    case = CASES[name]
    program = lowering.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    try:
        results = evaluate(program, program.signature.flatten(case.args))
    except NotInterpreted as reason:
        assert name not in NEVER_SKIPPED
        pytest.skip(str(reason))
    actual = pytree.tree_leaves(program.signature.unflatten(results))
    expected = eager.expectations(
        lambda: dict(enumerate(pytree.tree_leaves(case.model(*case.args)))), None
    )
    for got, want in zip(actual, expected.values(), strict=True):
        assert comparison.difference(got, want) is None
