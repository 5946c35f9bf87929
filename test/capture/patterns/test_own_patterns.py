"""`lowering.Pattern`, and the settings that a preserved module's composite carries."""

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from preserving import checked, names
from torch.export import Dim

import lowering

X, Y = torch.randn(3, 6), torch.randn(3, 6)


def swiglu(gate, up, beta=1.0):
    return gate * torch.sigmoid(beta * gate) * up


def normalised(x, eps=1e-6):
    return x / (x.square().sum(-1, keepdim=True).sqrt() + eps)


def projected_gelu(x, weight):
    return F.gelu(x @ weight.transpose(0, 1))


SWIGLU = lowering.Pattern("acme.swiglu", swiglu, [torch.ones(2), torch.ones(2)], version=3)
UNIT = lowering.Pattern("acme.unit", normalised, [torch.ones(2, 2)])
PROJECTION = lowering.Pattern("acme.projection", projected_gelu, [torch.ones(2, 2)] * 2)


def export(model, *args, **options):
    preserve = [*lowering.DEFAULT_PRESERVE, SWIGLU, UNIT, PROJECTION]
    return checked(model, args, preserve=preserve, **options)


@pytest.mark.parametrize(
    ("model", "beta"),
    [
        (lambda x, y: swiglu(x, y, 1.5), 1.5),
        (lambda x, y: y * (torch.sigmoid(x / 4) * x), 0.25),
        (lambda x, y: (x.cos() * y) * x * torch.sigmoid(x * 3), 3.0),
        (lambda x, y: x * torch.sigmoid(x) * y, 1.0),
        (lambda x, y: swiglu(x, x, 2.0), 2.0),
    ],
)
def test_a_pattern_matches_in_any_order_and_reads_its_floats(model, beta):
    (composite,) = export(model, X, Y).composites
    attributes = {"beta": beta, "operand_names": ["gate", "up"]}
    assert (composite.name, composite.version, composite.attributes) == (
        "acme.swiglu",
        3,
        attributes,
    )


def test_a_pattern_takes_other_ranks_and_dynamic_sizes():
    def model(x):
        return x * (0.5 + (x * x).sum(2, True) ** 0.5).reciprocal()

    shapes = ({0: Dim("n", min=2), 2: Dim("m", min=2)},)
    program = export(model, torch.randn(2, 3, 4), dynamic_shapes=shapes, compiled=True)
    assert [(x.name, x.attributes["eps"]) for x in program.composites] == [("acme.unit", 0.5)]
    assert [x.name for x in program.recognitions] == ["acme.unit"]


def test_a_pattern_finds_an_op_that_the_model_spells_by_hand():
    def model(x, y):
        h = x @ y.T
        return 0.5 * h * (1 + torch.erf(h / 2**0.5))

    assert names(export(model, X, Y)) == ["acme.projection", "aten.gelu.default"]


def halves(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def upcast_norm(x):
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * 2


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        halves,
        upcast_norm,
        lambda x: (x @ x.mT).softmax(-1) @ x + 1,
        lambda x: torch.einsum("ab,cb->ac", x, x).flatten().reshape(-1, 1),
        lambda x: F.mish(F.normalize(x)),
        lambda x: x.sum(0) / x.shape[0],
        lambda x: x[:, :2] * torch.tensor([1.0, 2.0], dtype=x.dtype),
    ],
)
def test_a_pattern_matches_its_own_function(function, dtype):
    pattern = lowering.Pattern("acme.own", function, [torch.ones(2, 4, dtype=dtype)])
    preserve, shapes = [*lowering.DEFAULT_PRESERVE, pattern], ({0: Dim("n", min=2)},)
    program = lowering.export(function, (X.to(dtype),), dynamic_shapes=shapes, preserve=preserve)
    assert names(program)[:1] == ["acme.own"]


def shared_gate(x, y):
    gate = torch.sigmoid(2 * x)
    return x * gate * y, gate


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x, y: x / (x.square().sum(0, keepdim=True).sqrt() + 1), "an axis"),
        (lambda x, y: x / (x.square().sum(-1).sqrt() + 1), "an axis"),
        (lambda x, y: 2 * swiglu(x, torch.ones(()), 2.0), ""),
        (lambda x, y: F.gelu(x @ y.T, approximate="tanh"), "a constant"),
        (lambda x, y: y * torch.sigmoid(x) * y, ""),
        (shared_gate, "read elsewhere"),
    ],
)
def test_a_near_miss_is_left_alone(model, words):
    program = export(model, torch.randn(4, 4), torch.randn(4, 4))
    assert not [name for name in names(program) if name.startswith("acme")]
    assert words in "".join(x.miss or "" for x in program.recognitions)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (lowering.Pattern("aten.mine", swiglu, [X, Y]), "reserved namespace"),
        (lowering.Pattern("acme.a", swiglu, X), "a list of tensors"),
        (lowering.Pattern("acme.a", swiglu, [X]), "missing 1 required"),
        (lowering.Pattern("acme.a", lambda x, y: x + 1, [X, Y]), "depend on each tensor"),
        (lowering.Pattern("acme.a", lambda x: (x + 1, x), [X]), "one tensor"),
        (lowering.Pattern("acme.a", lambda x: (x + 1).relu_(), [X]), "writes in place"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, words):
    with pytest.raises(lowering.ArgumentError, match=words):
        lowering.export(torch.relu, (X,), preserve=[pattern])


class Norm(torch.nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.variance_epsilon, self.shape, self.table = eps, (6,), torch.ones(2)

    def forward(self, x):
        return x / (x.abs().mean(-1, keepdim=True) + self.variance_epsilon)


NORMS = torch.nn.Sequential(Norm(0.5), Norm(0.25)).eval()


def test_a_module_carries_the_settings_that_are_named():
    entries = [
        lowering.Preserve(Norm, attributes={"eps": "variance_epsilon"}),
        lowering.Preserve("1", attributes=["shape"]),
    ]
    assert [x.attributes for x in checked(NORMS, (X,), preserve=entries).composites] == [
        {"eps": 0.5, "operand_names": ["x"]},
        {"eps": 0.25, "shape": [6], "operand_names": ["x"]},
    ]


@pytest.mark.parametrize(
    ("model", "op", "attributes", "words"),
    [
        (NORMS, Norm, ["eps"], "'eps' of Norm cannot be an attribute"),
        (NORMS, Norm, ["table"], "type Tensor"),
        (NORMS, Norm, "eps", "such as"),
        (NORMS, "aten.abs", ["eps"], "is for modules"),
        (None, Norm, ["shape"], "traced already"),
    ],
)
def test_a_setting_that_cannot_be_read_is_refused(model, op, attributes, words):
    model = model or torch.export.export(NORMS, (X,))
    with pytest.raises(lowering.ArgumentError, match=words):
        lowering.export(model, (X,), preserve=[lowering.Preserve(op, attributes=attributes)])


def test_a_back_end_brings_its_patterns():
    class Chip(lowering.Backend):
        patterns, claims = (SWIGLU,), (lowering.Claim("acme.swiglu", versions=[3]),)

        def compile(self, program):
            seen.append(names(program))
            return lambda *inputs: interpret(program, *inputs)

    seen = []
    for preserve in (lowering.DEFAULT_PRESERVE, []):
        fast = lowering.compile(lambda x, y: swiglu(x, y), (X, Y), target=Chip(), preserve=preserve)
        torch.testing.assert_close(fast(X, Y), swiglu(X, Y))
    assert seen == [["acme.swiglu"], []]
