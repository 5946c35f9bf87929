import torch
from needed import assert_needed
from torch.export import ExportGraphSignature

import lowering
from lowering.capture.patches import many_weights


def test_tables_built_once_is_needed(monkeypatch):
    reads, table = [], ExportGraphSignature.inputs_to_parameters.fget
    counted = property(lambda signature: reads.append(1) or table(signature))
    monkeypatch.setattr(ExportGraphSignature, "inputs_to_parameters", counted)

    def reads_with(weights):
        model = torch.nn.Identity()
        model.weights = torch.nn.ParameterList([*torch.ones(weights, 1)])
        reads.clear()
        lowering.export(model, (torch.ones(2),))
        return len(reads)

    def check():
        assert reads_with(1) == reads_with(5)

    assert_needed(many_weights.tables_built_once, check)
