"""Schedules that take the place of the compiler's own, in memory and in a file."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lowering.errors import ArgumentError, FormatError
from lowering.machine.manifest import Kernel
from lowering.support.drafts import replacing_file

_FORMAT = "lowering.schedules"
_FORMAT_VERSION = 1
FUSION_FIELDS = ("fuse_inputs", "fuse_epilogue")  # These mean the same for every algorithm.


class Schedules:
    """An immutable set of schedules for `compile`, by kernel. See docs/schedules.md.

    `kernel in s`, `s[kernel]` and `len(s)` give whether a kernel has one, its fields, and how many
    there are. `s | t` has both sets, with `t`'s where they overlap.

    Args:
        kernels: Kernels whose present schedules to hold, such as `fast.kernels`.

    Example:
        >>> fast.kernels[0] in lowering.Schedules(fast.kernels)
        True
    """

    def __init__(self, kernels: Iterable[Kernel] = ()) -> None:
        self._entries = {_key(kernel): _entry(kernel, kernel.schedule) for kernel in kernels}

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, kernel: Kernel) -> bool:
        return _key(kernel) in self._entries

    def __getitem__(self, kernel: Kernel) -> dict[str, Any]:
        return _plain(self._entries[_key(kernel)]["schedule"])

    __iter__ = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedules) and self._fields() == other._fields()

    def __or__(self, other: "Schedules") -> "Schedules":
        """Both sets. Where both have a schedule, `other`'s."""
        if not isinstance(other, Schedules):
            return NotImplemented
        return _from_entries([*self._entries.values(), *other._entries.values()])

    def __repr__(self) -> str:
        return f"<Schedules for {len(self)} kernels>"

    def changed(self, kernel: Kernel, **fields: Any) -> "Schedules":
        """Gives a copy with one kernel's schedule changed. Compiling checks that it is legal.

        Args:
            kernel: An entry of `Executable.kernels`.
            fields: The new values. Another `algorithm` starts from its own defaults.

        Example:
            >>> schedules = lowering.Schedules().changed(fast.kernels[0], algorithm="loops")
        """
        schedule = self[kernel] if kernel in self else dict(kernel.schedule)
        algorithm = schedule.get("algorithm", kernel.schedule["algorithm"])
        if fields.get("algorithm", algorithm) != algorithm:
            schedule = {name: schedule[name] for name in FUSION_FIELDS if name in schedule}
        fields = _plain(fields)
        tile = fields.get("tile")
        if isinstance(tile, list) and len(tile) != len(schedule.get("order", ())):
            schedule.pop("order", None)
        return self | _from_entries([_entry(kernel, schedule | fields)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file `path`, as JSON for people to edit. A failure leaves it as it was."""
        write_atomically(Path(path), self.to_text())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Schedules":
        """Reads the file `path`, which `save` or `tune` wrote."""
        return read_file(Path(path))[0]

    def without(self, kernels: Iterable[Kernel]) -> "Schedules":
        dropped = set(map(_key, kernels))
        return _from_entries(entry for key, entry in self._entries.items() if key not in dropped)

    def _fields(self) -> dict[tuple[str, str], Any]:
        return {key: entry["schedule"] for key, entry in self._entries.items()}

    def to_text(self, **more: Any) -> str:
        entries = list(self._entries.values())
        data = {"format": _FORMAT, "version": _FORMAT_VERSION, "schedules": entries, **more}
        # A list of numbers reads best on one line. No string can match: it has no raw newline.
        numbers = re.compile(r"\[\n[-\d,\s]+\]")
        return (
            numbers.sub(lambda found: str(json.loads(found[0])), json.dumps(data, indent=2)) + "\n"
        )


def as_schedules(given: object) -> Schedules | None:
    if given is None or isinstance(given, Schedules):
        return given
    if isinstance(given, str | os.PathLike):
        return Schedules.load(given)
    raise ArgumentError(
        f"schedules: expected lowering.Schedules or a file's path, got {type(given).__name__}"
    )


def spell(schedule: Mapping[str, Any]) -> str:
    fields = [f"{name}={value}" for name, value in schedule.items() if name != "algorithm"]
    return f"{schedule['algorithm']}({', '.join(fields)})"


def read_file(path: Path) -> tuple[Schedules, dict[str, Any]]:
    """The schedules, and all of the file's fields."""
    try:
        data = json.loads(
            path.read_bytes(), object_pairs_hook=_without_repeats, parse_constant=_refuse_constant
        )
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"cannot read the schedules in {path}: {error}") from error
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise FormatError(f'{path} is not a schedule file: it needs "format": "{_FORMAT}"')
    if not isinstance(data.get("version"), int | float):
        raise FormatError(f'{path} needs "version": {_FORMAT_VERSION}, as a number')
    if data["version"] != _FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {data['version']} and this release reads version "
            f"{_FORMAT_VERSION}; upgrade torch-lowering"
        )
    entries = data.get("schedules")
    kinds = {"structure": str, "target": str, "schedule": dict}
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get(name), kind)
        for entry in entries
        for name, kind in kinds.items()
    ):
        raise FormatError(
            f'{path}: "schedules" must list entries with a "structure", "target" and "schedule"'
        )
    schedules = _from_entries(entries)
    kept = schedules._fields()
    for entry in entries:
        if entry["schedule"] != kept.get((entry["structure"], entry["target"])):
            raise FormatError(
                f"{path} has two schedules for the structure {entry['structure']} on "
                f"'{entry['target']}'; remove one"
            )
    return schedules, data


def write_atomically(path: Path, text: str) -> None:
    try:
        with replacing_file(path) as new:
            new.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot save the schedules to {path}: {error.strerror}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON keeps the last, which would undo a line that someone added above it."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields and fields[name] != value:
            raise ValueError(f'"{name}" is given twice, as {fields[name]} and {value}; remove one')
        fields[name] = value
    return fields


def _refuse_constant(name: str) -> None:
    raise ValueError(f"a schedule holds integers and lists of them, not {name}")


def _key(kernel: Kernel) -> tuple[str, str]:
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"expected one of an executable's kernels, got {kernel!r}")
    return kernel.structure, kernel.target


def _entry(kernel: Kernel, schedule: Mapping[str, Any]) -> dict[str, Any]:
    structure, target = _key(kernel)
    # Only for readers. The suffix would differ with the schedule.
    name = kernel.name.rpartition("_")[0]
    return {"kernel": name, "structure": structure, "target": target, "schedule": _plain(schedule)}


def _plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that shares no list."""
    try:
        return dict(json.loads(json.dumps(dict(fields), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"a schedule holds integers and lists of them: {error}") from error


def _from_entries(entries: Iterable[dict[str, Any]]) -> Schedules:
    schedules = Schedules()
    schedules._entries = {(entry["structure"], entry["target"]): entry for entry in entries}
    return schedules
