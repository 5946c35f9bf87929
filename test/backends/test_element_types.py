"""A target without float64 or int64 gets neither, and gives eager's results or an error."""

import math
import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from interpreter import interpret
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering import ArgumentError, CheckError, UnsupportedError
from lowering.rewrites.programs import parsed
from lowering.stablehlo.evaluation import compute
from lowering.tools.verification.control_flow import run_main

torch.manual_seed(0)
X = torch.randn(3, 40)
IMAGE = torch.randn(1, 2, 7, 9)
TOKENS = torch.randint(0, 40, (3, 5))
SPECIAL = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 1e-30, 3e38, -3e38])
WIDE = torch.cat([torch.linspace(-30, 30, 2001), torch.logspace(-37, 38, 300), SPECIAL])
UNIT = torch.cat([torch.linspace(-1, 1, 2001), 1 - torch.logspace(-7, -1, 50), SPECIAL])

MODERATE = torch.cat([torch.linspace(-30, 30, 2001), torch.logspace(-30, 4, 300), SPECIAL[:5]])


def element_types(program):
    """Of its values. The attributes of StableHLO's ops are of i64 on any target."""
    text = re.sub(r"<?\{.*\}>?", "", program.text(locations=False))
    return set(re.findall(r"tensor<(?:[\d?]+x)*(\w+)>", text))


class Chip(lowering.Backend):
    """Runs what `str(program)` says, on the CPU."""

    element_types = (torch.float32, torch.int32, torch.int8, torch.uint8, torch.bool)
    claims = (lowering.Claim("*"),)

    def __init__(self, takes_dynamic_shapes=False, generates_code=False):
        self.takes_dynamic_shapes = takes_dynamic_shapes
        self.generates_code = generates_code or takes_dynamic_shapes

    def compile(self, program):
        assert element_types(program) <= {"f32", "i32", "i8", "ui8", "i1"}
        if self.generates_code:
            return lowering.compile(program.replace(checked_text=str(program)))

        def run(*inputs):
            with parsed(str(program)) as module:
                return run_main(module, [*program.weights.values(), *inputs], step)

        return run


def step(op, values):
    return [compute(op, [values[x] for x in op.operands])]


def on_chip(model, *args, **options):
    return lowering.compile(model, args, target=Chip(), **options)


def quantized(x):
    limits, ops = (-128, 127), torch.ops.quantized_decomposed
    scale, zero = ops.choose_qparams.tensor(x, *limits, 1e-6, torch.int8)
    small = ops.quantize_per_tensor.tensor(x, scale, zero, *limits, torch.int8)
    rows = ops.dequantize_per_channel(small, x[:, 0].double(), None, 0, *limits, torch.int8)
    return ops.dequantize_per_tensor.tensor(small, scale, zero, *limits, torch.int8), rows


def ramp(x):
    return torch.arange(x.shape[-1])


CASES = {
    "bicubic": (lambda x: F.interpolate(x, (11, 4500), mode="bicubic"), IMAGE),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"), IMAGE),
    "trilinear": (lambda x: F.interpolate(x[None], (3, 10, 5), mode="trilinear"), IMAGE),
    "bytes": (lambda x: F.interpolate(x, (5, 13), mode="bicubic"), (IMAGE * 50).abs().byte()),
    "long cumsum": (
        lambda x: x.cumsum(0),
        torch.cat([torch.randn(50_000), torch.full((50_000,), 0.1)]),
    ),
    "cumsum that cancels": (
        lambda x: x.cumsum(1),
        torch.tensor([[1e8, 1, -1e8, 1], [1, math.inf, 1, -math.inf]]),
    ),
    "cumprod": (
        lambda x: x.cumprod(1),
        torch.stack([1 - X[0].abs() / 50, X[1].round()]),
    ),
    "std far from zero": (lambda x: torch.std_mean(x, 1), X + 1e6),
    "std of extremes": (lambda x: x.std(1) / x[:, 0], X * torch.tensor([[1e30], [1e-30], [1]])),
    "var of specials": (
        lambda x: torch.var_mean(x, 1),
        torch.stack([SPECIAL[:5], torch.full((5,), 0.1)]),
    ),
    "var of one": (lambda x: x.var(0), X[:1]),
    "instance norm": (F.instance_norm, IMAGE + 100),
    "linspace": (lambda x: torch.linspace(x[0, 0], x[0, 1] * 1e3, 5001), X),
    "logspace": (lambda x: torch.logspace(x[0, 0], 30, 5001), X),
    "arange": (lambda x: torch.arange(-300.3, 300, 0.1) + x[0, 0], X),
    "window": (lambda x: x * torch.hann_window(5000), torch.ones(5000)),
    "table in float64": (
        lambda x: (torch.arange(5000.0).double() * 1.1).sin().float() * x,
        X[0, 0],
    ),
    "fft": (lambda x: torch.view_as_real(torch.fft.rfft(x, norm="ortho")), torch.randn(2, 4096)),
    "log2": (lambda x: x.log2(), WIDE),
    "powers": (
        lambda x: (x.log2().floor(), x.log10().ceil()),
        torch.tensor([2.0**k for k in range(-60, 60)] + [10.0**k for k in range(11)]),
    ),
    "frexp": (torch.frexp, WIDE),
    "erfc": (torch.erfc, WIDE),
    "erfinv": (torch.erfinv, UNIT),
    "erfcx": (torch.special.erfcx, WIDE),
    "ndtri": (torch.special.ndtri, UNIT),
    "log_ndtr": (torch.special.log_ndtr, WIDE),
    "lgamma": (torch.lgamma, WIDE),
    "digamma": (torch.digamma, WIDE),
    "scaled bessel": (lambda x: (torch.special.i0e(x), torch.special.i1e(x)), WIDE),
    "frequencies": (lambda x: torch.fft.fftfreq(5001, 0.1) * x, X[0, 0]),
    "polygamma": (lambda x: (x.polygamma(1), x.polygamma(3)), MODERATE),
    "zeta": (lambda x: torch.special.zeta(x[:, None] + 1, x), torch.logspace(-2, 4, 60)),
    "dynamic quantization": (quantized, X),
    "histc": (lambda x: x.histc(7), X),
    "float64 that is only moved": (lambda x: x.t().float() * 3, X.double() / 3),
    "embedding": (lambda ids: F.embedding(ids, X.t()), TOKENS),
    "argmax": (lambda x: (x.argmax(1), x.min(0)), X),
    "gather": (lambda x, ids: (x.gather(1, ids), x[:, ids - 40]), X, TOKENS),
    "extremes of integers": (lambda ids: (ids.amax(1), ids.amin(), ids.cummax(1)), -TOKENS),
    "indices of pools": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), IMAGE),
    "large bounds": (lambda ids: (ids.clamp(-(2**40), 2**40), ids < 2**31, ids == 2**32), TOKENS),
    "positions": (lambda ids: (ids > 9).cumsum(1) * ramp(ids) // 3, TOKENS),
}


@pytest.mark.one_in(6)
@pytest.mark.parametrize("name", CASES)
def test_results_are_eagers(name):
    model, *args = CASES[name]
    assert_close(on_chip(model, *args)(*args), model(*args), equal_nan=True)


BESSEL = [x for x in dir(torch.special) if re.search("bessel|airy|^i[01]$", x)]


@pytest.mark.one_in(7)
@pytest.mark.parametrize("name", BESSEL)
def test_bessel_functions(name):
    """Eager's own float32 series are off by up to 1e-6 too."""
    function = getattr(torch.special, name)
    found = on_chip(function, MODERATE)(MODERATE)
    assert_close(found, function(MODERATE), rtol=3e-6, atol=1e-5, equal_nan=True)


ON_MATRICES = {
    "inverses": lambda a, b: (a.inverse() @ b, torch.linalg.solve(a, b), a.slogdet().sign),
    "lu": lambda a, b: (
        torch.linalg.lu(a)[1],
        torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b),
    ),
    "cholesky": lambda a, b: (
        b.cholesky_solve(root := torch.linalg.cholesky(a)) + root.cholesky_inverse() @ b
    ),
    "qr": lambda a, b: (torch.linalg.qr(b).Q, torch.linalg.householder_product(*b.geqrf())),
    "spectra": lambda a, b: torch.linalg.eigvalsh(a) / torch.linalg.svdvals(a),
}


@pytest.mark.one_in(15)
@pytest.mark.parametrize("scale", [1, 1e-22, 1e20])
@pytest.mark.parametrize("name", ON_MATRICES)
def test_linear_algebra(name, scale):
    b = X[:, :36].reshape(3, 6, 6)
    args, model = ((b @ b.mT + torch.eye(6)) * scale, b * scale), ON_MATRICES[name]
    assert_close(
        lowering.compile(model, args, target=Chip(generates_code=True))(*args), model(*args)
    )


@pytest.mark.one_in(3)
def test_integers_that_are_ranked_or_searched():
    def model(ids):
        least = ids.scatter_reduce(1, ids % 5, ids, "amin", include_self=False)
        return (
            ids.topk(2).values,
            ids.topk(1, largest=False).values,
            torch.isin(ids, ids.repeat(9, 1) + 1),
            least,
        )

    assert_close(
        lowering.compile(model, (TOKENS,), target=Chip(generates_code=True))(TOKENS), model(TOKENS)
    )


@pytest.mark.one_in(2)
@pytest.mark.parametrize("takes_dynamic_shapes", [False, True])
def test_sizes_that_vary_or_come_from_data(takes_dynamic_shapes):
    def model(x):
        return x.cumsum(1), x.std(1), x.argsort(stable=True), (x > 0).nonzero(), x[0].cumsum(0)

    chip = Chip(takes_dynamic_shapes, generates_code=True)
    fast = lowering.compile(model, (X,), dynamic_shapes=({1: Dim("n", min=2)},), target=chip)
    x = torch.randn(3, 131) + 1e3 * torch.tensor([[0], [1], [-1]])
    assert_close(fast(x), model(x))


def test_a_saved_program_is_padded_without_int64(tmp_path):
    program = lowering.export(lambda x: x[x > 0] * 2, (X,), dynamic_shapes=({1: Dim("n")},))
    program.for_target(Chip()).specialize([X]).save(tmp_path / "saved")
    padded = lowering.export(lowering.export(tmp_path / "saved").portable("1.15.0"))
    assert element_types(padded) == {"f32", "i32", "i1"}
    values, length = interpret(padded, X)
    assert_close(values[:length], X[X > 0] * 2)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.tensor([1, 2]))
        self.register_buffer("total", torch.tensor([0, 0]))

    def forward(self, scale):
        return self.total.add_(self.steps * scale) > 2


def test_main_takes_int32_and_the_executable_int64():
    program = lowering.export(Counter(), (torch.tensor(1),)).for_target(Chip())
    assert element_types(program) == {"i32", "i1"}
    tensors = [*program.weights.values(), *program.example_inputs, *program.signature.inputs]
    assert {x.dtype for x in tensors} == {torch.int32}
    assert any("aten.mul.Tensor at" in note and "int32" in note for note in program.notes)

    fast = on_chip(Counter(), torch.tensor(1))
    assert fast(torch.tensor(2)).tolist() == [False, True]
    with pytest.raises(ArgumentError, match="argument 'scale': 2147483648 does not fit in int32"):
        fast(torch.tensor(2**31))
    with pytest.raises(CheckError, match=r"aten.mul.Tensor at .*types.py:\d+: .* not fit in int32"):
        fast(torch.tensor(2**30))
    with pytest.raises(ArgumentError, match="weight 'steps': -4294967296 does not fit"):
        fast.update_weights({"steps": torch.tensor([1, -(2**32)])})
    assert_close(fast.state["total"], torch.tensor([2, 4]))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda x: x.sum() > 0, torch.full((4,), 2**30, dtype=torch.int32)),
        (lambda x: x.long().float(), torch.tensor([3e9])),
        (lambda x: x.abs(), torch.tensor([-(2**31)])),
        (lambda x: (x << 20) // 7, torch.tensor([2**12])),
    ],
)
@pytest.mark.one_in(4)
def test_a_result_that_does_not_fit_fails_the_call(model, x):
    fast = on_chip(model, x)
    assert_close(fast(x // 1000), model(x // 1000))
    with pytest.raises(CheckError, match="does not fit in int32"):
        fast(x)


def test_indices_and_counters_need_no_check():
    def model(x, ids):
        total = lowering.loop_for(5, lambda i, x: x[:, i] * 2, (x,))
        return x[:, ids], x.argmax(1) * 40 + 1, (x.clamp(0, 1) * 255).byte(), total

    assert not lowering.export(model, (X, TOKENS)).for_target(Chip()).notes


@pytest.mark.parametrize(
    ("model", "x", "problem"),
    [
        (lambda x: x.double().sum().float(), X, "aten.sum.default .* needs float64"),
        (lambda x: x.cumsum(0, dtype=torch.float64).float(), X, "aten.cumsum.* needs float64"),
        (lambda x: x.double().std().float(), X, "needs float64"),
        (lambda x: x.double(), X, "needs float64"),
        (lambda x: x.long(), X.double(), "needs float64"),
        (lambda x: x.abs().igamma(x.exp()), X, "aten.igamma.* needs float64"),
        (lambda x: x * 2**33 % 7, TOKENS, "aten.mul.Tensor .* 8589934592 does not fit in int32"),
        (lambda x: x.clamp(min=2**31), TOKENS, "aten.clamp.* 2147483648 does not fit"),
        (lambda x: x.view(torch.float32), TOKENS, "aten.view.dtype .* needs int64"),
        (lambda x: x.half().exp().float(), X, "needs float16, which the target 'Chip' lacks"),
    ],
)
def test_refusals_name_the_op_and_the_line(model, x, problem):
    with pytest.raises(UnsupportedError, match=problem) as refusal:
        lowering.export(model, (x,)).for_target(Chip())
    assert "test_element_types.py:" in str(refusal.value)


def test_element_types_are_dtypes():
    chip = Chip()
    chip.element_types = ["float32"]
    with pytest.raises(ArgumentError, match="must be a collection of torch dtypes"):
        lowering.compile(torch.sin, (X,), target=chip)
