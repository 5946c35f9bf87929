import platform
import weakref

import pytest
import torch
from execution.c_libraries import FOREIGN, HOST, copy, lookup, lookup_reference, lookup_weights
from torch.testing import assert_close

import lowering

IDS = torch.tensor([7, 0, 3])


@pytest.mark.parametrize("count", [0, 1, 50_000])
def test_dynamic_sizes_cross_both_ways(count):
    weights, ids = lookup_weights(), torch.randint(8, (count,))
    assert_close(lookup(weights)(ids)[0], lookup_reference(weights, ids))


def test_a_contiguous_input_is_not_copied():
    ids = IDS[1:]
    assert lookup(lookup_weights())(ids=ids)[1] == ids.data_ptr()


@pytest.mark.parametrize(
    "dtype",
    [
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
    ],
)
def test_results_have_their_dtype(dtype):
    x = torch.arange(5).to(dtype)
    assert_close(copy(dtype)(x)[0], x)


@pytest.mark.parametrize(
    "x",
    [
        torch.arange(8.0)[::2],
        torch.ones(1).expand(5),
        torch.arange(4.0, requires_grad=True),
        torch.tensor([1 + 2j]).conj().imag,
        torch.tensor([1 + 2j, 3 - 4j]).conj(),
    ],
    ids=["strided", "expanded", "requires_grad", "negated", "conjugated"],
)
def test_views_are_read_by_value(x):
    (y,) = copy(x.dtype)(x)
    assert y.tolist() == x.tolist()
    assert not y.requires_grad


def test_a_failed_check_raises_its_message_and_the_next_call_works():
    weights = lookup_weights()
    executable = lookup(weights)
    with pytest.raises(lowering.CheckError, match="id out of bounds"):
        executable(torch.tensor([8]))
    assert_close(executable(IDS)[0], lookup_reference(weights, IDS))


def test_a_wrong_argument_is_refused_by_name():
    with pytest.raises(lowering.ArgumentError, match=r"'ids'.*int64"):
        lookup(lookup_weights())(IDS.int())


def test_kernels_are_those_of_a_call():
    assert [kernel.name for kernel in lookup(lookup_weights()).kernels] == ["gather"]


def test_weights_are_read_once_and_not_held():
    weights = lookup_weights()
    expected, executable = lookup_reference(weights, IDS), lookup(weights)
    weights["table"].zero_()
    table = weakref.ref(weights.pop("table"))
    assert table() is None
    assert_close(executable(IDS)[0], expected)


def test_updating_keeps_the_weights_that_a_state_dict_lacks():
    weights, table = lookup_weights(), torch.randn(4, 8).T
    expected = lookup_reference({**weights, "table": table}, IDS)
    executable = lookup(weights)
    weights["offset"].zero_()
    executable.update_weights({"table": table, "unused": None})
    assert_close(executable(IDS)[0], expected)


def test_a_kept_weight_can_be_updated_too():
    executable, weights = lookup(lookup_weights()), lookup_weights()
    executable.update_weights(weights)
    executable.update_weights({"table": weights["table"]})
    assert_close(executable(IDS)[0], lookup_reference(weights, IDS))


@pytest.mark.parametrize(
    ("state_dict", "message"),
    [
        ({}, "lacks table"),
        ([], "expected a state_dict"),
        ({"table": 1.0}, "'table'.*got float"),
        ({"table": torch.zeros(4, 8)}, r"'table'.*\[8, 4\], got .*\[4, 8\]"),
        ({"table": torch.zeros(8, 4).double()}, "'table'.*got torch.float64"),
        ({"table": torch.zeros(8, 4, device="meta")}, "'table'.*meta"),
        ({"table": torch.zeros(8, 4).to_sparse()}, "'table'.*sparse"),
    ],
)
def test_a_bad_update_changes_nothing(state_dict, message):
    weights = lookup_weights()
    executable = lookup(weights)
    with pytest.raises(lowering.ArgumentError, match=message):
        executable.update_weights(state_dict)
    assert_close(executable(IDS)[0], lookup_reference(weights, IDS))


def test_another_abi_version_is_refused():
    with pytest.raises(lowering.ToolError, match="ABI version 99"):
        lookup(lookup_weights(), flags=("-DVERSION=99",))


def test_code_for_another_architecture_is_not_called():
    executable = lookup(lookup_weights(), FOREIGN)
    with pytest.raises(lowering.UnsupportedError, match=f"{FOREIGN.triple}.*{platform.machine()}"):
        executable(IDS)


def test_code_that_needs_missing_features_is_not_called(monkeypatch):
    absent = dict.fromkeys(["sse4.2", "avx512f", "fma", "f16c"], False)
    monkeypatch.setattr("lowering._runtime.cpu_features", lambda: {"avx2": True, **absent})
    features = "+sse4.2,+avx2,+avx512f,+fast-gather,+fma,+f16c,-f16c"
    executable = lookup(lookup_weights(), lowering.Target(HOST.triple, "generic", features))
    with pytest.raises(lowering.UnsupportedError, match=r"lacks: sse4\.2, avx512f, fma$"):
        executable(IDS)


@pytest.mark.parametrize("fields", [("",), ("x86_64 chip=a",), ("a", None), ("a", "b", "avx2")])
def test_a_malformed_target_is_refused(fields):
    with pytest.raises(lowering.ArgumentError, match="target"):
        lowering.Target(*fields)
