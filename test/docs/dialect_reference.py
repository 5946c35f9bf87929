"""docs/dialect.md, from the dialect's TableGen records."""

import re
from pathlib import Path

from docs.pages import ROOT

from docs import tablegen

PAGE = ROOT / "docs" / "dialect.md"
FOLDER = tablegen.PASSES / "dialect"
SECTIONS = {
    "HandoverOps.td": "Ops from the hand-over",
    "GraphOps.td": "Ops of the graph",
    "ControlOps.td": "Control flow",
    "KernelOps.td": "Kernels",
    "DeviceOps.td": "Ops for a GPU",
    "Attributes.td": "Attributes",
}
INTRODUCTION = """\
# The `lowering` dialect

[Passes](passes.md) shows these ops in use. An op's syntax is given in MLIR's declarative assembly
format. `.venv/bin/python test/docs` writes this page from the `.td` files in `passes/dialect/`."""


def fields(dag, records):
    """The name of each entry of `dag`, and its record or else its C++ type."""
    for kind, name in dag["args"]:
        yield name, kind if isinstance(kind, str) else records[kind["def"]]


def describe_constraint(record):
    classes = record["!superclasses"]
    text = re.sub(r"^variadic of | attribute$| of any type values$", "", record["summary"])
    text = re.sub(r"(\d+)-bit float", r"f\1", text).replace("bfloat16 type", "bf16")
    text = re.sub(r"(\d+)-bit signless integer", r"i\1", text).removesuffix(" values")
    if "Variadic" in classes:
        return f"any number of: {text}"
    is_optional = "Optional" in classes or record.get("isOptional") or record.get("defaultValue")
    return f"optional: {text}" if is_optional else text


def describe_op(record, records):
    yield f"### `lowering.{record['opName']}`"
    yield from tablegen.prose(record)
    yield f"```text\n{' '.join(record['assemblyFormat'].split())}\n```"
    rows = ["| Name | Kind | Type |", "|---|---|---|"]
    for dag, kind in (("arguments", "operand"), ("results", "result")):
        for name, constraint in fields(record[dag], records):
            role = "attribute" if "Attr" in constraint["!superclasses"] else kind
            rows.append(f"| `{name}` | {role} | {describe_constraint(constraint)} |")
    yield "\n".join(rows)


def describe_attribute(record, records):
    yield f"### `#lowering.{record['mnemonic']}`"
    yield from tablegen.prose(record)
    rows = ["| Parameter | Type | Default |", "|---|---|---|"]
    for name, kind in fields(record["parameters"], records):
        parameter = {"cppType": kind, "defaultValue": ""} if isinstance(kind, str) else kind
        is_optional = "OptionalParameter" in parameter.get("!superclasses", ())
        default = "none" if is_optional else parameter["defaultValue"] or ""
        rows.append(f"| `{name}` | `{parameter['cppType'].rpartition('::')[2]}` | {default} |")
    yield "\n".join(rows)


def describe_dialect(records):
    yield from tablegen.prose(records["Lowering_Dialect"])
    sections = {file: [] for file in SECTIONS}
    for kind, describe in (("Op", describe_op), ("AttrDef", describe_attribute)):
        for record in tablegen.instances(records, kind):
            file = Path(record["!locs"][0].rpartition(":")[0]).name
            sections[file] += describe(record, records)
    for file, paragraphs in sections.items():
        yield f"## {SECTIONS[file]}"
        yield tablegen.opening_comment(FOLDER / file)
        yield from paragraphs


def render():
    paragraphs = describe_dialect(tablegen.read_records(FOLDER / "Ops.td"))
    return "\n\n".join([INTRODUCTION, *paragraphs]) + "\n"
