"""Artifacts that are loaded and called with NumPy alone."""

import collections
import dataclasses
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from execution.c_libraries import FOREIGN, copy, lookup, lookup_reference, lookup_weights
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import lowering
from lowering.execution import loaded

ONLY_NUMPY = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "lowering", "numpy"}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
"""
CALL = """
import pickle, sys
import lowering

folder, framework, args, kwargs = pickle.load(sys.stdin.buffer)
output = lowering.load(folder, framework=framework)(*args, **kwargs)
assert "torch" not in sys.modules
pickle.dump((output, args), sys.stdout.buffer)
"""


def call_in_child(folder, args=(), kwargs=None, framework=None):
    """The output and the arguments. Unless the framework is named, only NumPy can be imported."""
    command = [sys.executable, "-c", CALL if framework else ONLY_NUMPY + CALL]
    request = pickle.dumps((folder, framework, args, kwargs or {}))
    process = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True)
    return pickle.loads(process.stdout)


def arrays(tensors):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone().numpy(), tensors)


@pytest.fixture
def reopen(tmp_path):
    def reopen(executable):
        executable.save(tmp_path / "artifact")
        return lowering.load(tmp_path / "artifact", framework="numpy")

    return reopen


def test_a_transformer_needs_no_other_package(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 4096}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = transformers.BertModel(config).eval()
    tokens = {
        "input_ids": torch.randint(4096, (2, 5)),
        "token_type_ids": torch.randint(2, (2, 5)),
        "attention_mask": torch.ones(2, 5, dtype=torch.int64).triu(),
    }
    lowering.compile(model, transformers.BatchEncoding(tokens)).save(tmp_path)
    expected = arrays(model(**tokens))
    for framework in (None, "numpy"):
        output, _ = call_in_child(tmp_path, kwargs=arrays(tokens), framework=framework)
        assert_close(dict(output), dict(expected))
        assert type(output.last_hidden_state) is np.ndarray
        assert output.pooler_output is output["pooler_output"] is output[1]


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.uint16, torch.int64, torch.float16, torch.complex64]
)
def test_results_are_writable_arrays_that_outlive_the_model(reopen, dtype):
    fast, x = reopen(copy(dtype)), torch.arange(7).to(dtype).numpy()
    results = [fast(given)[0] for given in (x, x[::-2], x[:0], torch.from_numpy(x))]
    del fast
    for result, expected in zip(results, (x, x[::-2], x[:0], x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
        assert result.flags.writeable


def test_calls_are_checked(reopen, guarded):
    fast = reopen(lookup(lookup_weights()))
    for wrong, words in [
        (np.zeros(2, np.int32), "expected dtype int64, got int32"),
        (np.zeros((2, 1), np.int64), "expected rank 1"),
        ([1], r"expected a tensor int64\[n\], got list"),
    ]:
        with pytest.raises(lowering.ArgumentError, match=words):
            fast(wrong)
    with pytest.raises(lowering.CheckError, match="id out of bounds"):
        fast(np.array([8]))


def test_plain_weights_are_prepared_and_updated(reopen, monkeypatch):
    weights, ids = lookup_weights(), np.array([7, 0])
    unprepared = lookup(weights, FOREIGN)
    monkeypatch.setattr(loaded, "why_not_runnable", lambda target: None)
    fast = reopen(unprepared)
    assert_close(fast(ids)[0], lookup_reference(weights, ids).numpy())
    weights["table"] = torch.randn(4, 8).T
    fast.update_weights({"table": weights["table"].numpy()})
    assert_close(fast(ids)[0], lookup_reference(weights, ids).numpy())
    with pytest.raises(lowering.ArgumentError, match=r"got float64\[8, 4\]"):
        fast.update_weights({"table": np.zeros((8, 4))})


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("scale", torch.tensor([1.5]).bfloat16(), persistent=False)

    def forward(self, x, step):
        self.count += step
        return x.add_(self.count * self.scale.float()).sum(), step + 1


def test_state_numbers_and_writes(reopen):
    model, x = Counting(), torch.zeros(2, 2)
    fast = reopen(lowering.compile(model, (x, 3), dynamic_shapes=(None, Dim.DYNAMIC)))
    array = arrays(x)
    for step in (2, 5):
        assert_close(fast(array, step), arrays(model(x, step)))
        assert_close((array, fast.state["count"]), arrays((x, model.count)))
    fast.state.update({"count": 40})
    fast(array, 2)
    assert fast.state["count"] == 42
    fast.state.reset()
    assert fast.state["count"] == 0
    repeating = np.lib.stride_tricks.as_strided(np.zeros(3, "f"), (2, 2), (4, 4))
    for wrong, words in [(array[::-1], "plain, writable"), (repeating, "at one address")]:
        with pytest.raises(lowering.ArgumentError, match=words):
            fast(wrong, 1)
    with pytest.raises(lowering.ArgumentError, match="got Tensor"):
        fast.state = lowering.compile(model, (x, 3)).state


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    rest: collections.deque


torch.export.register_dataclass(Scores, serialized_type_name="test_numpy.Scores")


def test_plain_containers_stand_in_for_registered_ones(reopen):
    def model(given):
        return Scores(given.best + 1, collections.deque([given.rest[0].max(0)]))

    x = torch.arange(6.0).view(2, 3)
    fast = reopen(lowering.compile(model, (Scores(x, collections.deque([-x])),)))
    output = fast(arrays({"best": x, "rest": [-x]}))
    assert_close((output.best, output.rest[0].values), arrays((x + 1, -x[0])))
    assert [spec.name for spec in fast.signature.outputs] == [
        "best",
        "rest[0].values",
        "rest[0].indices",
    ]


@pytest.mark.one_in(2)
@torch.no_grad()
def test_a_namespace_stands_in_for_a_cache(reopen):
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9, n_positions=9)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[1, 2, 3]])
    cache = model(ids).cache
    prefill = reopen(lowering.compile(model, (ids,)))
    decode = reopen(lowering.compile(model, (ids[:, :1],), {"cache": cache}))
    ours = prefill(ids.numpy()).cache
    output = decode(ids[:, :1].numpy(), cache=ours)
    assert type(ours) is SimpleNamespace and output.cache is ours
    assert_close(output.logits, model(ids[:, :1], cache=cache).logits.numpy())
    assert_close(ours.layers[0].keys, cache.layers[0].keys.numpy())


def test_what_needs_torch_says_so(reopen, tmp_path):
    with pytest.raises(lowering.UnsupportedError, match="bfloat16, which NumPy lacks"):
        reopen(copy(torch.bfloat16))
    with pytest.raises(lowering.UnsupportedError, match="saving needs torch"):
        reopen(copy(torch.int8)).save(tmp_path / "again")
    for_gpu = lookup(lookup_weights(), FOREIGN)
    gpu = lowering.Target("nvptx64-nvidia-cuda", "sm_80")
    manifest = dataclasses.replace(for_gpu.artifact.manifest, target=gpu)
    for_gpu.artifact = dataclasses.replace(for_gpu.artifact, manifest=manifest)
    with pytest.raises(lowering.FormatError, match="for a GPU"):
        reopen(for_gpu)
    with pytest.raises(lowering.ArgumentError, match="expected 'torch' or 'numpy'"):
        lowering.load(tmp_path, framework="np")


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_any_view_of_a_written_array_is_seen_to_share_its_memory(framework, tmp_path):
    def model(x, y):
        x.add_(1)
        return y * 1

    lowering.compile(model, (torch.zeros(3), torch.zeros(3))).save(tmp_path)
    fast = lowering.load(tmp_path, framework=framework)
    for view in (read_only, np.flip, lambda x: np.broadcast_to(x[:1], 3), lambda x: x.view(">f")):
        x, apart = np.zeros(3, "f"), view(np.arange(3, dtype="f"))
        with pytest.raises(lowering.ArgumentError, match="share memory"):
            fast(x, view(x))
        np.testing.assert_array_equal(fast(x, apart), apart)


def test_a_read_only_or_swapped_array_keeps_its_layout(reopen):
    def model(x):
        return x.as_strided((2, 2), (1, 2)) + 0

    x = torch.arange(12.0).view(3, 4).T
    for_rows, for_columns = (reopen(lowering.compile(model, (y,))) for y in (x.contiguous(), x))
    for array in (read_only(x.numpy()), x.numpy().astype(">f")):
        np.testing.assert_array_equal(for_columns(array), model(x))
        with pytest.raises(lowering.ArgumentError, match="memory order"):
            for_rows(array)


def test_state_and_weights_take_what_a_call_takes(reopen):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.scale = nn.Buffer(torch.tensor(0)), nn.Buffer(torch.ones(2))

        def forward(self, x):
            return x * self.scale + self.count.add_(1)

    fast = reopen(lowering.compile(Counter().eval(), (torch.ones(2),)))
    fast.update_weights({"scale": np.array([2, 3], ">f")})
    fast.state.update({"count": fast.state["count"] + 10})
    np.testing.assert_array_equal(fast(np.ones(2, "f")), [13, 14])
    with pytest.raises(lowering.ArgumentError, match="cannot hold"):
        fast.state.update({"count": 2**70})
