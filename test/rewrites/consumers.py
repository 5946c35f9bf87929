"""Three consumers of StableHLO. Each takes an artifact and `main`'s arguments."""

import functools

import iree.compiler
import iree.runtime
import jax
import jax.extend
import numpy as np
import torch
from interpreter import evaluate
from jaxlib import xla_client
from torch_mlir import ir

from lowering.stablehlo.bindings import new_context, stablehlo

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


@functools.lru_cache(1)
def _compiled_by_xla(artifact):
    backend = jax.extend.backend.get_backend("cpu")
    device = backend.devices()[0]
    devices = xla_client.DeviceList((device,))
    return device, backend.compile_and_load(artifact, devices, xla_client.CompileOptions())


def on_xla(artifact, tensors):
    with jax.enable_x64():
        device, loaded = _compiled_by_xla(artifact)
        results = loaded.execute([jax.device_put(x.numpy(), device) for x in tensors])
        return [torch.from_numpy(np.array(result)) for result in results]


@functools.lru_cache(1)
def _compiled_by_iree(artifact):
    return iree.compiler.compile_str(artifact, extra_args=IREE_FLAGS)


def on_iree(artifact, tensors):
    module = iree.runtime.load_vm_flatbuffer(_compiled_by_iree(artifact), driver="local-sync")
    results = module.main(*(x.numpy() for x in tensors))
    results = results if isinstance(results, tuple | list) else [results]
    return [torch.from_numpy(np.array(result.to_host())) for result in results]


CONSUMERS = {"interpreter": on_interpreter, "xla": on_xla, "iree": on_iree}
