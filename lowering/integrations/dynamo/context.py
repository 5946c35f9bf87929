"""What the parts of one of Dynamo's graphs share."""

import torch
from torch._subclasses import FakeTensorMode

from lowering.capture.composites.selection import Selection
from lowering.capture.functional.expansion import Expander
from lowering.importer.rules import RULES
from lowering.integrations.dynamo.notices import Notices
from lowering.pipeline.options import Options


class Context:
    def __init__(self, options: Options, mode: FakeTensorMode) -> None:
        assert mode.shape_env is not None
        self.options, self.mode, self.sizes = options, mode, mode.shape_env
        self.selection = Selection(options.preserve_for_backend)
        self.expander = Expander(self.selection, RULES, mode)
        self.notices = Notices()
        self.is_training = False  # Whether any of them has a backward.

    def fake(self, tensor: torch.Tensor) -> torch.Tensor:
        """With the dynamic sizes that Dynamo has given this input."""
        known = torch._guards.TracingContext.get().tensor_to_context.get(tensor)
        source = getattr(known, "tensor_source", None)
        return self.mode.from_tensor(tensor, symbolic_context=known, source=source)
