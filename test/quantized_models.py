"""Quantizes models as torchao's users do."""

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack


def with_pt2e(model, args, quantizer="x86", *, dynamic_shapes=None, is_dynamic=False):
    if quantizer == "x86":
        config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
        chosen = x86.X86InductorQuantizer()
    else:
        config = xnnpack.get_symmetric_quantization_config(is_dynamic, is_dynamic=is_dynamic)
        chosen = xnnpack.XNNPACKQuantizer()
    chosen.set_global(config)
    graph = torch.export.export(model.eval(), args, dynamic_shapes=dynamic_shapes).module()
    prepared = prepare_pt2e(graph, chosen)
    prepared(*args)
    return convert_pt2e(prepared)
