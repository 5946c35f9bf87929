import numpy as np
import torch
from needed import assert_needed
from torch._dynamo import trace_rules, variables

import lowering
from lowering.capture.patches import dynamo_tables


def empty_tables():
    """As they are in a new process."""
    trace_rules._numpy_function_ids.function_ids = None
    for table in dynamo_tables.TABLES[1:]:
        table.cache_clear()


def branches(x):
    return torch.cond(x.sum() > 0, lambda x: x * max(1, 2), torch.cos, (x,))


def test_tables_filled_first_is_needed():
    def check():
        empty_tables()
        lowering.export(branches, (torch.ones(3),))
        addresses = trace_rules._numpy_function_ids
        assert addresses() == addresses.lazy_initializer().keys()
        assert np.random.rand in variables.misc.get_np_to_tnp_map()
        assert max in variables.BuiltinVariable._constant_fold_functions()

    try:
        assert_needed(dynamo_tables.tables_filled_first, check)
    finally:
        empty_tables()
