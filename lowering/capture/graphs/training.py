"""Refuses a model that was captured in training mode."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import fx

from lowering.capture.graphs.nodes import calls, named_arguments
from lowering.errors import ExportError
from lowering.program.origin import Origin


def check_inference_mode(module: fx.GraphModule, inputs: Collection[Any] = ()) -> None:
    """Statistics among the model's `inputs` may be updated: no forgotten .eval() does that."""
    found = [
        f"{Origin.op_name(node)}{Origin.of(node).place}: {behaviour}"
        for node in calls(module)
        if (behaviour := training_behaviour(node))
        and getattr(named_arguments(node).get("running_mean"), "name", "") not in inputs
    ]
    if found:
        heading = "the model is in training mode; call .eval() on it before exporting:"
        advice = "A functional call needs training=False or dropout_p=0.0 as well."
        raise ExportError("\n  ".join([heading, *dict.fromkeys(found)]) + f"\n{advice}")


def training_behaviour(node: fx.Node) -> str | None:
    return behaviour_of(str(node.target), named_arguments(node))


def behaviour_of(name: str, arguments: Mapping[str, Any]) -> str | None:
    if not name.startswith("aten."):
        return None
    training = arguments.get("train") or arguments.get("training")
    if "dropout" in name and training and arguments.get("p"):
        return "dropout is active"
    if arguments.get("dropout_p") or (training and arguments.get("dropout")):
        return "dropout is active"
    if "rrelu" in name and training:
        return "its slope is random"
    updates = training or arguments.get("use_input_stats")
    if updates and arguments.get("running_mean") is not None:
        return "it updates its running statistics"
    return None
