"""Makes one graph of the calls that an export has traced one after another."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from lowering.capture.graphs import digests, editing, memory
from lowering.capture.python_state import forms, recipes
from lowering.capture.python_state.calls import Calls, Fork
from lowering.capture.python_state.variables import CALL, PHASE, ROLE, VARIABLE
from lowering.errors import UnsupportedError

aten = torch.ops.aten


class _Call:
    def __init__(self, nodes: list[fx.Node], names: dict[fx.Node, Any]) -> None:
        self.nodes = nodes
        self.results = {node.meta[ROLE]: node for node in nodes if ROLE in node.meta}
        self.digests = digests.Digests(nodes, names.get)
        self.written = [x for x in names if x.op == "placeholder" and x in self.digests.written]

    def seen(self, live: set[str]) -> dict[Any, fx.Node]:
        """What a caller, or a later call that reads only these variables, can see of this one."""
        roles = (role for role in self.results if role[0] != "next" or role[1] in live)
        return {role: self.results[role] for role in roles}

    def reads(self, results: Iterable[fx.Node]) -> set[str]:
        needed = memory.needed(self.nodes, results)
        return {node.meta[VARIABLE] for node in needed if VARIABLE in node.meta}


class _Joiner:
    def __init__(self, program: ExportedProgram, calls: Calls) -> None:
        self._program, self._graph, self._calls = program, program.graph, calls
        nodes = list(self._graph.nodes)
        names = digests.placeholder_names(program, calls.seen.paths)
        names |= digests.size_names(nodes, calls.variables.symbols)
        names |= {x: ["read", x.meta[VARIABLE]] for x in nodes if VARIABLE in x.meta}
        self._parts = {index: _Call(part, names) for index, part in _parts(nodes).items()}
        self._tests = self._parts.get(None) or _Call([], names)
        self._live = calls.live
        self._fake_mode = next(x for x in nodes if ROLE in x.meta).meta["val"].fake_mode
        self._buffers: dict[str, fx.Node] = {}
        self._inputs = memory.user_inputs(program)

    def join(self, example: list[Any]) -> None:
        assert self._calls.tree is not None
        while True:
            tree, _ = self._simplified(self._calls.tree)
            if (live := set(self._reads(tree))) <= self._live:
                break
            self._live |= live
        for name in self._live & self._calls.guesses.keys():
            self._calls.guesses[name].fail()
        self._add_buffers()
        if isinstance(tree, int):
            self._keep_only(self._parts[tree])
        else:
            self._branch(tree, example)
        self._drop_unused_constants()
        editing.finish_editing(self._program)

    def _simplified(self, tree: Fork | int) -> tuple[Fork | int, Any]:
        """Without the forks whose sides do the same, and with a digest of what it does."""
        if isinstance(tree, int):
            call = self._parts[tree]
            seen = {role: call.digests[node] for role, node in call.seen(self._live).items()}
            return tree, (seen, sorted(call.digests[node] for node in call.written))
        (a, does_a), (b, does_b) = map(self._simplified, (tree.if_true, tree.if_false))
        test = self._tests.results["test", tree.key]
        # A side asserts its condition, which can go only with the variables that are in it.
        if does_a == does_b and self._live.isdisjoint(self._tests.reads([test])):
            return a, does_a
        return Fork(tree.key, a, b), (self._tests.digests[test], does_a, does_b)

    def _reads(self, tree: Fork | int) -> Iterator[str]:
        if isinstance(tree, int):
            call = self._parts[tree]
            yield from call.reads([*call.seen(self._live).values(), *call.written])
        else:
            yield from self._tests.reads([self._tests.results["test", tree.key]])
            yield from self._reads(tree.if_true)
            yield from self._reads(tree.if_false)

    def _add_buffers(self) -> None:
        known, seen = self._calls.variables, self._calls.seen
        reads = [node for node in self._graph.nodes if VARIABLE in node.meta]
        for name in filter(self._live.__contains__, known.types):
            dtype, shape = known.types[name]
            tensor = torch.full(shape, known.initial.get(name, 0), dtype=dtype)
            ours = [node for node in reads if node.meta[VARIABLE] == name]
            with self._fake_mode:
                fake = torch.empty(shape, dtype=dtype)
            self._buffers[name] = editing.add_constant(self._program, "variable", tensor, fake)
            seen.paths[id(tensor)] = self._phase_name() if name == PHASE else name
            seen.variables += (seen.paths[id(tensor)],)
            for node in ours:
                node.target, node.args, node.kwargs = aten.clone.default, (self._buffers[name],), {}

    def _phase_name(self) -> str:
        """Two executables can share a state only if they number the same phases alike."""
        phases = [
            sorted(forms.summary(x) for x in forms.in_phase(phase)) for phase in self._calls.phases
        ]
        return f"{PHASE}:{digests.digest(phases)[:8]}"

    def _kept(self, call: _Call) -> list[fx.Node]:
        """Its nodes, less the marks of results and all that follows from an unread variable."""
        dropped: set[fx.Node] = set()
        for node in call.nodes:
            is_unread = node.meta.get(VARIABLE, PHASE) not in {*self._live, PHASE}
            if is_unread or not dropped.isdisjoint(node.all_input_nodes):
                dropped.add(node)
        seen = call.seen(self._live)
        dropped |= {node for role, node in call.results.items() if role not in seen}
        return [node for node in call.nodes if node not in dropped]

    def _keep_only(self, call: _Call) -> None:
        """This is the first call, whose results the graph returns already."""
        marks = {node for role, node in call.results.items() if role[0] != "next"}
        kept = set(self._kept(call)) - marks
        with self._graph.inserting_before(self._graph.output_node()):
            for name, buffer in self._buffers.items():
                new = call.results.get(("next", name))
                new = new or _call(self._graph, aten.clone.default, buffer, like=buffer)
                kept.add(_call(self._graph, aten.copy_.default, buffer, new, like=buffer))
        self._erase(node for node in self._graph.nodes if node not in kept)
        for node in reversed(call.nodes):
            if node in kept and not node.users and node.target in _OF_MARKS:
                self._graph.erase_node(node)

    def _erase(self, nodes: Iterable[fx.Node]) -> None:
        for node in reversed([x for x in nodes if x.op not in ("placeholder", "output")]):
            if not node.users:
                self._graph.erase_node(node)
                if node.op == "get_attr":
                    self._program.graph_module.delete_submodule(str(node.target))

    def _branch(self, tree: Fork, example: list[Any]) -> None:
        graph, traced = self._graph, list(self._graph.nodes)
        calls = [self._parts[index] for index in _leaves(tree)]
        self._written = list(dict.fromkeys(node for call in calls for node in call.written))
        self._operands = [x for x in traced if x.op == "placeholder" and x.users]
        self._operands += [x for x in self._buffers.values() if not x.users]
        self._operands = [x for x in self._operands if not isinstance(x.meta["val"], _CONSTANTS)]
        self._refuse_shared_memory(example)
        roles = [role for role in calls[0].results if role[0] == "output"]
        self._roles = roles + [("next", name) for name in self._buffers]
        output = graph.output_node()
        with graph.inserting_before(output):
            attributes: dict[str, Any] = {}
            results = self._emit(tree, graph, {x: x for x in self._operands}, attributes)
            for name, module in attributes.items():
                self._program.graph_module.add_submodule(name, module)
            returned = list(output.args[0])
            for (_, index), new in zip(roles, results, strict=False):
                old = returned[index]
                is_tensor = isinstance(old.meta["val"], torch.Tensor)
                returned[index] = (
                    new if is_tensor else _call(graph, aten.item.default, new, like=old)
                )
            targets = [*self._buffers.values(), *self._written]
            for target, new in zip(targets, results[len(roles) :], strict=True):
                _call(graph, aten.copy_.default, target, new, like=target)
            # A branch writes to a copy, which no other input would show. So none may overlap it.
            for node in self._inputs if {*self._written} & {*self._inputs} else ():
                if isinstance(node.meta["val"], torch.Tensor):
                    _call(graph, aten.alias.default, node, like=node)
        output.args = (tuple(returned),)
        self._erase(traced)

    def _refuse_shared_memory(self, example: list[Any]) -> None:
        given = zip(self._inputs, example, strict=True)
        real = {node: {recipes.storage(x)} for node, x in given if isinstance(x, torch.Tensor)}
        for node in self._written:
            for other in self._operands:
                ours, theirs = (real.get(x) or memory.memories(x) for x in (node, other))
                if other is not node and ours & theirs:
                    raise UnsupportedError(
                        f"'{node.name}' and '{other.name}' share memory that the model writes to, "
                        f"and its calls differ by '{self._calls.blamed()}'; give each its own"
                    )

    def _emit(
        self, tree: Fork | int, graph: fx.Graph, values: dict[Any, Any], attributes: dict[str, Any]
    ) -> list[fx.Node]:
        """Adds the nodes for `tree`, and gives its results. `values` has the operands."""
        if isinstance(tree, int):
            return self._emit_call(self._parts[tree], graph, dict(values), attributes)
        test = self._tests.results["test", tree.key]
        copies = dict(values)
        self._copy(memory.needed(self._tests.nodes, [test]), graph, copies, attributes)
        sides = []
        for name, side in (("first", tree.if_true), ("other", tree.if_false)):
            inner, held = fx.Graph(), dict[str, Any]()
            results = self._emit(side, inner, {x: inner.node_copy(x) for x in self._operands}, held)
            inner.output(tuple(results))
            attributes[f"{name}_call"] = fx.GraphModule(held, inner)
            sides.append(graph.create_node("get_attr", f"{name}_call"))
        operands = tuple(values[node] for node in self._operands)
        fork = _call(graph, torch.ops.higher_order.cond, copies[test], *sides, operands, like=test)
        fork.meta["val"] = tuple(node.meta["val"] for node in results)
        return [_call(graph, operator.getitem, fork, i, like=x) for i, x in enumerate(results)]

    def _emit_call(
        self, call: _Call, graph: fx.Graph, values: dict[Any, Any], attributes: dict[str, Any]
    ) -> list[fx.Node]:
        def copy(node: fx.Node, **options: Any) -> fx.Node:
            made = _call(graph, aten.clone.default, values[node], like=node)
            made.kwargs = options
            return made

        values |= {node: copy(node) for node in call.written}
        self._copy(self._kept(call), graph, values, attributes)
        dense = {"memory_format": torch.contiguous_format}
        results = [
            values[call.results[x]] if x in call.results else copy(self._buffers[x[1]], **dense)
            for x in self._roles
        ]
        return results + [copy(node, **dense) for node in self._written]

    def _copy(
        self, nodes: list[fx.Node], graph: fx.Graph, values: dict[Any, Any], attributes: Any
    ) -> None:
        def operand(node: fx.Node) -> Any:
            if node not in values:
                values[node] = self._from_elsewhere(node, graph, values, attributes)
            return values[node]

        for node in nodes:
            values[node] = graph.node_copy(node, operand)

    def _from_elsewhere(
        self, node: fx.Node, graph: fx.Graph, values: dict[Any, Any], attributes: Any
    ) -> Any:
        """Export computes each size once, in whichever call needs it first."""
        value = node.meta.get("val")
        if node.op == "placeholder":
            return value
        if node.op == "get_attr":
            attributes[node.target] = getattr(self._program.graph_module, str(node.target))
        elif CALL in node.meta and _has_variable(node):
            raise UnsupportedError(
                f"a later call uses a value from an earlier one, which '{self._calls.blamed()}' or "
                "a cache such as functools.lru_cache holds; keep it in an attribute of the model"
            )
        self._copy([node], graph, values, attributes)
        return values[node]

    def _drop_unused_constants(self) -> None:
        specs = self._program.graph_signature.input_specs
        for spec, node in list(zip(specs, self._graph.nodes, strict=False)):
            if spec.kind == InputKind.CONSTANT_TENSOR and not node.users:
                specs.remove(spec)
                self._graph.erase_node(node)
                del self._program.constants[str(spec.target)]


_CONSTANTS = (type(None), bool, int, float, str)
_OF_MARKS = (aten.detach.default, aten.scalar_tensor.default)


def _has_variable(node: fx.Node) -> bool:
    """Whether it may have another value in another call than its own."""
    if node.target is aten.sym_size.int:
        return node.all_input_nodes[0].op != "placeholder"
    is_number = isinstance(node.meta.get("val"), torch.types.py_sym_types)
    return not is_number or any(map(_has_variable, node.all_input_nodes))


def _call(graph: fx.Graph, target: Any, *args: Any, like: fx.Node) -> fx.Node:
    node = graph.call_function(target, args)
    node.meta["val"] = value = like.meta["val"]
    if target is aten.clone.default or target is operator.getitem:
        with value.fake_mode:
            node.meta["val"] = torch.empty(value.shape, dtype=value.dtype)
    return node


def _leaves(tree: Fork | int) -> list[int]:
    return [tree] if isinstance(tree, int) else _leaves(tree.if_true) + _leaves(tree.if_false)


def _parts(nodes: list[fx.Node]) -> dict[int | None, list[fx.Node]]:
    """The nodes of each call. One that export added goes with its operands, if they have a call."""
    calls: dict[fx.Node, Any] = {}
    for node in nodes:
        if node.op != "call_function":
            continue
        if node.target is editing.AUTOCAST_SWITCHES[0]:
            calls[node] = next(x.meta[CALL] for x in nodes if x > node and CALL in x.meta)
        elif CALL in node.meta:
            calls[node] = node.meta[CALL]
        elif theirs := [x for x in node.all_input_nodes if x in calls]:
            calls[node] = calls[max(theirs)]
    parts: dict[int | None, list[fx.Node]] = {}
    for node, call in calls.items():
        parts.setdefault(call, []).append(node)
    return parts


def joined(program: ExportedProgram, calls: Calls, example: list[Any]) -> ExportedProgram:
    """`example` has the leaves of the model's arguments."""
    if calls.tree is None:
        return program
    program = editing.flat_copy(program)
    _Joiner(program, calls).join(example)
    return program
