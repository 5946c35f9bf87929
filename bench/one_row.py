"""Times one row through linear layers that no cache holds, against the memory's bandwidth."""

import argparse
import logging
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torchao import quantization as ao

import lowering
from bench import machine
from bench.measure import ERROR_RATIO, THREADS, median_ms, rms_error

_WIDTH, _GROUP = 4096, 32


@dataclass(frozen=True)
class Form:
    bits: int  # Of a weight.
    group: int | None = None  # How many weights share a float32 scale.
    config: Callable[[], object] | None = None
    dtype: torch.dtype = torch.float32

    @property
    def layer_bytes(self) -> int:
        """The least that a call must read."""
        count = _WIDTH**2
        return count * self.bits // 8 + (4 * count // self.group if self.group else 0)


_GROUPS = ao.PerGroup(_GROUP)
FORMS = {
    "bf16": Form(16, dtype=torch.bfloat16),
    "f16": Form(16, dtype=torch.float16),
    "w8": Form(8, _WIDTH, ao.Int8WeightOnlyConfig),
    "a8w8": Form(8, _WIDTH, ao.Int8DynamicActivationInt8WeightConfig),
    "w4": Form(4, _GROUP, lambda: ao.IntxWeightOnlyConfig(torch.int4, _GROUPS)),
    "a8w4": Form(4, _GROUP, lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, _GROUPS)),
}


def build(form: Form, depth: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """The model, its input and its result in float32. Only one layer at a time is in float32."""
    torch.manual_seed(0)
    model = nn.Sequential()
    x = exact = torch.randn(1, _WIDTH)
    for _ in range(depth):
        layer = nn.Sequential(nn.Linear(_WIDTH, _WIDTH, bias=False)).requires_grad_(False)
        layer[0].weight.mul_(3**0.5)  # Keeps the row's size from layer to layer.
        exact = layer(exact)
        if form.config:
            ao.quantize_(layer, form.config())
        model.extend(layer if form.config else layer.to(form.dtype))
    return model.eval(), x.to(form.dtype), exact


def measure(name: str, megabytes: int, rounds: int) -> bool:
    form = FORMS[name]
    depth = -(-megabytes * 2**20 // (_WIDTH**2 * form.bits // 8))
    model, x, exact = build(form, depth)
    call = partial(lowering.compile(model, (x,), threads=THREADS), x)
    ours, eager = rms_error(call(), exact), rms_error(model(x), exact)
    size = depth * form.layer_bytes
    reader = machine.Reader(size)
    times = [(median_ms(call), reader.best_ms()) for _ in range(rounds)]
    shares = [reading / own for own, reading in times]
    own, reading = map(statistics.median, zip(*times, strict=True))
    print(
        f"| `{name}` | {size / 2**20:.0f} | {own:.3g} | {size / own / 1e6:.1f} "
        f"| {size / reading / 1e6:.1f} "
        f"| {statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%}) "
        f"| {ours:.1e} | {eager:.1e} |",
        flush=True,
    )
    return ours <= ERROR_RATIO * eager


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.one_row", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FORMS)} (default: all)")
    parser.add_argument("--megabytes", type=int, default=256, help="of weights, without scales")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in FORMS]:
        parser.error(f"unknown form {', '.join(unknown)}; choose from {', '.join(FORMS)}")
    if min(arguments.megabytes, arguments.rounds) < 1:
        parser.error("--megabytes and --rounds must be at least 1")
    torch.set_num_threads(THREADS)
    logging.disable(logging.WARNING)
    print(
        "| Form | MiB | ms | GB/s | Read, GB/s | Share | Our error | Eager's error |\n"
        f"|---{'|--:' * 7}|"
    )
    names = arguments.names or FORMS
    failed = [name for name in names if not measure(name, arguments.megabytes, arguments.rounds)]
    for name in failed:
        print(f"{name}: our error is above {ERROR_RATIO} times eager's", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
