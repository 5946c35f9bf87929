"""The tables of docs/stablehlo.md, from those that the reader goes by."""

import re
from collections import defaultdict

from docs.pages import ROOT

from lowering.calling.frameworks import dtype_name
from lowering.foreign import elements, ops, table

PAGE = ROOT / "docs" / "stablehlo.md"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def code(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def op_rows():
    families = defaultdict(lambda: defaultdict(list))
    for name, entry in table.OPS.items():
        families[entry.rule.__module__.removeprefix(f"{ops.__name__}.")][entry.note].append(name)
    for family, groups in sorted(families.items()):
        for note, names in sorted(groups.items()):
            yield f"| {family.capitalize()} | {code(names)} | {note} |"


def type_rows():
    groups = defaultdict(list)
    for name, element in elements.ELEMENTS.items():
        held = f"`{dtype_name(element.dtype)}`"
        if isinstance(element, elements.NarrowInteger):
            groups["A byte for each value: `int8` or `uint8`"].append(name)
        elif isinstance(element, elements.SmallFloat) and not element.dtype.is_floating_point:
            groups[f"A {held} with the bits of each value"].append(name)
        else:
            groups["PyTorch's same dtype"].append(name)
    return [f"| {code(names)} | {form} |" for form, names in groups.items()]


def render():
    lines = ["", "| Family | Ops, and custom calls with `@` | Notes |", "|---|---|---|", *op_rows()]
    lines += ["", "| Refused | Since it |", "|---|---|"]
    lines += [f"| {code(names)} | {reason} |" for reason, names in table.REFUSED.items()]
    lines += ["", "| Element types | A call takes and returns them as |", "|---|---|", *type_rows()]
    lines += ["| `!quant.uniform`, for a tensor or along an axis | The stored integers |", "", ""]
    return _GENERATED.sub(lambda _: "\n".join(lines), PAGE.read_text())
