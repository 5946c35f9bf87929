"""Checks this folder's cases against eager on a GPU, and times them beside eager and Inductor.

`python -m bench.gpu.build` makes the folder. It needs only Python 3.11, PyTorch 2.11 and NumPy,
or later ones.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import eager
import programs
import seeding
import torch

import lowering

CASES = Path(__file__).with_name("cases")
# A call is launched, then built as a graph, and then replayed with other addresses.
CHECKED_CALLS = 3
ROUNDS, CALLS_PER_ROUND = 7, 30

Model = Callable[..., torch.Tensor]
Inputs = Sequence[torch.Tensor]


def open_case(name: str) -> tuple[dict, lowering.Executable, Model, list[Inputs]]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(CASES / f"{name}.zip") as archive:
        archive.extractall(folder)
        case = torch.load(Path(folder, "case.pt"))
        ours = lowering.load(Path(folder, "artifact"))
    device = torch.device("cpu" if case["simulated"] else "cuda")
    calls: list[Inputs] = [[seeding.unpack(x).to(device) for x in call] for call in case["calls"]]
    if "function" in case:
        return case, ours, getattr(programs, case["function"]), calls
    weights = {key: seeding.unpack(x).to(device) for key, x in case["weights"].items()}
    ours.update_weights(weights)
    used = [weights[key] for key in case["used"]]
    return case, ours, eager.Transcript(case["source"], used, device), calls


def measure_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """As a share of the largest output."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    error = (actual.float() - expected.float()).abs().max() / expected.float().abs().max()
    return error.nan_to_num(math.inf, math.inf).item()


def largest_error(ours: Model, model: Model, calls: list[Inputs], repeats: int) -> float:
    errors, earlier = [], []
    for inputs in calls:
        expected = model(*inputs)
        for _ in range(repeats):
            moved = [x.clone() for x in inputs]
            earlier.append((moved, ours(*moved)))
            errors.append(measure_error(earlier[-1][1], expected))
    return max(errors)


def error_on_another_stream(ours: Model, model: Model, calls: list[Inputs]) -> float:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        return largest_error(ours, model, calls, CHECKED_CALLS)


def time_calls(call: Callable[[], object], in_a_row: int) -> float:
    """The median microseconds for one, until the GPU has finished."""
    times = []
    for _ in range(CALLS_PER_ROUND):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(in_a_row):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / in_a_row)
    return statistics.median(times) * 1e6


def compare_latencies(ours: Model, model: Model, inputs: Inputs) -> str:
    engines = {
        "ours": ours,
        "eager": model,
        "torch.compile": torch.compile(model),
        "reduce-overhead": torch.compile(model, mode="reduce-overhead"),
    }
    times: dict[str, list[float]] = {name: [] for name in engines}
    # The first round compiles and warms up.
    for _ in range(1 + ROUNDS):
        for name, engine in engines.items():
            times[name].append(time_calls(lambda engine=engine: engine(*inputs), in_a_row=1))
    medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
    listed = ", ".join(f"{name} {median:.0f} us" for name, median in medians.items())
    return f"{listed}; {medians['ours'] / medians['reduce-overhead']:.2f} of reduce-overhead"


def compare_bandwidth(ours: Model, inputs: Inputs) -> str:
    """Beside a copy that reads and writes as many bytes in all."""
    moved = ours(*inputs).nbytes + sum(x.nbytes for x in inputs)
    source, target = torch.empty(2, moved // 2, dtype=torch.uint8, device="cuda")
    copying = time_calls(lambda: target.copy_(source), in_a_row=10)
    taken = time_calls(lambda: ours(*inputs), in_a_row=10)
    return f"{moved / taken / 1e3:.0f} GB/s, {copying / taken:.0%} of a copy's"


def check(name: str, is_timed: bool) -> bool:
    case, ours, model, calls = open_case(name)
    # PyTorch's convolutions use TF32 by default, which would make eager the less exact one.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    error = largest_error(ours, model, calls, 1 if case["simulated"] else CHECKED_CALLS)
    if not case["simulated"]:
        error = max(error, error_on_another_stream(ours, model, calls))
    replays = 0 if case["simulated"] else ours._main.count_replays()
    is_right = error <= case["tolerance"]
    verdict = "ok" if is_right else "WRONG"
    print(f"{name}: {verdict}, error {error:.1e}, {replays} calls as a CUDA graph", flush=True)
    if is_right and is_timed and not case["simulated"] and "source" in case:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = case["tf32"]
        if case["streams_memory"]:
            print(f"  {compare_bandwidth(ours, calls[0])}", flush=True)
        print(f"  {compare_latencies(ours, model, calls[0])}", flush=True)
    return is_right


def main() -> int:
    present = sorted(path.stem for path in CASES.glob("*.zip"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=present, help=f"default: {' '.join(present)}")
    parser.add_argument("--untimed", action="store_true", help="only check, which is far quicker")
    options = parser.parse_args()
    if not options.names or {*options.names} - {*present}:
        parser.error(f"the cases in {CASES} are: {' '.join(present) or 'none'}")
    if len(options.names) == 1:
        with torch.no_grad():
            return not check(options.names[0], is_timed=not options.untimed)

    place = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"{place}, Python {sys.version.split()[0]}, PyTorch {torch.__version__}", flush=True)
    # A fault in a kernel ends all of its process's work on the GPU.
    command = [sys.executable, __file__, *["--untimed"] * options.untimed]
    failed = [name for name in options.names if subprocess.call([*command, name])]
    print(f"failed: {' '.join(failed)}" if failed else f"all {len(options.names)} match eager")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
