"""What a search has found and tried so far, kept in a schedule file."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowering.errors import ArgumentError, FormatError
from lowering.machine.manifest import Kernel
from lowering.machine.schedules import Schedules, read_file, write_atomically


@dataclass
class Progress:
    path: Path | None
    found: Schedules = field(default_factory=Schedules)
    tried: set[str] = field(default_factory=set)
    is_in_cache: bool = False  # As for kernels, a fault of the cache costs only time.

    @classmethod
    def resume(cls, path: Path | None) -> "Progress":
        # `mktemp` and its like make an empty file.
        if path is None or not path.exists() or not path.stat().st_size:
            return cls(path)
        found, data = read_file(path)
        tried = data.get("tried", "")
        if not isinstance(tried, str):
            raise FormatError(f'{path}: "tried" must be as tune wrote it; remove it to try again')
        return cls(path, found, set(tried.split()))

    def save(self) -> None:
        if self.path is None:
            return
        with contextlib.suppress(ArgumentError) if self.is_in_cache else contextlib.nullcontext():
            write_atomically(self.path, self.found.to_text(tried=" ".join(sorted(self.tried))))


def fingerprint(kernel: Kernel, fields: Mapping[str, Any]) -> str:
    """Stands for `kernel`'s schedule with these fields changed, however it was reached."""
    schedule = Schedules().changed(kernel, **fields)[kernel]
    text = json.dumps([kernel.structure, kernel.target, schedule], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]
