import torch
from needed import assert_needed

import lowering
from lowering.capture.patches import scalar_outputs


def test_sizes_from_data_is_needed():
    def model(x, counts):
        return lowering.loop_for(2, lambda i: x.new_ones(counts[i].item()), ())

    def check():
        graphs = []
        torch.compiler.reset()
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
        compiled(torch.ones(2), torch.tensor([1, 2]))
        assert "loop_for" in graphs[0].code

    assert_needed(scalar_outputs.sizes_from_data, check)
