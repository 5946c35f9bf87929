"""Times each kernel of a call, and writes the times as a table or as a trace."""

import array
import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lowering.execution.library import Main
from lowering.machine.manifest import Manifest, Site

_LEAST_CALLS, _MOST_CALLS, _SECONDS = 5, 101, 1.0


@dataclass
class Event:
    """One run of a kernel. Times are in nanoseconds."""

    site: Site
    start: int
    end: int
    flops: int
    bytes: int


@dataclass(frozen=True)
class Profile:
    nanoseconds: int  # Of the whole call, which also allocates and copies.
    events: Sequence[Event]


def record(
    main: Main, manifest: Manifest, inputs: Sequence[torch.Tensor]
) -> tuple[list[torch.Tensor], Profile]:
    """Makes one call."""
    terms = [term for site in manifest.sites for term in (*site.flops, *site.bytes)]
    slot_count = max((slot + 1 for term in terms for slot in term[1:]), default=0)
    began = time.perf_counter_ns()
    results, records = main.profile(inputs, slot_count)
    elapsed = time.perf_counter_ns() - began

    events: list[Event] = []
    numbers = array.array("q", records)
    for first in range(0, len(numbers), 3 + slot_count):
        number, start, end, *slots = numbers[first : first + 3 + slot_count]
        if number < 0:
            events[-1].end = end
            continue
        site = manifest.sites[number]
        events.append(Event(site, start, end, _count(site.flops, slots), _count(site.bytes, slots)))
    return results, Profile(elapsed, events)


def record_typical(main: Main, manifest: Manifest, inputs: Sequence[torch.Tensor]) -> Profile:
    """The median of several calls."""
    profiles: list[Profile] = []
    end = time.monotonic() + _SECONDS
    while len(profiles) < _LEAST_CALLS or (len(profiles) < _MOST_CALLS and time.monotonic() < end):
        profiles.append(record(main, manifest, inputs)[1])
    return sorted(profiles, key=lambda profile: profile.nanoseconds)[len(profiles) // 2]


def as_table(profile: Profile) -> str:
    """A row for each kernel in each module, the slowest first."""
    groups: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in profile.events:
        groups[event.site.kernel, _printable(event.site.module or event.site.node)].append(event)
    width = max((len(kernel) for kernel, _ in groups), default=0)

    def row(kernel: str, module: str, events: Sequence[Event], nanoseconds: int) -> str:
        flops, traffic = sum(e.flops for e in events), sum(e.bytes for e in events)
        return (
            f"{nanoseconds / 1e6:9.3f} {nanoseconds / profile.nanoseconds:6.1%} {len(events):6} "
            f"{flops / nanoseconds:8.1f} {traffic / nanoseconds:7.1f}  {kernel:<{width}}  {module}"
        ).rstrip()

    times = {key: max(sum(e.end - e.start for e in events), 1) for key, events in groups.items()}
    lines = [f"       ms  share  calls  GFLOP/s    GB/s  {'kernel':<{width}}  module"]
    lines += [
        row(*key, groups[key], times[key])
        for key in sorted(times, key=times.__getitem__, reverse=True)
    ]
    return "\n".join([*lines, row("whole call", "", profile.events, profile.nanoseconds)])


def as_trace(profile: Profile) -> str:
    """The JSON trace format, which Perfetto opens."""
    zero = profile.events[0].start if profile.events else 0
    events = [
        {
            "name": event.site.kernel,
            "cat": "kernel",
            "ph": "X",
            "ts": (event.start - zero) / 1e3,
            "dur": (event.end - event.start) / 1e3,
            "pid": 1,
            "tid": 1,
            "args": {
                "module": event.site.module,
                "node": event.site.node,
                "flops": event.flops,
                "bytes": event.bytes,
            },
        }
        for event in profile.events
    ]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _count(terms: Sequence[Sequence[int]], slots: Sequence[int]) -> int:
    return sum(factor * math.prod(slots[slot] for slot in used) for factor, *used in terms)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
