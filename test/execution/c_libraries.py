"""Executables made from the C files in libraries/, to test the runtime without the compiler."""

import functools
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from lowering.calling import structure
from lowering.calling.signature import Leaf, Signature, SymbolicSize, TensorSpec
from lowering.execution.artifact import Artifact, WeightSpec
from lowering.execution.loaded import NativeExecutable
from lowering.machine.manifest import Kernel, Manifest
from lowering.machine.target import Target

HERE = Path(__file__).parent
HOST = Target(f"{platform.machine()}-unknown-linux-gnu")
FOREIGN = Target("aarch64-linux-gnu" if platform.machine() == "x86_64" else "x86_64-linux-gnu")
N = SymbolicSize("n", ("n", 1, 0))


@functools.cache
def build(name, *flags):
    """Links no system library, as `lowering-codegen` does."""
    compiler = shutil.which("cc") or "clang"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "library.so")
        options = ["-O1", "-shared", "-fPIC", "-nostdlib", "-I", HERE.parents[1] / "runtime"]
        source = HERE / "libraries" / name
        subprocess.run([compiler, *options, *flags, source, "-o", output], check=True)
        return output.read_bytes()


def signature_of(argument, outputs):
    return Signature(
        inputs=(argument,),
        outputs=tuple(outputs),
        positional=(argument.name,),
        arguments={argument.name: structure.LEAF},
        defaults={},
        input_leaves=(Leaf("tensor"),),
        output_structure=structure.flat(len(outputs)),
        output_leaves=(Leaf("tensor"),) * len(outputs),
        ranges={"n": (0, None)} if N in argument.shape else {},
        guards=(),
    )


def lookup_weights():
    return {"table": torch.randn(8, 4), "offset": torch.randn(4)}


def lookup_reference(weights, ids):
    return torch.erf(weights["table"] + weights["offset"])[ids]


def lookup(weights, target=HOST, flags=()):
    """`offset` plays a weight that no state_dict has."""
    kernels = (Kernel("erf", "a", {}, 1, "prepare", ""), Kernel("gather", "b", {}, 1, "main", ""))
    manifest = Manifest(target, (128, 0), ("unaligned constant", "id out of bounds"), kernels)
    outputs = [TensorSpec("rows", torch.float32, (N, 4)), TensorSpec("address", torch.int64, ())]
    signature = signature_of(TensorSpec("ids", torch.int64, (N,)), outputs)
    specs = [
        WeightSpec("table", "torch.float32", [8, 4], is_kept=False),
        WeightSpec("offset", "torch.float32", [4], is_kept=True),
    ]
    code = build("lookup.c", *flags)
    return NativeExecutable(Artifact(code, manifest, signature, specs, weights, None), threads=None)


def copy(dtype):
    code = build("copy.c", f"-DELEMENT_BYTES={dtype.itemsize}")
    signature = signature_of(TensorSpec("x", dtype, (N,)), [TensorSpec("y", dtype, (N,))])
    return NativeExecutable(Artifact(code, Manifest(HOST, (), (), ()), signature, [], {}, None), 1)


def probe(threads):
    """Takes a `request`, and returns each task's number of runs and last thread."""
    manifest = Manifest(HOST, (), ("an event never happened", "bad scratch", "bad arena"), ())
    reports = TensorSpec("reports", torch.int64, (N, 2))
    signature = signature_of(TensorSpec("request", torch.int64, (7,)), [reports])
    return NativeExecutable(Artifact(build("probe.c"), manifest, signature, [], {}, None), threads)


def stray():
    """Takes (buffer, offset, is_write), and returns the byte there. Each buffer has 24 bytes."""
    manifest = Manifest(HOST, (24,), (), ())
    outputs = [TensorSpec("bytes", torch.uint8, (24,))]
    signature = signature_of(TensorSpec("request", torch.int64, (3,)), outputs)
    return NativeExecutable(
        Artifact(build("stray.c"), manifest, signature, [], {}, None), threads=1
    )


def request(count=1, *, loops=1, scratch=0, arena=0, together=0, first_is_last=0, gate=0):
    return torch.tensor([count, loops, scratch, arena, together, first_is_last, gate])
