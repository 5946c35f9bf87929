"""Each spelling becomes its composite and computes what eager does. No look-alike does."""

import itertools
import math

import pytest
import spellings
import torch
from interpreter import interpret
from preserving import names
from spellings import ATTENTION, GELU, LAYER, RMS, ROTARY, SILU, SOFTMAX
from torch.export import Dim

import lowering

PRESERVE = [*lowering.DEFAULT_PRESERVE, lowering.Preserve(SILU, when=lambda _: True)]
pytestmark = pytest.mark.filterwarnings("ignore:preserve. aten.silu.default matched nothing")
N, M = Dim("n", min=2, max=500), Dim("m", min=2, max=500)
# Both cross a tile of the attention kernel.
SIZES, OTHER_SIZES = (5, 7), (70, 67)


def rows(n, _):
    return [torch.randn(2, n, 12), torch.randn(12), torch.randn(12)], ({1: N}, None, None)


def pairs(n, _):
    tables = [torch.randn(n, 4), torch.randn(n, 4)]
    return [torch.randn(2, 3, n, 8), *tables], ({2: N}, {0: N}, {0: N})


def heads(n, m):
    mask = torch.rand(2, 1, n, m) > 0.3
    mask[0, 0, 1] = False
    tensors = [torch.randn(2, 6, n, 8), torch.randn(2, 2, m, 8), torch.randn(2, 2, m, 5), mask]
    return tensors, ({2: N}, {2: M}, {2: M}, {2: N, 3: M})


class Spelt(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def checked(function, make, dtype=torch.float32, is_dynamic=False, compiles=False, scales=(1,)):
    def inputs(sizes, scale=1):
        first, *rest = make(*sizes)[0]
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in (first * scale, *rest))

    torch.manual_seed(0)
    shapes = (make(*SIZES)[1],) if is_dynamic else None
    program = lowering.export(
        Spelt(function), inputs(SIZES), dynamic_shapes=shapes, preserve=PRESERVE
    )
    run = lowering.compile(program) if compiles else lambda *xs: interpret(program, *xs)
    tolerance = 2e-5 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps
    for scale in scales:
        given = inputs(OTHER_SIZES if is_dynamic and compiles else SIZES, scale)
        limits = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
        torch.testing.assert_close(run(*given), function(*given), **limits)
    return program


def reasons(program):
    return [found.miss for found in program.recognitions if found.miss]


FUNCTIONS = spellings.NORMS | spellings.ACTIVATIONS
ATTENTIONS = spellings.ATTENTIONS | spellings.ATTENTIONS_IN_FLOAT32
# These multiply by another tensor, or sum, between roundings that no composite has.
NOT_IN_HALF = {"weight by row", "gated", "swiglu", "softmax", "addcmul"}
NOT_IN_HALF |= spellings.ATTENTIONS_IN_FLOAT32.keys()
CASES = {
    **{name: (composite, {}, f, rows) for name, (composite, f) in FUNCTIONS.items()},
    **{name: (ROTARY, {}, f, pairs) for name, f in spellings.ROTATIONS.items()},
    **{name: (ATTENTION, settings, f, heads) for name, (settings, f) in ATTENTIONS.items()},
}


def check_case(name, **options):
    composite, settings, function, make = CASES[name]
    program = checked(function, make, **options)
    assert names(program) == [composite]
    assert {key: program.composites[0].attributes[key] for key in settings} == settings
    assert [(x.name, x.miss) for x in program.recognitions] == [(composite, None)]


def test_no_two_spellings_have_one_name():
    tables = spellings.NORMS, spellings.ACTIVATIONS, spellings.ROTATIONS, ATTENTIONS
    assert len(CASES) == sum(map(len, tables))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", CASES)
def test_a_spelling_becomes_its_composite(name):
    check_case(name, scales=(1, 1e-3, 30) if name in FUNCTIONS else (1,))


@pytest.mark.one_in(12)
@pytest.mark.parametrize("name", CASES)
def test_a_spelling_compiles_with_dynamic_sizes(name):
    check_case(name, is_dynamic=True, compiles=True)


@pytest.mark.one_in(20)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", sorted(CASES.keys() - NOT_IN_HALF))
def test_a_spelling_compiles_in_half_precision(name, dtype):
    check_case(name, dtype=dtype, compiles=True)


LOOK_ALIKES = {
    **{name: (*case, rows) for name, case in spellings.LOOK_ALIKES.items()},
    **{name: ("", function, pairs) for name, function in spellings.NO_ROTATIONS.items()},
    **{name: (*case, heads) for name, case in spellings.NO_ATTENTIONS.items()},
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_keeps_its_meaning(name):
    words, function, make = LOOK_ALIKES[name]
    program = checked(function, make)
    assert names(program) == [SOFTMAX] * (make is heads)
    assert words in "".join(reasons(program))
    assert "does not handle" not in "".join(reasons(program))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("name", "version"), [("upcast", 1), ("division", 2), ("tanh", 2)])
def test_each_rounding_stays_where_the_model_has_it(name, version, dtype):
    # The square of 300 overflows in float16, unless the model converts first.
    x = torch.cat([torch.randn(3, 12), torch.full((1, 12), 300.0)]).to(dtype)
    args, function = (x, x[0].clone(), x[1].clone()), FUNCTIONS[name][1]
    program = lowering.export(Spelt(function), args)
    assert [composite.version for composite in program.composites] == [version]
    assert torch.equal(lowering.compile(program)(*args), function(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["division", "erf"])
def test_a_result_that_is_rounded_and_widened_again_stays_rounded(name, dtype):
    composite, function = FUNCTIONS[name]
    args = tuple(x.to(dtype) for x in rows(*SIZES)[0])
    model = Spelt(lambda x, w, b: function(x, w, b).bfloat16().float().mT)
    program = lowering.export(model, args)
    result = interpret(program, *args)
    assert names(program) == [composite]
    assert torch.equal(result, result.bfloat16().float())
    torch.testing.assert_close(result, model(*args), rtol=2**-7, atol=1e-6)


def test_half_precision_hides_no_unbiased_variance():
    function, x = spellings.LOOK_ALIKES["unbiased"][1], torch.randn(2, 512).bfloat16()
    assert not lowering.export(Spelt(function), (x,)).composites


def test_a_row_that_float16_masks_wholly_loses_its_scores_as_in_eager():
    function = ATTENTIONS["mean rows"][1]
    q, k, v, mask = (x.half() if x.is_floating_point() else x for x in heads(*SIZES)[0])
    row = lowering.compile(Spelt(function), (q, k, v, mask))(q, k, v, mask)[0, 0, 1]
    torch.testing.assert_close(row, v[0, 0].mean(0), atol=2e-3, rtol=0)


def test_a_window_is_causal_only_where_no_size_can_exceed_it():
    def attend(q, k):
        apart = spellings.apart(q, k)
        return (q @ k.mT).masked_fill((apart < 0) | (apart >= 16), -math.inf).softmax(-1) @ k

    example = torch.randn(1, 2, 5, 4), torch.randn(1, 2, 5, 4)
    for most, is_causal in ((16, True), (17, False)):
        length = {2: Dim("n", min=2, max=most)}
        program = lowering.export(attend, example, dynamic_shapes=(length, length))
        assert program.composites[0].attributes["is_causal"] is is_causal
        assert "0x7FC00000" not in str(program)  # No row needs a NaN, since each sees itself.


def test_a_mask_in_a_buffer_can_still_be_replaced():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.ones(5, 5).tril())

        def forward(self, x):
            return (x @ x.mT).masked_fill(self.seen == 0, -math.inf).softmax(-1) @ x

    model, x = Masked().eval(), torch.randn(2, 5, 4)
    program = lowering.export(model, (x,))
    fast = lowering.compile(program)
    model.seen = torch.ones(5, 5).triu(1)
    fast.update_weights(model.state_dict())
    assert names(program) == [ATTENTION]
    torch.testing.assert_close(fast(x), model(x), equal_nan=True)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("mask", "repeat", "settings"),
    [
        (lambda q, k: ~spellings.later(q, k), spellings.repeated, (True, True)),
        (lambda q, k: spellings.later(q, k) * -1e38, lambda x: x.repeat(1, 3, 1, 1), (True, False)),
        (
            lambda q, k: ~spellings.later(q, k, 2),
            lambda x: x.repeat_interleave(3, 1),
            (False, True),
        ),
        (
            lambda q, k: spellings.later(q, k),
            lambda x: x[:, :1].expand(-1, 6, -1, -1),
            (False, True),
        ),
    ],
)
def test_pytorchs_own_attention_is_simplified(mask, repeat, settings):
    def attend(q, k, v, _):
        return torch.nn.functional.scaled_dot_product_attention(q, repeat(k), repeat(v), mask(q, k))

    (composite,) = checked(attend, heads, is_dynamic=True, compiles=True).composites
    assert (composite.attributes["is_causal"], composite.attributes["enable_gqa"]) == settings


@pytest.mark.one_in(2)
@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_a_llama_is_composites(implementation):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 1, "vocab_size": 50}
    counts = {"num_attention_heads": 4, "num_key_value_heads": 2, "use_cache": False}
    config = transformers.LlamaConfig(**sizes, **counts, attn_implementation=implementation)
    model, tokens = transformers.LlamaModel(config).eval(), torch.randint(50, (2, 9))
    shapes = ({1: N},) if implementation == "eager" else None
    program = lowering.export(model, (tokens,), dynamic_shapes=shapes)
    assert names(program) == [RMS, ROTARY, ROTARY, ATTENTION, RMS, RMS]
    settings = program.composites[3].attributes
    assert settings["is_causal"] and settings["enable_gqa"]
    assert "attn_mask" not in settings["operand_names"]
    torch.testing.assert_close(interpret(program, tokens)[0], model(tokens)[0])


def test_no_keys_give_zeros():
    def attend(q, k, mask):
        return (q @ k.T).masked_fill(mask, -math.inf).softmax(-1) @ k

    def inputs(keys):
        return torch.randn(3, 4), torch.randn(keys, 4), torch.ones(3, keys, dtype=torch.bool)

    keys = Dim("keys", min=0)
    fast = lowering.compile(attend, inputs(5), dynamic_shapes=(None, {0: keys}, {1: keys}))
    assert fast(*inputs(2)).isnan().all()
    assert not fast(*inputs(0)).any()


EVERYTHING = Spelt(lambda *xs: [CASES[name][2](*xs) for name in ("upcast", "erf", "sigmoid")])


@pytest.mark.parametrize(
    ("preserve", "expected"),
    [
        (lowering.DEFAULT_PRESERVE, [RMS, GELU]),
        ([], []),
        ([SILU], [SILU]),
        ([GELU, lowering.Preserve(RMS, when=lambda node: node.args[1] == [7])], [GELU]),
        ([*lowering.DEFAULT_PRESERVE, "erf"], [RMS, "aten.erf.default"]),
    ],
)
@pytest.mark.filterwarnings("ignore:preserve. .* its condition held for no call")
def test_preserve_decides(preserve, expected):
    assert names(lowering.export(EVERYTHING, rows(*SIZES)[0], preserve=preserve)) == expected


def test_nothing_is_recognised_across_the_edge_of_a_composite():
    spread = lowering.composite("mine.spread")(lambda x: (x * x).mean(-1, keepdim=True))
    norm = lowering.composite("mine.norm")(spellings.layer_norm_of_difference)
    model = Spelt(lambda x, w, b: norm(x * (spread(x) + 1).rsqrt(), w, b))
    assert names(lowering.export(model, rows(*SIZES)[0])) == ["mine.spread", "mine.norm", LAYER]


def test_ops_in_a_branch_are_recognised():
    def model(x, w, b):
        return torch.cond(x.sum() > 0, spellings.upcast_rms, lambda x, w, b: x + b, (x, w, b))

    x, w, b = rows(*SIZES)[0]
    program = lowering.export(model, (x, w, b))
    assert names(program) == [RMS]
    torch.testing.assert_close(interpret(program, x.abs(), w, b), model(x.abs(), w, b))


def test_explain_shows_what_was_recognised_and_what_was_not():
    quick = spellings.LOOK_ALIKES["quick gelu"][1]
    model = Spelt(lambda x, w, b: quick(spellings.upcast_rms(x, w, b)))
    program = lowering.export(model, rows(*SIZES)[0])
    found, missed = program.recognitions
    assert (found.name, found.nodes) == (RMS, ("pow_1", "mean", "add", "rsqrt", "mul", "mul_1"))
    assert missed.file == spellings.__file__ and missed.line == quick.__code__.co_firstlineno
    for text in (program.explain(), program.explain("html")):
        assert f"as {RMS}" in text and "as part of mul_1" in text
        assert "not an activation: its gate is sigmoid(1.702 * x), another function" in text
    assert "and then was inlined" in program.inline().explain()


def mutants(function, args):
    """The function's graph with one constant, axis, sign or order of operands changed."""
    aten = torch.ops.aten
    swaps = {aten.add.Tensor: aten.sub.Tensor, aten.sub.Tensor: aten.add.Tensor}
    swaps |= {aten.mul.Tensor: aten.div.Tensor, aten.rsqrt.default: aten.sqrt.default}
    swaps |= {aten.mean.dim: aten.sum.dim_IntList, aten.neg.default: aten.clone.default}

    def changed(value):
        if isinstance(value, list) and len(value) == 1:
            return [[x] for x in changed(value[0])]
        if isinstance(value, bool):
            return [not value]
        return {int: [value - 1], float: [value * 1.5]}[type(value)] if is_number(value) else []

    def is_number(value):
        return type(value) in (int, float)

    module = torch.fx.experimental.proxy_tensor.make_fx(Spelt(function), pre_dispatch=True)(*args)
    for node in [x for x in module.graph.nodes if x.op == "call_function"]:
        target, own = node.target, node.args
        options = [(swaps[target], own)] if target in swaps else []
        options += [(target, own[::-1])] if len(own) == 2 else []
        options += [
            (target, (*own[:position], value, *own[position + 1 :]))
            for position, old in enumerate(own)
            for value in changed(old)
        ]
        for node.target, node.args in options:
            module.recompile()
            try:
                expected = module(*args)
            except (RuntimeError, IndexError, TypeError):
                continue
            yield module, expected
        node.target, node.args = target, own


@pytest.mark.one_in(40)
@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize(
    "name",
    [
        *("upcast", "sum", "difference", "tensorflow", "channels first", "erf", "tanh", "exp"),
        *("halves", "by_pairs", "assigned", "causal", "soft cap", "window", "baddbmm", "sinks"),
    ],
)
def test_every_mutant_keeps_its_meaning(name, part):
    """All sizes are equal where they can be, so that a changed axis still fits."""
    *_, function, make = CASES[name]
    torch.manual_seed(0)
    args = tuple(make(*{rows: (12, 0), pairs: (8, 0), heads: (8, 8)}[make])[0])
    tried = 0
    for module, expected in itertools.islice(mutants(function, args), part, None, 4):
        actual = interpret(lowering.export(module, args, preserve=PRESERVE), *args)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
        tried += 1
    assert tried
