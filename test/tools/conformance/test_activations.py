"""Softmax, GELU, SiLU and rotary embeddings."""

import functools
import math

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def softmax(is_log, mistake, input, dim):
    if mistake == "always along the last dimension":
        dim = -1
    if mistake == "all dimensions from dim on are one row":
        return softmax(is_log, None, input.flatten(dim), dim).view(input.shape)
    x = widened(input).movedim(dim, -1)
    if mistake == "float64 is computed in float32":
        x = x.float()
    most = x.amax(-1, keepdim=True)
    match mistake:
        case "the maximum starts at zero":
            most = most.clamp(min=0)
        case "the maximum skips the last, partial vector" if x.size(-1) > 8:
            most = x[..., : x.size(-1) // 8 * 8].amax(-1, keepdim=True)
        case "one maximum for the whole tensor":
            most = x.max()
    x = x - most
    if mistake == "the exponential's argument is clamped at -10":
        x = x.clamp(min=-10)
    powers = (x * math.log2(math.e)).exp2()
    total = powers.flip(-1).sum(-1, keepdim=True)
    match mistake:
        case "only 1024 elements are summed":
            total = powers[..., :1024].sum(-1, keepdim=True)
        case "the row is padded with zeros":
            total = total + -x.size(-1) % 8 * (-most).exp()
        case "the sum is kept in half precision":
            total = functools.reduce(torch.add, powers.to(input.dtype).split(1, -1))
        case "each tile has its own maximum, unguarded":
            total = total + sum(0 * tile.amax(-1, keepdim=True) for tile in x.split(64, -1))
    result = x - total.log() if is_log else powers * total.reciprocal()
    if mistake == "the logarithm is taken of the softmax":
        result = (powers / total).log()
    return result.movedim(-1, dim).to(input.dtype)


def gelu(mistake, input, approximate):
    x = widened(input)
    form = {"always the tanh form": "tanh", "always the exact form": "none"}.get(
        mistake, approximate
    )
    cubic = 0.0447 * 1.1 if mistake == "a wrong cubic coefficient" else 0.044715
    inner = math.sqrt(2 / math.pi) * x * (1 + cubic * x * x)
    gate = (2 * inner).sigmoid() if form == "tanh" else torch.erfc(-x / math.sqrt(2)) / 2
    match mistake:
        case "the quick sigmoid form":
            gate = (1.702 * x).sigmoid()
        case "tanh as a ratio of exponentials" if form == "tanh":
            gate = (2 * inner).exp() / ((2 * inner).exp() + 1)
        case "a table that ends at 3":
            gate = gate.where(x.abs() < 3, (x > 0).to(x.dtype))
        case "the input is clamped to the table's range":
            x = x.clamp(-8, 8)
    result = (x * gate).to(input.dtype)
    if mistake == "the last, partial vector is copied":
        tail = input.numel() // 16 * 16
        result.view(-1)[tail:] = input.view(-1)[tail:]
    return result


def silu(mistake, input):
    x = widened(input)
    match mistake:
        case "exp(x) over 1 + exp(x)":
            x = x * x.exp() / (1 + x.exp())
        case "hardswish stands in":
            x = torch.nn.functional.hardswish(x)
        case "subtracts the sigmoid from one in half precision":
            x = x * (1 - (-x).sigmoid().bfloat16().to(x.dtype))
        case _:
            x = x / 2 * (1 + (x / 2).tanh())
    return x.to(input.dtype)


def rotary(mistake, input, cos, sin, interleaved):
    width = input.size(-1)
    if mistake == "pairs are always halves":
        interleaved = False
    columns = torch.arange(width)
    partners = columns ^ 1 if interleaved else (columns + width // 2) % width
    if mistake == "halves of at most 64" and not interleaved and width > 128:
        partners = (columns + 64) % 128
    signs = torch.where(columns < partners, -1, 1)

    def read(table):
        match mistake:
            case "one sequence's tables used for all" if table.dim() == 4:
                table = table[:1]
            case "positions run along the last dimension but one" if table.dim() == 3:
                table = table[: input.size(-2), 0] if table.size(1) == 1 else table
            case "positions restart in each tile":
                table = table[..., torch.arange(table.size(-2)) % 64, :]
        table = widened(table).expand(input.shape)
        is_shared = mistake == "a pair reads one entry of each table"
        return table[..., columns.minimum(partners)] if is_shared else table

    x = widened(input)
    turned = x[..., partners] * (-signs if mistake == "turns the other way" else signs)
    result = torch.addcmul(x * read(cos), turned, read(sin))
    if mistake == "the second of a pair reads the first's result":
        again = torch.addcmul(x * read(cos), result[..., partners], read(sin))
        result = result.where(signs < 0, again)
    return result.to(input.dtype)


KERNELS = {
    "aten.softmax.int": functools.partial(softmax, False),
    "aten.log_softmax.int": functools.partial(softmax, True),
    "aten.gelu.default": gelu,
    "aten.silu.default": silu,
    "lowering.rotary": rotary,
}
# For each case, the mistakes that it shows.
MISTAKES = {
    "softmax: along the first dimension, float32": [
        "always along the last dimension",
        "all dimensions from dim on are one row",
    ],
    "softmax: short rows, float64": ["float64 is computed in float32"],
    "softmax: short rows, float32": [
        "the maximum starts at zero",
        "the maximum skips the last, partial vector",
        "one maximum for the whole tensor",
        "the exponential's argument is clamped at -10",
        "the row is padded with zeros",
    ],
    "softmax: long rows, float32": [
        "only 1024 elements are summed",
        "each tile has its own maximum, unguarded",
    ],
    "softmax: long rows, float16": ["the sum is kept in half precision"],
    "log_softmax: short rows, float32": ["the logarithm is taken of the softmax"],
    "gelu: exact, a tail after the tiles, float32": [
        "always the tanh form",
        "the quick sigmoid form",
        "a table that ends at 3",
        "the input is clamped to the table's range",
        "the last, partial vector is copied",
    ],
    "gelu: tanh, a tail after the tiles, float32": [
        "always the exact form",
        "a wrong cubic coefficient",
        "tanh as a ratio of exponentials",
    ],
    "silu: a tail after the tiles, float32": [
        "exp(x) over 1 + exp(x)",
        "hardswish stands in",
        "subtracts the sigmoid from one in half precision",
    ],
    "rotary: interleaved, tables of two dimensions, float32": ["pairs are always halves"],
    "rotary: halves, wide rows with odd halves, float32": ["halves of at most 64"],
    "rotary: halves, tables for each sequence, float32": ["one sequence's tables used for all"],
    "rotary: halves, heads after positions, float32": [
        "positions run along the last dimension but one"
    ],
    "rotary: halves, tables of two dimensions, float32": [
        "positions restart in each tile",
        "a pair reads one entry of each table",
        "turns the other way",
        "the second of a pair reads the first's result",
    ],
}


@each_mistake(MISTAKES, one_in=16)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=150)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
