"""A model as calls of aten ops, which need none of the libraries that defined it."""

import math
import operator
from collections.abc import Sequence

import torch
from torch import nn

aten = torch.ops.aten


def transcribe(model: nn.Module, inputs: Sequence[torch.Tensor]) -> tuple[str, dict]:
    """The source of a `forward` that takes the weights and then the inputs, and those weights."""
    # An empty table only inlines, and so leaves linear layers and attention whole.
    program = torch.export.export(model, tuple(inputs)).run_decompositions({})
    graph = program.graph
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            # A GPU's kernels may give other strides.
            node.target = aten.reshape.default
    stored = {**program.state_dict, **program.constants}
    names = [spec.target for spec in program.graph_signature.input_specs if spec.target]
    return graph.python_code("self").src, {name: stored[name] for name in names}


class Transcript(nn.Module):
    def __init__(self, source: str, weights: Sequence[torch.Tensor], device: torch.device) -> None:
        super().__init__()
        # `torch.compile` copies no parameter into its CUDA graph, as it would an input.
        self.weights = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in weights)
        names = {"torch": torch, "operator": operator, "inf": math.inf, "nan": math.nan}
        names["DEVICE"] = device
        exec(source.replace("device(type='cpu')", "DEVICE"), names)
        self._forward, self._weights = names["forward"], tuple(self.weights)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._forward(None, *self._weights, *inputs)[0]
