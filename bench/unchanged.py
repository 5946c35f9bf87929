"""Shows that a refactor leaves the workloads' machine code as it was.

    python -m bench.unchanged record before.json [NAME...]
    python -m bench.unchanged compare before.json

It times nothing, so the machine need not be idle.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lowering
from bench import workloads


def fingerprint(model: Any, inputs: Any, target: str = "cpu") -> dict[str, Any]:
    compiled = lowering.compile(model, inputs, target=target)
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder, "artifact"))
        library = Path(folder, "artifact/model.so").read_bytes()
    kernels = {k.name: f"{k.calls} x {k.structure} {k.schedule}" for k in compiled.kernels}
    return {"kernels": kernels, "library": hashlib.sha256(library).hexdigest()}


def differences(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    old, new = before["kernels"], after["kernels"]
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} was {old.get(name, 'absent')}, and is {new.get(name, 'absent')}"
    if before["library"] != after["library"]:
        yield "the library's bytes differ"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", help="workloads; the default is all, or those recorded")
    parser.add_argument("--target", default="cpu")
    arguments = parser.parse_intermixed_args()

    def current(name: str) -> dict[str, Any]:
        return fingerprint(*workloads.load(name), arguments.target)

    if arguments.action == "record":
        names = arguments.names or [*workloads.MODELS, *workloads.OPS]
        arguments.file.write_text(json.dumps({name: current(name) for name in names}, indent=1))
        return 0
    recorded, changed = json.loads(arguments.file.read_text()), 0
    for name in arguments.names or recorded:
        found = list(differences(recorded[name], current(name)))
        print(f"{name}: {'changed' if found else 'unchanged'}", *found, sep="\n  ", flush=True)
        changed += bool(found)
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
