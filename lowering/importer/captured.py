"""A traced model, made functional and reduced to the ops that have rules."""

import dataclasses
from collections.abc import Mapping

from torch import fx

from lowering.calling.signature import Signature
from lowering.capture import patterns
from lowering.capture.composites import markers, modules, outcomes
from lowering.capture.composites.custom_ops import BODY_KEY
from lowering.capture.composites.op_spans import mark_ops
from lowering.capture.composites.selection import Selection, functional_form
from lowering.capture.decompositions.random import RANDOM
from lowering.capture.functional import interface, layouts, seeding, view_writes, writes
from lowering.capture.functional.decompose import decompose, decompositions
from lowering.capture.graphs import editing, finite_weights
from lowering.capture.repeats import splicing
from lowering.capture.tracing.trace import Traced
from lowering.importer.rules import RULES
from lowering.program.origin import Origin
from lowering.program.source_ops import SourceOp
from lowering.stablehlo import complex_ops


class Captured:
    """`opaque` has the custom ops not to look into, by source node, each with the reason.

    `prefix` tells the nodes from those of the model's graphs for other sizes.
    """

    def __init__(
        self, traced: Traced, selection: Selection, opaque: Mapping[str, str], prefix: str = ""
    ) -> None:
        self._traced, self._selection = traced, selection
        self.opaque, self._prefix = dict(opaque), prefix
        edited = editing.flat_copy(traced.program, prefix)
        self._sources = outcomes.source_nodes(edited.graph_module)
        view_writes.redirect(edited.graph_module)
        self.layouts = layouts.pin(edited)
        written = writes.prepare(edited, traced)
        modules.mark_recorded_calls(edited, selection.modules)
        self._notes: list[str] = []
        for module in editing.graph_modules(edited.graph_module):
            self._notes += markers.remove_unpaired(module.graph)
        mark_ops(edited, selection, RULES, self.opaque)
        nodes = self._nodes = {node.name: node for node in editing.all_nodes(edited.graph_module)}
        # The custom ops whose bodies were traced without being asked for.
        self.traced_ops = {
            Origin.of(n).node for n in nodes.values() if n.meta.get(BODY_KEY) is False
        }
        self._decompositions = decompositions(keep=RULES) | RANDOM
        self.program = decompose(edited, self._decompositions, {*filter(selection.names, RULES)})
        splicing.splice(self.program.graph_module)
        self._recognised = patterns.recognise(self.program, selection, self._decompositions)
        found = interface.extract(self.program, written)
        found = seeding.add_generator(self.program.graph_module, found, traced.program)
        self.interface = found
        fixed = {name: x for name, x in found.weights.items() if name not in found.state}
        self._finite_weights = finite_weights.require(self.program.graph_module, fixed)

    def with_opaque(self, more: Mapping[str, str]) -> "Captured":
        return Captured(self._traced, self._selection, {**self.opaque, **more}, self._prefix)

    def signature(self) -> Signature:
        """Without ranges and guards."""
        return dataclasses.replace(
            interface.describe(self._traced, self.interface),
            layouts=self.layouts,
            finite_weights=self._finite_weights,
        )

    def preserved(self) -> set[fx.Node]:
        return set(filter(self._is_preserved, editing.all_nodes(self.program.graph_module)))

    def _is_preserved(self, node: fx.Node) -> bool:
        if complex_ops.are_involved_in(node):
            return False
        # A condition is asked about the user's own node, if that is a call of the same op.
        written = self._nodes.get(Origin.of(node).node, node)
        is_same = functional_form(written.target) is node.target
        return str(node.target) in RULES and bool(
            self._selection.match(written if is_same else node)
        )

    def report(self, provenance: outcomes.Provenance) -> tuple[list[SourceOp], list[str]]:
        module = self.program.graph_module
        described = outcomes.describe(
            self._sources, module, provenance, self._decompositions, RULES
        )
        ops = [self._recognised.applied(op, provenance) for op in described]
        notes = [*self._selection.unmatched(), *self._notes, *outcomes.unused_calls(provenance)]
        notes += outcomes.unhonoured(self._selection.requests, ops)
        notes += outcomes.custom_calls(ops, provenance, self.opaque)
        return ops, list(dict.fromkeys(notes))
