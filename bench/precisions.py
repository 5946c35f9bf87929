"""Turns a float32 workload into one of lower precision, as a user would."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

Inputs = tuple[torch.Tensor, ...]


def _x86_quantizer() -> Any:
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    config = x86.get_default_x86_inductor_quantization_config()
    return x86.X86InductorQuantizer().set_global(config)


def _xnnpack_quantizer() -> Any:
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack.XNNPACKQuantizer().set_global(config)


def _quantize(
    quantizer: Callable[[], Any], model: nn.Module, inputs: Inputs
) -> tuple[nn.Module, Inputs]:
    """PT2E's static quantization, calibrated on the example."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    exported = torch.export.export(model, inputs).module()
    # The x86 quantizer fails on a layer that nothing reads, such as BERT's pooler.
    exported.graph.eliminate_dead_code()
    observed = prepare_pt2e(exported, quantizer())
    observed(*inputs)
    return convert_pt2e(observed).requires_grad_(False), inputs


def _narrow(dtype: torch.dtype, model: nn.Module, inputs: Inputs) -> tuple[nn.Module, Inputs]:
    return model.to(dtype), tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)


CONVERSIONS = {
    "int8": partial(_quantize, _x86_quantizer),
    "xnnpack": partial(_quantize, _xnnpack_quantizer),
    "bf16": partial(_narrow, torch.bfloat16),
    "f16": partial(_narrow, torch.float16),
}
