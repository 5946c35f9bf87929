"""docs/api.md, from the docstrings of the public names."""

import inspect
import re
import textwrap

import docstring_parser
from docs.pages import ROOT

import lowering
from lowering.execution.state import State

PAGE = ROOT / "docs" / "api.md"

SECTIONS = {
    "Exporting": (
        "export Program DEFAULT_PRESERVE Preserve Pattern composite loop_for decompose"
        " with_gradients to_onnx to_litert"
    ),
    "Compiling and running": "compile load Executable State Target CudaBackend Schedules",
    "Generating text": "compile_generator Generator",
    "Tools": "verify extract tune",
    "Back ends": "Backend Claim CpuBackend CKernel check_backend",
    "Errors": "Error ArgumentError CheckError ExportError FormatError ToolError UnsupportedError",
}
# The other members serve the layers below `api`.
MEMBERS = {
    "Program": "explain specialize inline for_target portable save save_test",
    "Executable": "kernels state update_weights save",
    "Generator": "config generation_config generate save",
    "State": "update reset",
    "Schedules": "changed save load",
    "Backend": "compile rewrite samples",
}
# Users get these from a function, or extend them.
NOT_CALLED = {"Program", "Executable", "Generator", "State", "Backend"}
# A tuple cannot have a docstring.
DEFAULT_PRESERVE = """The names of the ops that stay whole unless `preserve` is given.

docs/composites.md lists them. `[*lowering.DEFAULT_PRESERVE, Block]` adds to them."""

INTRODUCTION = """\
# API reference

These are the public names of the `lowering` package. [Commands](commands.md) has the command line.
`.venv/bin/python test/docs` writes this page from the docstrings. The examples start from this:

```python
import torch, lowering

model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).eval()
x = torch.randn(2, 4)
program = lowering.export(model, (x,))
fast = lowering.compile(program)
```
"""


def names_in(section):
    return SECTIONS[section].split()


def prose(text):
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


def spell_parameters(function):
    """Without annotations, most of which are `Any`."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(plain))
    return text.replace(repr(lowering.DEFAULT_PRESERVE), "DEFAULT_PRESERVE").replace("'", '"')


def table(heading, rows):
    lines = [f"| `{name}` | {' '.join(meaning.split())} |" for name, meaning in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if lines else ""


def describe_docstring(text):
    parsed = docstring_parser.parse(text, docstring_parser.Style.GOOGLE)
    yield parsed.short_description
    yield parsed.long_description
    for kind, heading in (("param", "Argument"), ("attribute", "Attribute")):
        yield table(heading, [(p.arg_name, p.description) for p in parsed.params if kind in p.args])
    if parsed.returns:
        yield f"**Returns:** {parsed.returns.description}"
    yield table("Raises", [(each.type_name, each.description) for each in parsed.raises])
    for example in parsed.examples:
        code = textwrap.dedent(example.description).strip()
        yield f"```{'pycon' if code.startswith('>>>') else 'python'}\n{code}\n```"


def describe(name, thing, level):
    yield f"{level} `{name}`"
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    if callable(thing) and not is_error and name not in NOT_CALLED:
        yield f"`{name if '.' in name else f'lowering.{name}'}{spell_parameters(thing)}`"
    text = DEFAULT_PRESERVE if name == "DEFAULT_PRESERVE" else thing.__doc__
    assert text, f"{name} has no docstring"
    yield from (prose(part) for part in describe_docstring(text) if part)
    for member in MEMBERS.get(name, "").split():
        yield from describe(f"{name}.{member}", getattr(thing, member), f"{level}#")


def render():
    parts = []
    for section in SECTIONS:
        parts.append(f"## {section}")
        for name in names_in(section):
            parts += describe(name, State if name == "State" else getattr(lowering, name), "###")
    return INTRODUCTION + "".join(f"\n{part}\n" for part in parts)
