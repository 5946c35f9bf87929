"""Three consumers of StableHLO. Each takes an artifact and `main`'s arguments."""

import iree.compiler
import iree.runtime
import jax
import jax.extend
import numpy as np
import torch
from interpreter import evaluate
from jaxlib import xla_client
from torch_mlir import ir

from lowering.importer.torch_mlir_api import new_context, stablehlo

IREE_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-i64-to-i32=false",
    "--iree-input-demote-f64-to-f32=false",
]


def on_interpreter(artifact, tensors):
    with new_context() as context, ir.Location.unknown():
        return evaluate(stablehlo.deserialize_portable_artifact(context, artifact), tensors)


def on_xla(artifact, tensors):
    with jax.enable_x64():
        backend = jax.extend.backend.get_backend("cpu")
        device = backend.devices()[0]
        loaded = backend.compile_and_load(
            artifact, xla_client.DeviceList((device,)), xla_client.CompileOptions()
        )
        results = loaded.execute([jax.device_put(x.numpy(), device) for x in tensors])
        return [torch.from_numpy(np.array(result)) for result in results]


def on_iree(artifact, tensors):
    compiled = iree.compiler.compile_str(artifact, extra_args=IREE_FLAGS)
    module = iree.runtime.load_vm_flatbuffer(compiled, driver="local-sync")
    results = module.main(*(x.numpy() for x in tensors))
    results = results if isinstance(results, tuple | list) else [results]
    return [torch.from_numpy(np.array(result.to_host())) for result in results]


CONSUMERS = {"interpreter": on_interpreter, "xla": on_xla, "iree": on_iree}
