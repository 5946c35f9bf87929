"""Assembles the benchmark's workloads at full size, and fails if a product spills registers."""

import argparse
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[3]))
sys.path.insert(0, str(Path(__file__).parents[2]))

from codegen.cuda import assembling

import lowering
from bench import workloads

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


def parse():
    everything = [*workloads.MODELS, *workloads.OTHER_MODELS, *workloads.OPS]
    parser = argparse.ArgumentParser(prog="python test/codegen/cuda", description=__doc__)
    parser.add_argument("names", nargs="*", default=everything, help="default: all")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    return parser.parse_args()


def export(name, precision):
    model, inputs = workloads.load(name)
    dtype = getattr(torch, precision, torch.float32)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return lowering.export(model.to(dtype), inputs)


def main():
    options, has_spills = parse(), False
    for name in options.names:
        program = export(name, options.precision)
        for chip in assembling.CHIPS:
            ptx = assembling.to_ptx(program, chip=chip, allow_tf32=options.precision == "tf32")
            kernels = assembling.assemble(ptx, chip)
            spilling = [kernel.name for kernel in kernels if kernel.spilled_bytes]
            has_spills |= bool(assembling.spilling_products(kernels))
            print(
                f"{name:17} {chip} {len(kernels):4} kernels, at most "
                f"{max(kernel.registers for kernel in kernels):3} registers, "
                f"spills in {', '.join(spilling) or 'none'}",
                flush=True,
            )
    return has_spills


sys.exit(main())
