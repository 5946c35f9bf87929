"""Times common operators beside eager, in both layouts and with static and dynamic shapes."""

import argparse
import fnmatch
import logging
import statistics
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import lowering
from bench.measure import THREADS, TOLERANCE, Pace, Timing, relative_error, time_both
from bench.operators.cases import CASES
from bench.workloads import Fn, Workload

SHAPES, LAYOUTS = ("static", "dynamic"), ("contiguous", "channels_last")

_PACE = Pace(settle_seconds=0.02, round_seconds=0.03)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Row:
    name: str
    layout: str
    shapes: str
    timing: Timing

    def __str__(self) -> str:
        return (
            f"| `{self.name}` | {self.layout} | {self.shapes} | {self.timing.eager_ms:.3g} | "
            f"{self.timing.compiled_ms:.3g} | {self.timing.spread} |"
        )


def in_layout(workload: Workload, layout: str) -> Workload | None:
    """None if the first input is not an image, and so has only one layout."""
    module, inputs = workload
    if layout == "contiguous":
        return workload
    if (form := _CHANNELS_LAST.get(inputs[0].ndim)) is None:
        return None
    laid = (x.contiguous(memory_format=form) if x.ndim == inputs[0].ndim else x for x in inputs)
    return module.to(memory_format=form), tuple(laid)  # type: ignore[call-overload]


def dynamic_sizes(workload: Workload, fixed: Collection[int] = ()) -> object:
    """Every size that the operator leaves free, but an image's channels and the `fixed` axes."""
    module, inputs = workload
    sizes = tuple(
        {i: Dim.AUTO for i in range(x.ndim) if i not in fixed and (i != 1 or x.ndim < 4)}
        for x in inputs
    )
    return (sizes,) if isinstance(module, Fn) else sizes


def agrees(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(actual, expected)
    return relative_error(actual, expected) <= max(TOLERANCE, torch.finfo(expected.dtype).eps)


def measure(name: str, options: argparse.Namespace) -> Iterator[Row | str]:
    """A row for each variant, or what is wrong with it."""
    for layout in options.layouts:
        if (workload := in_layout(CASES[name].load(), layout)) is None:
            continue
        module, inputs = workload
        for shapes in options.shapes:
            sizes = dynamic_sizes(workload, CASES[name].fixed) if shapes == "dynamic" else None
            try:
                fast = lowering.compile(module, inputs, dynamic_shapes=sizes, threads=THREADS)
            except lowering.Error as error:
                yield f"{name}, {layout}, {shapes}: {error}"
                continue
            if not all(map(agrees, tree_leaves(fast(*inputs)), tree_leaves(module(*inputs)))):
                yield f"{name}, {layout}, {shapes}: differs from eager"
            calls = partial(module, *inputs), partial(fast, *inputs)
            yield Row(name, layout, shapes, time_both(*calls, options.rounds, _PACE))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'ranking/*' or '*/sum'")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if not names:
        parser.error("no operator matches")
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    logging.disable(logging.WARNING)

    rows, failures = [], []
    for name in names:
        for outcome in measure(name, options):
            print(outcome, file=sys.stderr, flush=True)
            if isinstance(outcome, Row):
                rows.append(outcome)
            else:
                failures.append(outcome)

    rows.sort(key=lambda row: -row.timing.ratio)
    print("| Operator | Layout | Shapes | Eager, ms | Ours, ms | Ours / eager |")
    print("|---|---|---|--:|--:|---|", *rows, sep="\n")
    if ratios := [row.timing.ratio for row in rows]:
        print(
            f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}. "
            f"Above 1: {sum(r > 1 for r in ratios)}. Above 1.2: {sum(r > 1.2 for r in ratios)}."
        )
    for failure in failures:
        print(f"FAILED: {failure}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
