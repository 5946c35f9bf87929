"""Compares whole models with eager, and prints the largest difference. Some are downloaded."""

import argparse
import functools
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "test"), str(ROOT / "bench"), str(ROOT)]

import workloads  # noqa: E402
from models import architectures, compiled, pretrained  # noqa: E402
from models.outputs import compare  # noqa: E402

import lowering  # noqa: E402


def check_workload(name, target):
    model, inputs = workloads.load(name)
    return compare(lowering.compile(model, inputs, target=target)(*inputs), model(*inputs))


def check_quantized(name, target):
    """Steps spread through such a model, so `verify` judges it a layer at a time."""
    report = lowering.verify(*workloads.load(name), target=target, interpreter_seconds=0)
    assert report.stages["compiled"] == "matches", report
    return "each layer is within one step"


def each(check, names):
    return {name: functools.partial(check, name) for name in names}


GROUPS = {
    "architectures": each(architectures.check, architectures.COMMON | architectures.OTHERS),
    "workloads": each(check_workload, workloads.MODELS | workloads.OPS),
    "pretrained": pretrained.CHECKS,
    "compiled": compiled.CHECKS,
}
CHECKS = {name: check for group in GROUPS.values() for name, check in group.items()}
# These run only by name.
CHECKS = each(check_workload, workloads.OTHER_MODELS) | CHECKS
CHECKS |= each(check_quantized, [*workloads.INT8_MODELS, "mobilenet_v2-xnnpack"])


def main():
    parser = argparse.ArgumentParser(prog="python test/models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"models, or any of {', '.join(GROUPS)}")
    parser.add_argument(
        "--target", default="cpu", help="one that takes CPU tensors, such as cuda-sim"
    )
    options = parser.parse_args()
    names = [one for name in options.names or GROUPS for one in GROUPS.get(name, [name])]
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"no model is named {unknown[0]}; there are {', '.join(CHECKS)}")
    failures = 0
    for name in names:
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                result = CHECKS[name](options.target)
        except (AssertionError, ImportError, lowering.Error) as error:
            result = f"FAILED: {type(error).__name__}: {error}"
            failures += 1
        print(f"{name:40} {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
