"""`lowering.Program`, and the functions that make one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lowering.backends.registry import find_backend
from lowering.machine.manifest import Kernel
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.support.imports import large_imports


class Program(ProgramData):
    """What `lowering.export` returns. `str(program)` is its StableHLO."""

    @classmethod
    def of(cls, data: ProgramData) -> "Program":
        return data if isinstance(data, cls) else cls(**vars(data))

    def explain(self, format: str = "table") -> str:
        """What became of each op and which CPU kernel holds it, as "table", "json" or "html"."""
        with large_imports():
            from lowering.tools.explanation import explain
        return explain(Compilation.of(self), format)

    def specialize(self, shapes: Mapping[str, Any] | Sequence[Any]) -> "Program":
        """The static program for inputs of these shapes, with the same composites.

        `shapes` has a shape for each tensor input in order, or for each dynamic one by name. A
        tensor stands for its shape.
        """
        with large_imports():
            from lowering.rewrites.programs import specialize
        return Program.of(specialize(self, shapes))

    def inline(self, keep: Iterable[Any] = ()) -> "Program":
        """The program with every composite replaced by its body, but for those named in `keep`."""
        with large_imports():
            from lowering.rewrites.programs import inline
        return Program.of(inline(self, keep))

    def for_target(self, target: Any) -> "Program":
        """The program with the composites that `target` takes, and every other one inlined.

        A vendor profile first rewrites ours into its own. `explain` says why it declines any.
        """
        with large_imports():
            from lowering.backends.claiming import adapt
        return Program.of(adapt(self, find_backend(target)))

    def portable(
        self,
        version: str,
        path: str | os.PathLike[str] | None = None,
        *,
        embed_weights: bool = False,
    ) -> bytes:
        """The program as a portable artifact for the given StableHLO version, such as "1.15.0".

        With `embed_weights`, the weights are constants and `main` takes only the state and the
        inputs. With `path`, it is also written to that folder, beside its weights and signature.

        With static inputs, a result whose size depends on data is a static buffer, and `main`
        returns each such size after the results.
        """
        with large_imports():
            from lowering.rewrites.programs import portable
        return portable(self, version, path, embed_weights)

    def save_test(self, path: str | os.PathLike[str]) -> None:
        """Writes a lit test: one `.mlir` file with the program, its example and their results."""
        with large_imports():
            from lowering.tools.verification.verifier import save_test
        save_test(self, Path(path))


def export(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
) -> Program:
    """Exports a model as StableHLO, with the ops in `preserve` kept whole as composites.

    `model` is a module, a function, an `ExportedProgram` or the path of a `.pt2` file. `args`,
    `kwargs` and `dynamic_shapes` are those of `torch.export.export`; the last two kinds of model
    need none of them. `preserve` lists ops, their names, module classes or module paths, and
    replaces the defaults. The program shares the model's weights. `model` may also be StableHLO
    from another producer, as text, bytes or a path.
    """
    source = Source(model, args, kwargs, dynamic_shapes)
    return Program.of(Compilation(source, Options(preserve)).program())


def extract(
    program: Any,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    module: str | None = None,
    composite: Any = None,
    kernel: str | Kernel | None = None,
    occurrence: int | None = None,
    record: bool | Sequence[Any] | Mapping[str, Any] = False,
) -> Program:
    """Cuts a smaller program out of `program`: a `Program`, an `ExportedProgram` or a path.

    Choose it in one way: by the values at its edge (`inputs` and `outputs`, named as `explain`
    shows them), by `module` path, by `composite`, or by `kernel`. `occurrence` picks among several
    uses, from 0. What enters the cut becomes an argument, and the weights it needs are shared.

    `record` runs the model up to the cut, and keeps what enters as the subprogram's example. It is
    True for the model's own example, or else a tuple of arguments or a dict of keywords.
    """
    with large_imports():
        from lowering.tools.extraction.extractor import Choice, cut_out
    choice = Choice(inputs, outputs, module, composite, kernel, occurrence)
    return Program.of(cut_out(program, choice, record))
