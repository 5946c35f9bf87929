import torch
from needed import assert_needed

import lowering
from lowering.capture.patches import effects


def test_checks_without_tokens_is_needed():
    def check():
        lowering.export(torch.linalg.cholesky, (torch.eye(2),))

    assert_needed(effects.checks_without_tokens, check)
