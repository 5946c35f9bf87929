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
    """An exported model. `str(program)` is StableHLO whose `main` takes weights, then inputs.

    Attributes:
        composites: Each use of a composite, with its `name`, `version` and `attributes`.
        weights: A tensor for each name, in `main`'s order. They share the model's memory.

    Example:
        >>> list(program.weights), program.composites[0].name
        (['0.weight', '0.bias'], 'aten.gelu.default')
    """

    @classmethod
    def of(cls, data: ProgramData) -> "Program":
        return data if isinstance(data, cls) else cls(**vars(data))

    def text(self, *, locations: bool = True) -> str:
        """Gives the StableHLO, as `str(program)` does.

        Args:
            locations: Whether each op says which node, module and line it came from.

        Example:
            >>> "loc(" in program.text(locations=False)
            False
        """
        with large_imports():
            from lowering.rewrites.programs import without_locations
        return str(self) if locations else without_locations(self)

    def explain(self, format: str = "table") -> str:
        """Says what became of each op, and which CPU kernel holds it. See docs/explain.md.

        Args:
            format: `"table"`, `"json"` or `"html"`. Each gives a string.

        Example:
            >>> "aten.gelu.default" in program.explain("json")
            True
        """
        with large_imports():
            from lowering.tools.explanation import explain
        return explain(Compilation.of(self), format)

    def specialize(self, shapes: Mapping[str, Any] | Sequence[Any]) -> "Program":
        """Gives the static program for inputs of these shapes, with the same composites.

        Args:
            shapes: A list with a shape for each tensor input, or a dict with one for each dynamic
                input, by the names that `repr(program)` shows. A tensor stands for its shape.

        Example:
            >>> batched = lowering.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
            >>> batched.specialize({"input": (7, 4)})
            <Program(input: float32[7, 4]), 2 weights, 1 composites>
        """
        with large_imports():
            from lowering.rewrites.programs import specialize
        return Program.of(specialize(self, shapes))

    def inline(self, keep: Iterable[Any] = ()) -> "Program":
        """Gives the program with each composite replaced by its body, at any depth.

        Args:
            keep: The composites that stay: their names, or ops and classes as in `preserve`.

        Example:
            >>> program.inline().composites
            []
        """
        with large_imports():
            from lowering.rewrites.programs import inline
        return Program.of(inline(self, keep))

    def for_target(self, target: Any) -> "Program":
        """Gives the program with the composites that a back end claims, and the others inlined.

        Args:
            target: A `Backend` or its name. A vendor's profile also renames the composites.

        Example:
            >>> program.for_target("tenstorrent").composites[0].name
            'tenstorrent.gelu'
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
        """Gives the program as the bytes of a portable StableHLO artifact. See docs/portable.md.

        Args:
            version: A StableHLO version that the consumer reads. Composites need 0.19.0 or later.
            path: A folder to write it to as well, beside its weights and its signature.
            embed_weights: Makes the weights constants, so `main` takes only state and inputs.

        Example:
            >>> artifact = program.portable("1.15.0", "for-xla")
        """
        with large_imports():
            from lowering.rewrites.programs import portable
        return portable(self, version, path, embed_weights)

    def save_test(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, its example and results as a lit test: see docs/regression-tests.md.

        Args:
            path: A file whose name ends in `.mlir`.

        Example:
            >>> program.save_test("gelu.mlir")
        """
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
    """Exports a model as a `Program`: StableHLO, with chosen ops kept whole as composites.

    Args:
        model: A module in eval mode, a function, an `ExportedProgram` or a `.pt2` file's path.
            Or another producer's StableHLO, as text, bytes or a path: see docs/stablehlo.md.
        args: The arguments of an example call, which a module or a function needs. Their shapes,
            dtypes and non-tensor values are fixed, except as `dynamic_shapes` says. A mapping,
            such as a tokenizer's output, holds keywords.
        kwargs: That call's keyword arguments.
        dynamic_shapes: The sizes that may vary, as for `torch.export`: see docs/dynamic-shapes.md.
            True lets each vary that the model does not fix.
        preserve: The ops, module classes and module paths to keep whole: see docs/preserving.md.
            It replaces the defaults, so `[]` keeps nothing.

    Example:
        >>> lowering.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
        <Program(input: float32[s0, 4]), 2 weights, 1 composites>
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
    target: Any = "cpu",
) -> Program:
    """Cuts a subprogram out of a program, as a `Program`. See docs/extract.md.

    Choose it in one way: by `inputs` and `outputs`, by `module`, by `composite` or by `kernel`.

    Args:
        program: A `Program`, an `ExportedProgram` or a path.
        inputs: The values that enter, named as `explain` shows them. By default the model's own.
        outputs: The values that leave, likewise.
        module: The path of a module, which stands for its ops and those of the modules inside it.
        composite: A composite's name, an op or a preserved class, for one use of it.
        kernel: A kernel's name, its `structure`, or an entry of `Executable.kernels`.
        occurrence: Which call or use, from 0. By default all calls of a module, else the first use.
        record: Runs the model up to the cut, and keeps what enters as the subprogram's example.
            `True` runs the model's own example; a tuple or a dict gives other arguments.
        target: The back end to cut it for, as in `compile`. Any but the CPU and CUDA targets gets
            its own composites, as from `for_target`, and no transposes or barriers at the edges.

    Example:
        >>> lowering.extract(program, module="0")
        <Program(input: float32[2, 4]), 2 weights, 0 composites>
    """
    with large_imports():
        from lowering.tools.extraction.extractor import Choice, cut_out
    choice = Choice(inputs, outputs, module, composite, kernel, occurrence)
    return Program.of(cut_out(program, choice, record, target))
