import torch
from needed import assert_needed

from lowering.capture.patches import frames
from lowering.capture.tracing.trace import trace
from lowering.program.origin import Origin


def _helper(x):
    return x.sin()


class _Model(torch.nn.Module):
    def forward(self, x):
        return _helper(x)


def test_users_frames_is_needed():
    def check():
        _, sine, _ = trace(_Model(), (torch.ones(2),), None, None).program.graph.nodes
        assert Origin.of(sine).line == _helper.__code__.co_firstlineno + 1

    assert_needed(frames.users_frames, check)
