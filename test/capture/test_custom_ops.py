"""`torch.library` ops: a composite where there is a body, and else a custom call."""

import pytest
import torch
import torch.nn.functional as F
from preserving import checked, names, ramp
from torch import Tensor
from torch.export import Dim

import lowering
from lowering import Preserve

X = ramp(2, 3)
BATCH = ({0: Dim.AUTO},)
TABLE = torch.tensor([3.0, 1.0, 2.0])


def custom(function):
    op = torch.library.custom_op(f"frontend::{function.__name__}", function, mutates_args=())
    op.register_fake(lambda x, *_, **__: torch.empty_like(x))
    return op


@custom
def soft_clip(x: Tensor, limit: float) -> Tensor:
    return (x / limit).tanh() * limit


@custom
def in_numpy(x: Tensor, times: int, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(x.numpy() * times)


@custom
def reads_data(x: Tensor) -> Tensor:
    return x * x.max().item()


@custom
def reads_memory(x: Tensor) -> Tensor:
    return x + (x.data_ptr() == 0)


@custom
def noisy(x: Tensor) -> Tensor:
    return torch.poisson(x.exp())


@custom
def drops_out(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


@custom
def minds_one(x: Tensor) -> Tensor:
    return -x if x.shape[0] == 1 else x + 1


@torch.library.custom_op("frontend::pair", mutates_args=())
def pair(x: Tensor, unused: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    y = F.gelu(soft_clip(x, 2.0)) * TABLE
    y[:, 0] += torch.tensor(0.5)
    return y / rows, x.sum(0)


pair.register_fake(lambda x, *_: (torch.empty_like(x), x.new_empty(x.shape[1])))


@torch.library.custom_op("frontend::double_", mutates_args=["x"])
def double_(x: Tensor) -> None:
    x.mul_(2)


LIBRARY = torch.library.Library("frontend", "FRAGMENT")
for key in ("CPU", "CompositeImplicitAutograd"):
    LIBRARY.define(f"{key}(Tensor x) -> Tensor")
    LIBRARY.impl(key, lambda x: x.sin() + 1, key)
LIBRARY.impl("CPU", torch.empty_like, "Meta")


def test_custom_op():
    def model(x):
        return soft_clip(x, 2.0) + 1

    (composite,) = checked(model, (X,), compiled=True).composites
    assert composite.name == "frontend.soft_clip.default"
    assert composite.attributes == {"limit": 2.0, "operand_names": ["x"]}
    assert checked(model, (X,), preserve=[soft_clip]).composites == [composite]
    assert not checked(model, (X,), preserve=[]).composites


def test_a_body_with_constants_writes_and_other_composites():
    def model(x):
        return pair(x, -x, x.shape[0])[0] + torch.tensor(4.0)

    program = checked(model, (X,), (ramp(5, 3),), dynamic_shapes=BATCH, compiled=True)
    expected = ["frontend.pair.default", "frontend.soft_clip.default", "aten.gelu.default"]
    assert names(program) == expected
    assert program.composites[0].attributes["operand_names"][:3] == ["x", "unused", "rows"]


def test_a_body_may_treat_size_one_apart():
    fast = lowering.compile(lambda x: minds_one(x), (X,), dynamic_shapes=BATCH)
    for x in (X, X[:1]):
        torch.testing.assert_close(fast(x), minds_one(x))


def test_an_op_that_writes_to_its_argument():
    def model(x):
        y = x + 1
        double_(y)
        return y

    assert names(checked(model, (X,))) == ["frontend.double_.default"]


@pytest.mark.parametrize("name", ["CPU", "CompositeImplicitAutograd"])
def test_an_op_defined_on_a_library(name):
    op = getattr(torch.ops.frontend, name)
    assert names(checked(lambda x: op(x), (X,))) == [f"frontend.{name}.default"]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: in_numpy(x, 3, torch.int8), "numpy"),
        (lambda x: reads_data(x), "DataDependent"),
        (lambda x: reads_memory(x), "data pointer"),
        (lambda x: noisy(x), "it is random"),
        (lambda x: drops_out(x), "training mode"),
    ],
)
def test_an_op_without_a_body_is_a_custom_call(model, reason):
    with pytest.warns(UserWarning, match=f"test_custom_ops.py.*custom_call.*{reason}"):
        program = lowering.export(model, (X,), dynamic_shapes=BATCH)
    (op,) = program.source_ops
    assert f"stablehlo.custom_call @{op.op}(%arg0)" in str(program)
    assert program.portable("1.15.0")
    with pytest.raises(lowering.UnsupportedError):
        lowering.compile(program)


def test_a_custom_call_carries_its_arguments():
    with pytest.warns(UserWarning, match="custom_call"):
        program = lowering.export(lambda x: in_numpy(x, 3, torch.int8), (X,))
    assert '{dtype = "int8", operand_names = ["x"], times = 3 : i64}' in str(program)


def test_a_given_body():
    def model(x):
        return in_numpy(x, 3, torch.int8)

    preserve = [Preserve(in_numpy, body=lambda x, times, dtype: x * times)]
    program = checked(model, (X,), (ramp(4, 3),), dynamic_shapes=BATCH, preserve=preserve)
    assert names(program) == ["frontend.in_numpy.default"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x.sum(0), r"returns \(torch.float32\[3\]\) where the op returns"),
        (lambda: None, "TypeError"),
        (lambda x: reads_data(x), "calls the op itself"),
    ],
)
def test_a_body_that_does_not_fit_is_refused(body, message):
    with pytest.raises(lowering.ArgumentError, match=message):
        lowering.export(lambda x: reads_data(x), (X,), preserve=[Preserve(reads_data, body=body)])


def test_compile_names_the_op_that_has_no_body():
    with pytest.warns(UserWarning, match="custom_call"):
        program = lowering.export(lambda x: in_numpy(x, 2, torch.float32), (X,))
    message = r"frontend.in_numpy.default at .*test_custom_ops.py:\d+ has no body.*body=\.\.\."
    with pytest.raises(lowering.UnsupportedError, match=message):
        lowering.compile(program)


@custom
def times_length(x: Tensor) -> Tensor:
    return x * len(x)


def test_a_body_that_fixes_a_dynamic_size_is_reported():
    def model(x):
        return times_length(x)

    with pytest.warns(UserWarning, match="dimension 0 of 'x' is no longer dynamic"):
        lowering.export(model, (X,), dynamic_shapes=({0: Dim("batch")},))
