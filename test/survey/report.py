"""Reads the file of results, and sums it up."""

import collections
import json
import re

from survey.handwritten import KINDS

OUTCOMES = {
    "matched": "compile and match eager",
    "rounded": "compile, and differ from eager by about its own rounding",
    "tied": "compile, and match eager once its topk takes the first of equal elements",
    "random": "compile, and draw random numbers, so they are not compared",
    "exported": "export, and were not compiled",
    "built": "were not exported",
    "refused": "are refused",
    "crashed": "crash or run out of time",
    "wrong": "differ from eager",
}
FAILURES = ("refused", "crashed", "wrong")
# The other outcomes are "unbuilt", and "other" for a model of neither text nor vision.


def read(path):
    """The latest record of each architecture."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def append(path, record):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def line(record):
    missed = sum(miss["count"] for miss in record.get("missed", ()))
    detail = record.get("difference") or " ".join(record.get("cause", "").split())[:300]
    return f"{record['name']:32} {record['outcome']:9}{f'{missed} missed ' * bool(missed)}{detail}"


def summary(records):
    outcomes = collections.Counter(record["outcome"] for record in records)
    built = sum(outcomes[outcome] for outcome in OUTCOMES)
    yield f"{built} of {built + outcomes['unbuilt']} text and vision architectures build. Of those:"
    yield from (f"  {outcomes[key]:4} {text}" for key, text in OUTCOMES.items() if outcomes[key])
    if not (exported := [record for record in records if "missed" in record]):
        return
    written = sum((collections.Counter(x["written"]) for x in exported), collections.Counter())
    missed = collections.Counter()
    for miss in (miss for record in exported for miss in record["missed"]):
        missed[miss["kind"]] += miss["count"]
    yield f"Hand-written ops that became composites, in the {len(exported)} that export:"
    rows = [(kind, written[kind], missed[kind]) for kind in KINDS.values()]
    for kind, total, lost in [*rows, ("all", written.total(), missed.total())]:
        if total:
            yield f"  {kind:11}{total - lost:5} of {total:5} {1 - lost / total:7.1%}"
    yield f"  {sum(len(x['surplus']) for x in exported)} more composites are not in that count."
    whole, part = (sum(x[f"{key}_seconds"] for x in exported) for key in ("export", "recognise"))
    yield f"Export took {whole:.0f} s of CPU. Recognition added {part / (whole - part):.1%}."


def causes(records):
    """The failures, with the commonest cause first."""
    groups = collections.defaultdict(list)
    for record in records:
        if record["outcome"] in FAILURES:
            place = re.search(r"\w+\.py:\d+", record["cause"])
            groups[f"{record['outcome']}: {_general(record['cause'])}"].append(
                record["name"] + (f" ({place[0]})" if place else "")
            )
    return _ranked(groups)


def misses(records):
    """The ops that were not recognised, by reason, and then the composites that are not counted."""
    missed, surplus = collections.defaultdict(list), collections.defaultdict(list)
    for record in records:
        for miss in record.get("missed", ()):
            place, _, reason = (miss["reasons"] or [": no near miss"])[0].partition(": ")
            where = f"{record['name']} {miss['module']} {place}".strip()
            missed[f"missed {miss['kind']}: {_general(reason)}"] += [where] * miss["count"]
        for extra in record.get("surplus", ()):
            where = f"{record['name']} {extra['module']} {extra['line']}"
            surplus[f"not counted: {extra['kind']}"].append(where)
    yield from _ranked(missed)
    yield from _ranked(surplus)


def _general(text):
    text = re.sub(r" (at \S+:\d+|in module '.*?')", "", " ".join(text.split()))
    return re.sub(r"\d+", "N", text)[:160]


def _ranked(groups):
    """Lists one place in each architecture."""
    for title, places in sorted(groups.items(), key=lambda group: -len(group[1])):
        yield f"{len(places):4} {title}"
        yield from (f"       {x}" for x in {x.split()[0]: x for x in places}.values())
