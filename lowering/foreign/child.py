"""The process that opens a foreign module: `child.py FOLDER NAME`.

MLIR's readers and passes may crash on a damaged or deeply nested module, so they see it here first.
Nothing that this imports loads torch.
"""

import codecs
import json
import sys
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering import errors
from lowering.errors import FormatError
from lowering.foreign import literals, normal_form, shardy
from lowering.stablehlo import blocks, locations
from lowering.stablehlo.bindings import new_context, stablehlo

# The files of the folder. The answer is the module or else a refusal.
CONTENTS, MODULE, REFUSAL = "contents", "module", "refusal.json"

_BYTECODE_MAGIC = b"ML\xefR"
_PORTABLE_PRODUCER = b"StableHLO_v"


def _parse(contents: bytes, name: str) -> ir.Module:
    is_bytecode = contents.startswith(_BYTECODE_MAGIC)
    problems = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        problems.append(diagnostic.message)
        return True

    context = ir.Context.current
    try:
        if is_bytecode and _PORTABLE_PRODUCER in contents[:32]:
            with context.attach_diagnostic_handler(record):
                return stablehlo.deserialize_portable_artifact(context, contents)
        if is_bytecode:
            return ir.Module.parse(contents)
        is_utf16 = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = contents.decode("utf-16" if is_utf16 else "utf-8-sig")
        return ir.Module.parse(shardy.remove_annotations(text))
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        problem = f"{locations.place(first.location, name)}: {first.message}"
    except UnicodeError:
        problem = f"{name}: it is neither text nor MLIR bytecode"
    except ValueError as error:
        problem = f"{name}: {problems[0] if problems else error}"
    advice = ""
    if "sdy" in problem:
        advice = "; give text without shard_map, or set JAX's jax_use_shardy_partitioner to False"
    elif is_bytecode:
        advice = f"; this release reads versions up to {stablehlo.get_current_version()}"
    raise FormatError(f"cannot read the StableHLO in {problem[:400]}{advice}")


def load_chlo() -> None:
    """The bindings cannot load it, but a pass that depends on it does."""
    loader = PassManager.parse("builtin.module(stablehlo-compatibility-expander)")
    loader.run(ir.Module.create().operation)


def _serve(folder: Path, name: str) -> None:
    with new_context() as context, ir.Location.unknown():
        # So that an op of another dialect is refused by its name.
        context.allow_unregistered_dialects = True
        load_chlo()
        try:
            module = _parse((folder / CONTENTS).read_bytes(), name)
            normal_form.normalize(module, name)
            literals.make_plain(module, name)
        except errors.Error as error:
            (folder / REFUSAL).write_text(json.dumps([type(error).__name__, str(error)]))
            return
        blocks.write_module(module, folder / MODULE)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
