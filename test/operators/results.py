"""The results file: a JSON line for each trial. A later line replaces an earlier one."""

import dataclasses
import json
from dataclasses import dataclass

VERSION = 1
PASS, REFUSED, WRONG, CRASH, NOT_COUNTED = "pass", "refused", "wrong", "crash", "not counted"
# How many samples of each operator a run tries.
SAMPLES = {
    "float32": 8,
    **dict.fromkeys(("float64", "bfloat16", "float16", "int64", "bool"), 3),
    **dict.fromkeys(("int32", "int16", "int8", "uint8"), 2),
}
DTYPES = tuple(SAMPLES)


@dataclass(frozen=True)
class Result:
    operator: str
    dtype: str
    outcome: str
    detail: str = ""
    samples: int = 0
    seconds: float = 0.0  # Of processor time.
    size: int = 2  # With dynamic sizes: 0 or 1 if only calls with such a size have the outcome.


def read(path):
    """The latest result for each (operator, dtype)."""
    lines = path.read_text().splitlines() if path.exists() else []
    entries = [entry for entry in map(json.loads, lines) if entry.pop("version") == VERSION]
    return {(entry["operator"], entry["dtype"]): Result(**entry) for entry in entries}


def append(path, result):
    """One write for each line, so that several runs can share a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(f"{json.dumps({'version': VERSION, **dataclasses.asdict(result)})}\n".encode())
