"""Binding a call's arguments, checking their sizes, and rebuilding the results."""

import collections
import json

import pytest
import torch
from interpreter import interpret
from op_cases import rand
from torch.export import Dim

from lowering import export
from lowering.calling.signature import Signature
from lowering.errors import ArgumentError

Pair = collections.namedtuple("Pair", ["total", "rest"])
X, A, B = rand(2, 3), rand(3), rand(3)


def nested(x, parts, scale=2, *, mode="sum", unused=None):
    return Pair(
        x * scale + parts["a"], {"b": [parts["b"][0] + 1, None], "rows": x.shape[0], "k": 3}
    )


def through_json(signature):
    return Signature.from_json(json.loads(json.dumps(signature.to_json())))


@pytest.fixture(scope="module")
def program():
    parts = {"a": A, "b": [B]}
    shapes = {"x": {0: Dim("n", max=8)}, "parts": {"a": None, "b": [None]}, "scale": None}
    return export(nested, (X,), {"parts": parts, "scale": 2}, dynamic_shapes=shapes)


def test_arguments_bind_as_the_models_own_do(program):
    parts = {"b": (B,), "a": A}
    for args, kwargs in [
        ((X, parts), {}),
        ((X, parts, 2), {"mode": "sum", "unused": None}),
        ((), {"scale": 2, "parts": parts, "x": X}),
    ]:
        flat = through_json(program.signature).flatten(args, kwargs)
        assert list(map(id, flat)) == [id(X), id(A), id(B)]


def test_results_keep_their_structure(program):
    args = rand(5, 3), {"a": A, "b": [B]}
    result = interpret(program, *args)
    assert type(result) is Pair
    assert type(result.rest["rows"]) is int
    torch.testing.assert_close(result, nested(*args))
    loaded = through_json(program.signature).unflatten([X, B, torch.tensor(5)])
    assert loaded.rest == {"b": [B, None], "rows": 5, "k": 3}


PARTS = {"a": A, "b": [B]}
BAD_CALLS = {
    "missing argument 'parts'": ((X,), {}),
    "got 4 positional arguments": ((X, PARTS, 2, 3), {}),
    "unexpected argument 'y'": ((X, PARTS), {"y": X}),
    "'x' is given twice": ((X, PARTS), {"x": X}),
    "'scale': expected 2, .* got 3": ((X, PARTS, 3), {}),
    "'scale': expected 2, .* got 2.0": ((X, PARTS, 2.0), {}),
    "'mode': expected 'sum'": ((X, PARTS), {"mode": "max"}),
    "'x': expected a tensor .* got list": ((X.tolist(), PARTS), {}),
    "'x': expected dtype torch.float32, got torch.float64": ((X.double(), PARTS), {}),
    "'x': expected a tensor on device cpu, got meta": ((X.to("meta"), PARTS), {}),
    "'x': expected a dense tensor": ((X.to_sparse(), PARTS), {}),
    "'x': expected rank 2": ((A, PARTS), {}),
    "'x': expected size 3 in dimension 1": ((rand(2, 4), PARTS), {}),
    "'x': .* dimension 0 to be 0 to 8, got 9": ((rand(9, 3), PARTS), {}),
    "'parts': expected a dict with keys": ((X, {"a": A}), {}),
    r"'parts\['b'\]': expected a list of 1": ((X, {"a": A, "b": [B, B]}), {}),
    r"'parts\['b'\]\[0\]': expected rank 1": ((X, {"a": A, "b": [X]}), {}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_names_the_argument(program, message):
    with pytest.raises(ArgumentError, match=message):
        program.signature.flatten(*BAD_CALLS[message])


def test_derived_and_shared_sizes():
    n = Dim("n", max=50)
    shapes = ({0: 2 * n + 1}, {0: n})
    program = export(lambda a, b: a[1::2] + b, (rand(7), rand(3)), dynamic_shapes=shapes)
    signature = through_json(program.signature)
    (a,), (b,) = (spec.shape for spec in signature.inputs)
    assert (a.linear, b.linear[1:]) == ((b.linear[0], 2, 1), (1, 0))
    signature.flatten((rand(9), rand(4)))
    with pytest.raises(ArgumentError, match=r"'a'.* a multiple of 2 plus 1, got 8"):
        signature.flatten((rand(8), rand(4)))
    with pytest.raises(ArgumentError, match=r"'b'.* 4 to agree with a.shape\[0\] = 9, got 3"):
        signature.flatten((rand(9), rand(3)))


def test_guards_are_enforced():
    program = export(lambda x: x.view(-1, 4), (rand(12),), dynamic_shapes=({0: Dim.DYNAMIC},))
    signature = through_json(program.signature)
    signature.flatten((rand(16),))
    with pytest.raises(ArgumentError, match=r"x.shape\[0\] % 4.*got x.shape\[0\] = 14"):
        signature.flatten((rand(14),))


@pytest.mark.parametrize("dim", [Dim.AUTO, Dim.DYNAMIC, Dim("n"), Dim("n", min=1, max=9)])
def test_size_one_is_accepted(dim):
    program = export(lambda x: x.sum(0) + x[-1], (X,), dynamic_shapes=({0: dim},))
    torch.testing.assert_close(interpret(program, X[:1]), X[0] * 2)


@pytest.mark.parametrize(
    ("model", "dim"),
    [
        (lambda x: x + 1, Dim("n", min=2)),
        (lambda x: x + 1, Dim.DYNAMIC(min=2)),
        (lambda x: x[1], Dim.DYNAMIC),
    ],
)
def test_size_one_is_refused_where_it_is_excluded_or_fails(model, dim):
    program = export(model, (rand(4, 3),), dynamic_shapes=({0: dim},))
    with pytest.raises(ArgumentError):
        program.signature.flatten((X[:1],))


def test_size_one_is_accepted_for_sizes_tied_only_by_indexing():
    def model(x, mask):
        return x * mask[torch.arange(x.shape[0])]

    program = export(model, (A, B), dynamic_shapes=({0: Dim.AUTO}, {0: Dim.AUTO}))
    torch.testing.assert_close(interpret(program, A[:1], B[:1]), A[:1] * B[:1])


def test_a_registered_container_survives_json():
    signature = through_json(export(lambda x: x.max(0), (X,)).signature)
    assert signature.unflatten([A, B]).indices is B


def adds_to_its_argument(x):
    return {"x": x.add_(1) * 2, "x_": x * 3}


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (lambda x: x + 1, ["output"]),
        (lambda x: (x + 1, None, {"a": x * 2}), ["output[0]", "output[2]['a']"]),
        (lambda x: {"a": x + 1, "b": [x * 2]}, ["a", "b[0]"]),
        (lambda x: {1: x + 1}, ["output[1]"]),
        (lambda x: Pair(x + 1, x.max(0)), ["total", "rest.values", "rest.indices"]),
        (adds_to_its_argument, ["x_", "x__", "x"]),
    ],
)
def test_results_have_the_models_own_names(model, names):
    assert [spec.name for spec in export(model, (X.clone(),)).signature.results] == names
