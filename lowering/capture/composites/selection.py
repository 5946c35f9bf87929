"""Reads a `preserve` list, and remembers what each of its entries matched."""

import difflib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from lowering.errors import ArgumentError
from lowering.program.contract import fault_in_name, fault_in_version, find_op
from lowering.program.origin import Origin
from lowering.program.preserve import DEFAULT_PRESERVE, DefaultName, Pattern, Preserve, composite_of

# `x.split([1, 3])` reaches the graph as an op of another packet.
_ALSO_TRACED_AS = {"aten.split": ("aten.split_with_sizes.default",)}


@dataclass
class Request:
    """One entry: some op overloads, a module class or a module path."""

    label: str
    ops: Collection[str] = ()
    module: type | str | None = None
    when: Callable[[fx.Node], object] | None = None
    body: Callable[..., Any] | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)  # The module's name for each.
    is_default: bool = False
    is_matched: bool = False
    is_declined: bool = False  # Its condition turned a node down.
    nodes: list[str] = field(default_factory=list)  # The source nodes that it matched.

    def accepts(self, node: fx.Node) -> bool:
        try:
            verdict = self.when is None or bool(self.when(node))
        except Exception as error:
            raise ArgumentError(
                f"argument 'preserve': the condition for {self.label} failed on the call"
                f"{Origin.of(node).place}: {type(error).__name__}: {error}"
            ) from error
        self.is_matched |= verdict
        self.is_declined |= not verdict
        return verdict


class Selection:
    def __init__(self, preserve: Any, module_paths: Collection[str] = ()) -> None:
        if isinstance(preserve, str | torch.nn.Module) or not _is_collection(preserve):
            raise ArgumentError(
                "argument 'preserve': expected a list of ops, module classes, or their names and "
                f"paths, got {preserve!r}"
            )
        entries = list(preserve)
        self.patterns = [_checked(entry) for entry in entries if isinstance(entry, Pattern)]
        self.requests = [_request(x, module_paths) for x in entries if not isinstance(x, Pattern)]
        self.modules = [request for request in self.requests if request.module is not None]
        self._by_op: dict[str, list[Request]] = {}
        self._verdicts: dict[fx.Node, list[Request]] = {}
        for request in self.requests:
            for op in request.ops:
                self._by_op.setdefault(op, []).append(request)
        if 2 * len(self._by_op.keys() & DEFAULT_PRESERVE) >= len(DEFAULT_PRESERVE):
            # A list that was read back from a file holds some release's defaults as plain strings.
            for name in self._by_op.keys() & DEFAULT_PRESERVE:
                first = self._by_op[name][0]
                first.is_default |= first.label == name and first.when is None

    @property
    def ops(self) -> Collection[str]:
        return self._by_op.keys()

    def names(self, op: str) -> bool:
        return op in self._by_op or composite_of(op)[0] in self._by_op

    def asks_for(self, op: str) -> bool:
        """Whether an entry other than the defaults names it."""
        return any(not request.is_default for request in self._by_op.get(op, ()))

    def match(self, node: fx.Node) -> list[Request]:
        """The requests that want this call. An op stands for its in-place form too."""
        if node not in self._verdicts:
            own = str(node.target)
            ops = dict.fromkeys([own, str(functional_form(node.target)), composite_of(own)[0]])
            found = [request for op in ops for request in self._by_op.get(op, ())]
            self._verdicts[node] = [request for request in found if request.accepts(node)]
        return self._verdicts[node]

    def unmatched(self) -> list[str]:
        return [
            f"preserve: {request.label} matched nothing: {_why_unmatched(request)}"
            for request in self.requests
            if not (request.is_matched or request.is_default)
        ]


@functools.cache
def functional_form(target: Any) -> Any:
    """`aten.relu.default` for `aten.relu_.default`, and any other op itself."""
    if isinstance(target, torch._ops.OpOverload) and torch.Tag.inplace in target.tags:
        namespace, name, overload = str(target).split(".")
        return find_op(f"{namespace}.{name.removesuffix('_')}.{overload}") or target
    return target


def is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def _why_unmatched(request: Request) -> str:
    if request.module is not None:
        return "the model calls no such module (calling its `forward` directly does not count)"
    if request.is_declined:
        return "its condition held for no call"
    return "the exported graph has no such op; `explain` lists the ops that it has"


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, torch._ops.OpOverloadPacket)


def _request(entry: Any, module_paths: Collection[str]) -> Request:
    if isinstance(entry, DefaultName):
        return Request(entry, [entry], is_default=True)
    if isinstance(entry, type) and issubclass(entry, torch.nn.Module):
        return Request(f"class {entry.__qualname__}", module=entry)
    if isinstance(entry, str) and entry and entry in module_paths:
        return Request(f"module '{entry}'", module=entry)
    if not isinstance(entry, Preserve):
        return _op_request(entry, module_paths)
    for name, function in (("when", entry.when), ("body", entry.body)):
        if function is not None and not callable(function):
            raise ArgumentError(
                f"argument 'preserve': '{name}' of {entry.op} must be a function, got {function!r}"
            )
    request = _request(entry.op, module_paths if entry.attributes else ())
    if request.module is not None and (entry.when or entry.body or not entry.attributes):
        raise ArgumentError(
            f"argument 'preserve': Preserve takes only 'attributes' for {request.label}; to "
            "choose among modules, list their paths"
        )
    if entry.attributes and request.module is None:
        raise ArgumentError(
            f"argument 'preserve': 'attributes' is for modules; the composite of {request.label} "
            "has the op's own arguments"
        )
    request.when, request.body, request.is_default = entry.when, entry.body, False
    request.attributes = _attribute_names(entry.attributes)
    return request


def _attribute_names(given: Any) -> dict[str, str]:
    names = {x: x for x in given} if isinstance(given, list | tuple) else given
    if not (
        isinstance(names, Mapping)
        and all(isinstance(x, str) and x for x in (*names, *names.values()))
    ):
        raise ArgumentError(
            f"argument 'preserve': expected 'attributes' such as ['eps'] or "
            f"{{'eps': 'variance_epsilon'}}, got {given!r}"
        )
    return dict(names)


def _checked(pattern: Pattern) -> Pattern:
    example = pattern.example if isinstance(pattern.example, Sequence) else ()
    fault = fault_in_name(pattern.name) or fault_in_version(pattern.version)
    if not (example and all(isinstance(x, torch.Tensor) for x in example)):
        fault = fault or "its example must be a list of tensors"
    if not callable(pattern.function):
        fault = fault or f"expected a function, got {pattern.function!r}"
    if fault:
        raise ArgumentError(f"argument 'preserve': pattern {pattern.name!r}: {fault}")
    return pattern


def _op_request(op: Any, module_paths: Collection[str]) -> Request:
    if isinstance(op, str):
        if op in DEFAULT_PRESERVE:  # Its library need not be loaded.
            return Request(op, [op])
        op = _look_up(op, module_paths)
    if isinstance(op, torch.library.CustomOpDef):
        op = op._opoverload
    if isinstance(op, torch._ops.OpOverload):
        return Request(str(op), [str(op)])
    if isinstance(op, torch._ops.OpOverloadPacket):
        overloads = [f"{op}.{overload}" for overload in op.overloads()]
        return Request(str(op), [*overloads, *_ALSO_TRACED_AS.get(str(op), ())])
    got = f"an instance of {type(op).__name__}" if isinstance(op, torch.nn.Module) else repr(op)
    raise ArgumentError(
        "argument 'preserve': expected an op such as torch.ops.aten.gelu, a name such as "
        f"'aten.gelu.default', a module class or a module's path, got {got}"
    )


def _look_up(name: str, module_paths: Collection[str]) -> Any:
    dotted = name.removeprefix("torch.ops.").replace("::", ".")
    if found := find_op(dotted) or find_op(f"aten.{dotted}"):
        return found
    # Each name is compared in the spelling that the user chose: with its namespace or without.
    spellings = {path: path for path in module_paths}
    for registered in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, op = registered.partition("::")
        for short in (op.partition(".")[0], op if "." in op else f"{op}.default"):
            spellings[f"{namespace}.{short}"] = f"{namespace}.{short}"
            if namespace == "aten":
                spellings.setdefault(short, f"aten.{short}")
    nearest = dict.fromkeys(spellings[n] for n in difflib.get_close_matches(dotted, spellings, 4))
    hint = f"; the nearest names are {', '.join(nearest)}" if nearest else ""
    kinds = "op or module" if module_paths else "op"
    raise ArgumentError(f"argument 'preserve': there is no {kinds} named {name!r}{hint}")
