"""docs/passes.md, from the passes' TableGen records and the examples in their tests."""

from docs.pages import ROOT
from docs.pass_examples import describe_example

from docs import tablegen

PAGE = ROOT / "docs" / "passes.md"
PHASES = ("graph", "schedule", "cpu", "gpu", "memory", "abi")
INTRODUCTION = """\
# Passes

These are the flags of `lowering-opt`, by [phase](architecture.md). `passes/tools/Pipelines.cpp` has
their order, and [the dialect](dialect.md) has their ops. `.venv/bin/python test/docs` writes this
page from each phase's `Passes.td`, and runs the case that each test marks with `// EXAMPLE`."""


def describe_pass(phase, record, records):
    options = [records[option["def"]] for option in record["options"]]
    yield f"### `--{record['argument']}`"
    yield from tablegen.prose(record)
    if options:
        yield "\n".join(f"- `{option['argument']}`: {option['description']}" for option in options)
    yield from describe_example(phase, record["argument"].removeprefix("lowering-"))


def describe_phase(phase):
    source = tablegen.PASSES / phase / "Passes.td"
    yield f"## `passes/{phase}`"
    yield tablegen.opening_comment(source)
    records = tablegen.read_records(source)
    for record in tablegen.instances(records, "PassBase"):
        yield from describe_pass(phase, record, records)


def render():
    paragraphs = [paragraph for phase in PHASES for paragraph in describe_phase(phase)]
    return "\n\n".join([INTRODUCTION, *paragraphs]) + "\n"
