"""Portable artifacts, run by consumers that share no code with the exporter, against eager."""

import json

import pytest
import torch
from op_cases import CASES, bools, ints, rand
from rewrites.consumers import CONSUMERS, on_interpreter
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import lowering

VERSION = "1.15.0"
MODELS = [
    "small_unet",
    "transformer_layer",
    "dynamic_unet",
    "dynamic_embedding",
    "dynamic_attention",
    "dynamic_resize_like",
    "dynamic_nearest",
]
each_consumer = pytest.mark.parametrize("run", CONSUMERS.values(), ids=CONSUMERS)


@pytest.fixture(scope="module", params=MODELS)
def written(request, tmp_path_factory):
    """A portable folder, its inputs and eager's outputs. A dynamic model gets new sizes."""
    case = CASES[request.param]
    program = lowering.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    args = (case.args, *case.other_args)[-1]
    folder = tmp_path_factory.mktemp("portable")
    (program.specialize(args) if case.dynamic_shapes else program).portable(VERSION, folder)
    return folder, args, tree_leaves(case.model(*args))


@pytest.mark.outside
@pytest.mark.one_in(4)
@each_consumer
def test_the_folder_alone_is_enough_to_run_the_model(written, run):
    folder, args, expected = written
    signature = json.loads((folder / "signature.json").read_text())
    weights = [load_file(folder / "model.safetensors")[w["name"]] for w in signature["weights"]]
    assert_close(run((folder / "model.mlirbc").read_bytes(), [*weights, *args]), expected)
    assert [spec["shape"] for spec in signature["inputs"]] == [list(x.shape) for x in args]
    assert [spec["shape"] for spec in signature["outputs"]] == [list(x.shape) for x in expected]


class Holds(nn.Module):
    def __init__(self, *tensors):
        super().__init__()
        self.unused = nn.Parameter(rand(3))
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"held{index}", tensor)

    def forward(self, x):
        return [held.to(x.dtype) * x for held in self.buffers()]


@each_consumer
def test_embedded_weights_keep_their_values(run):
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    model = Holds(
        *(rand(5, 3, dtype=dtype).T for dtype in floats),
        *(ints(-99, 99, 5, dtype=dtype) for dtype in (torch.int8, torch.int32, torch.int64)),
        ints(100, 256, 5, dtype=torch.uint8),
        bools(3, 5),
        torch.tensor(True),
        rand(),
    )
    x = rand(5)
    artifact = lowering.export(model, (x,)).portable(VERSION, embed_weights=True)
    assert_close(run(artifact, [x]), model(x))


def test_embedding_replaces_an_earlier_folders_weights(tmp_path):
    program = lowering.export(nn.Linear(3, 2), (rand(3),))
    program.portable(VERSION, tmp_path)
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    artifact = program.portable("1.0.0", tmp_path, embed_weights=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.mlirbc", "signature.json"]
    assert (tmp_path / "model.mlirbc").read_bytes() == artifact
    signature = json.loads((tmp_path / "signature.json").read_text())
    assert (signature["stablehlo_version"], signature["weights"]) == ("1.0.0", [])


def test_an_inlined_program_fits_a_version_without_composites():
    x = rand(2, 3)
    program = lowering.export(nn.Softmax(1), (x,))
    with pytest.raises(lowering.UnsupportedError, match="newer version"):
        program.portable("0.18.0")
    assert_close(on_interpreter(program.inline().portable("0.18.0"), [x]), [x.softmax(1)])


def test_a_file_in_the_folders_place_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(lowering.ArgumentError, match="cannot save"):
        lowering.export(torch.relu, (rand(2),)).portable(VERSION, tmp_path / "file")
