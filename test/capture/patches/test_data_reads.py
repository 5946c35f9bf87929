import torch
from needed import assert_needed
from ordinary_models import model_of

import lowering
from lowering.capture.patches import data_reads


def test_traced_ops_is_needed():
    @model_of(is_on=torch.tensor(True))
    def model(self, x):
        return x + 1 if self.is_on else x

    assert_needed(data_reads.traced_ops, lambda: lowering.export(model, (torch.ones(2),)))


def test_validation_as_checks_is_needed():
    def model(x):
        assert x.all()
        return x + 1

    assert_needed(data_reads.validation_as_checks, lambda: lowering.export(model, (torch.ones(2),)))
