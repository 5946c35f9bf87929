"""Prints a graph as the MLIR that LiteRT's converter reads."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch

from lowering.integrations.tflite.nodes import Node, Region, Steps
from lowering.stablehlo.attributes import ELEMENT_TYPES


def lines_of(main: Region) -> Iterator[str]:
    pending = [("main", main, list(main.arguments), list(main.results))]
    numbers = itertools.count()

    def outline(region: Region, captured: list[Node], passes_them_on: bool = False) -> str:
        name = f"region_{next(numbers)}"
        results = [*region.results, *(captured if passes_them_on else ())]
        pending.append((name, region, [*region.arguments, *captured], results))
        return f"@{name}"

    while pending:
        name, region, arguments, results = pending.pop()
        listed = ", ".join(f"{_name(x)}: {_type(x)}" for x in arguments)
        # The converter would inline the parts of a loop, and then fail to write it.
        head, tail = ("", "") if name == "main" else ("private ", " attributes {no_inline}")
        yield f"func.func {head}@{name}({listed}) -> ({_types(results)}){tail} {{\n"
        for node in _contents(region)[0]:
            line = _with_regions(node, outline) if node.regions else _plain(node)
            label = re.sub(r"[^\w.]", "_", node.source or node.op, flags=re.ASCII)
            yield f'{line} loc("{label}")\n' if line else ""
        yield f'"func.return"({_names(results)}) : ({_types(results)}) -> ()\n}}\n'


def _contents(region: Region) -> tuple[list[Node], list[Node]]:
    """The nodes that its results need, in order: its own, and those from outside."""
    own: set[Node] = set()
    captured: set[Node] = set()
    pending = list(region.results)
    while pending:
        node = pending.pop()
        if node.time < region.start and node.op not in ("constant", "no_value"):
            captured.add(node)
        elif node not in own and node.op != "argument":
            own.add(node)
            pending += [*node.operands, *_captured_by(node.regions)]
    return _in_order(own), _in_order(captured)


def _captured_by(regions: Sequence[Region]) -> list[Node]:
    return _in_order({node for region in regions for node in _contents(region)[1]})


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.time)


def _plain(node: Node) -> str:
    if node.op == "result":
        return ""
    settings = {key: _attribute(value) for key, value in node.attributes.items()}
    name, is_quantized = f"tfl.{node.op}", isinstance(node.element, Steps)
    if node.data is not None:
        name = "tfl.pseudo_qconst" if is_quantized else "arith.constant"
        settings["value"] = _elements(node.data)
    if is_quantized and node.op in ("constant", "quantize"):
        settings["qtype"] = _type(node)
    if node.op == "no_value":
        settings["value"] = "unit"
    types = f"({_types(node.operands)}) -> {_type(node)}"
    return f'{_name(node)} = "{name}"({_names(node.operands)}) {_dictionary(settings)} : {types}'


def _with_regions(node: Node, outline: Callable[..., str]) -> str:
    """A composite, or a loop, which carries along what its regions use from outside."""
    captured = _captured_by(node.regions)
    operands, results = [*node.operands, *captured], [*node.regions[-1].results, *captured]
    if node.op == "composite":
        settings = {**node.attributes, "decomposition": outline(node.regions[0], captured)}
        name, rest = "stablehlo.composite", _dictionary(settings)
    else:
        condition, body = node.regions
        test = _call(outline(condition, captured), operands, condition.results)
        step = _call(outline(body, captured, passes_them_on=True), operands, results)
        name, rest = "tfl.while", f"({test}, {step})"
    types = f"({_types(operands)}) -> ({_types(results)})"
    defined = ", ".join(f"{_name(node)}_{index}" for index in range(len(results)))
    return f'{defined} = "{name}"({_names(operands)}) {rest} : {types}'


def _call(function: str, operands: Sequence[Node], results: Sequence[Node]) -> str:
    """A region that only calls a function."""
    names = [f"%a{i}" for i in range(len(operands))]
    listed = ", ".join(f"{name}: {_type(x)}" for name, x in zip(names, operands, strict=True))
    given = ", ".join(f"%r#{i}" for i in range(len(results)))
    return (
        f"{{\n^start({listed}):\n%r:{len(results)} = func.call {function}({', '.join(names)}) : "
        f"({_types(operands)}) -> ({_types(results)})\n"
        f'"tfl.yield"({given}) : ({_types(results)}) -> ()\n}}'
    )


def _dictionary(written: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key} = {value}" for key, value in written.items()) + "}"


def _name(node: Node) -> str:
    if node.op == "result":
        return f"{_name(node.operands[0])}_{node.attributes['index']}"
    return f"%v{node.time}"


def _names(nodes: Iterable[Node]) -> str:
    return ", ".join(map(_name, nodes))


def _types(nodes: Iterable[Node]) -> str:
    return ", ".join(map(_type, nodes))


def _type(node: Node) -> str:
    return "none" if node.element is None else _tensor(node.shape, node.element)


def _tensor(shape: Sequence[int], element: torch.dtype | Steps) -> str:
    name = _quantized(element) if isinstance(element, Steps) else ELEMENT_TYPES[element]
    return f"tensor<{''.join(f'{size}x' for size in shape)}{name}>"


def _quantized(steps: Steps) -> str:
    scales = ", ".join(f"{scale:.9e}:{steps.zero}" for scale in steps.scales)
    along = f", {scales}" if steps.axis is None else f":{steps.axis}, {{{scales}}}"
    return f"!quant.uniform<{ELEMENT_TYPES[steps.storage]}:f32{along}>"


def _elements(data: torch.Tensor) -> str:
    if not data.numel():
        written = ""
    elif data.dtype == torch.bool:
        written = str(data.tolist()).lower()
    else:
        flat = data.reshape(-1).clone(memory_format=torch.contiguous_format)
        written = f'"0x{flat.view(torch.uint8).numpy().data.hex()}"'
    return f"dense<{written}> : {_tensor(data.shape, data.dtype)}"


def _attribute(value: bool | int | str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value} : i32" if isinstance(value, int) else f'"{value}"'
