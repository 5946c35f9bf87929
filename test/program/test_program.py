"""What a `Program` holds, which models give one, and its saved form."""

import dataclasses
import json
import os
import re

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from op_cases import CASES, Tied, rand
from torch import nn
from torch.export import Dim

from lowering import export
from lowering.errors import ArgumentError, FormatError, UnsupportedError
from lowering.program.data import is_saved_program, load_program
from lowering.program.preserve import DEFAULT_PRESERVE

IDS = torch.tensor([[1, 6, 0]])


def test_weights_are_shared_named_and_tied_once():
    model = Tied()
    weights = export(model, (IDS,)).weights
    assert list(weights)[:3] == ["embed.weight", "offset", "constant"]
    assert len(weights) == 4
    assert weights["embed.weight"].data_ptr() == model.embed.weight.data_ptr()


def test_the_same_model_gives_the_same_bytes():
    case = CASES["dynamic_unet"]
    a, b = (export(case.model, case.args, dynamic_shapes=case.dynamic_shapes) for _ in "ab")
    assert str(a) == str(b)
    assert a.portable("1.15.0") == b.portable("1.15.0")


def test_checks_and_what_feeds_them_stay_out_of_the_pure_text():
    program = export(nn.Embedding(7, 2), (IDS,))
    assert re.search(r"@lowering.assert.*aten.embedding.*\[0, 7\)", program.checked_text)
    assert not re.search("custom_call|compare|reduce", str(program))


def test_integer_division_is_checked_unless_the_divisor_is_known():
    assert "division by zero" in export(lambda a, b: a // b, (IDS, IDS + 1)).checked_text
    assert "custom_call" not in export(lambda a: a // 3, (IDS,)).checked_text


def test_composites_have_plain_attributes():
    def model(x):
        return F.interpolate(x, scale_factor=1.5, mode="bilinear").softmax(-1)

    resize, softmax = export(model, (rand(1, 1, 3, 4),)).composites
    assert (resize.name, resize.version) == ("aten.upsample_bilinear2d.vec", 1)
    assert resize.attributes == {
        "align_corners": False,
        "operand_names": ["input"],
        "output_size": [4, 6],
        "scale_factors": [1.5, 1.5],
    }
    assert softmax.attributes == {"dim": 3, "operand_names": ["self"]}


def test_every_default_is_preserved():
    def model(x):
        line, volume, stat = x[0], x[None], x[0, :, 0, 0].abs()
        smooth = zip(
            (line, x, x, volume), ("linear", "bilinear", "bicubic", "trilinear"), strict=True
        )
        return (
            [
                F.interpolate(y, 2, mode=m)
                for y in (line, x, volume)
                for m in ("nearest", "nearest-exact")
            ],
            [F.interpolate(y, 2, mode=mode) for y, mode in smooth],
            [
                F.interpolate(x, 2, mode=m, antialias=True)
                for m in ("bilinear", "bicubic", "lanczos")
            ],
            F.grid_sample(x, x[..., :2], align_corners=False),
            F.scaled_dot_product_attention(x, x, x),
            F.gelu(x.softmax(1).log_softmax(2)),
            F.instance_norm(F.group_norm(F.rms_norm(F.layer_norm(x, (4,)), (4,)), 2)),
            F.batch_norm(x, stat, stat),
        )

    names = [composite.name for composite in export(model, (rand(1, 2, 3, 4),)).composites]
    # test_recurrent.py has the others.
    defaults = [op for op in DEFAULT_PRESERVE if not op.endswith((".input", ".data"))]
    assert sorted(names) == sorted(op for op in defaults if op.startswith("aten."))


@pytest.mark.parametrize(
    "entry", [torch.ops.aten.gelu, torch.ops.aten.gelu.default, "aten.gelu", "aten::gelu", "gelu"]
)
def test_preserve_replaces_the_defaults(entry):
    program = export(lambda x: F.gelu(x).softmax(0), (rand(3),), preserve=[entry])
    assert [composite.name for composite in program.composites] == ["aten.gelu.default"]


def test_any_op_with_a_rule_can_be_preserved():
    def model(x):
        p, q = x.split([1, 3], dim=1)
        return torch.cat([p * q, x], 1).max(1).indices + x.shape[0]

    names = ["aten.split_with_sizes.default", "aten.cat.default", "aten.max.dim", "aten.add.Tensor"]
    program = export(model, (rand(2, 4),), dynamic_shapes=({0: Dim.DYNAMIC},), preserve=names)
    assert [composite.name for composite in program.composites] == names
    x = rand(5, 4)
    torch.testing.assert_close(interpret(program, x), model(x))


def test_an_exported_program_is_left_as_it_was():
    case = CASES["dynamic_unet"]
    exported = torch.export.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    before = str(exported), list(exported._guards_code)
    program = export(exported)
    assert (str(exported), exported._guards_code) == before
    torch.testing.assert_close(interpret(program, *case.args), case.model(*case.args))


def test_a_model_is_left_as_it_was():
    class Remembers(nn.Module):
        length = None

        def forward(self, x):
            if not torch.compiler.is_exporting():
                self.length = x.shape[0]
            return x + 1

    model = Remembers()
    export(model, (rand(3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert model.length is None


def test_a_pt2_file_keeps_its_guards(tmp_path):
    case = CASES["dynamic_unet"]
    exported = torch.export.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    torch.export.save(exported, tmp_path / "unet.pt2")
    program = export(tmp_path / "unet.pt2")
    [args] = case.other_args
    torch.testing.assert_close(interpret(program, *args), case.model(*args))
    with pytest.raises(ArgumentError, match=r"x.shape\[2\] = 5"):
        interpret(program, rand(1, 2, 5, 4))


@pytest.mark.one_in(2)
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["small_unet", "layer_norm", "softmax", "group_norm"])
def test_a_program_in_core_aten_still_exports(name):
    case = CASES[name]
    module = case.model if isinstance(case.model, nn.Module) else nn.Softmax(1)
    program = export(torch.export.export(module, case.args).run_decompositions())
    assert program.composites == export(module, case.args).composites
    torch.testing.assert_close(interpret(program, *case.args), module(*case.args))


def test_a_tensor_passed_twice_stays_two_inputs():
    x, y = rand(3), rand(3)
    torch.testing.assert_close(interpret(export(torch.sub, (x, x)), x, y), x - y)


def test_a_function_may_close_over_modules():
    layer, x = nn.Linear(3, 2), rand(3)
    program = export(lambda x: layer(x).relu(), (x,))
    torch.testing.assert_close(interpret(program, x), layer(x).relu())


def test_names_stay_text():
    model = nn.Sequential()
    model.add_module('a") loc("b', nn.ReLU())
    program = export(model, (rand(2),))
    assert r'"a\22) loc(\22b"' in str(program)
    assert program.portable("1.15.0")


def test_portable_names_the_versions_it_can_write():
    program = export(F.gelu, (rand(2),))
    with pytest.raises(ArgumentError, match="StableHLO version from"):
        program.portable("99.0.0")
    with pytest.raises(UnsupportedError, match="newer version"):
        program.portable("0.9.0")


@pytest.fixture(scope="module")
def tied():
    return export(nn.Sequential(Tied(), nn.GELU()), (IDS,), dynamic_shapes=({1: Dim("n", max=9)},))


def test_a_saved_program_loads_the_same(tied, tmp_path):
    assert not is_saved_program(tmp_path)
    tied.save(tmp_path)
    load_program(tmp_path).save(tmp_path)
    loaded = load_program(tmp_path)
    checked = re.sub(r"(/[^/\"\n]+)+?/(?=\w+\.py\b)", "", tied.checked_text)
    assert (str(loaded), loaded.checked_text) == (str(tied), checked)
    assert (loaded.composites, loaded.signature) == (tied.composites, tied.signature)
    ops = tuple(dataclasses.replace(op, file=os.path.basename(op.file)) for op in tied.source_ops)
    assert (loaded.source_ops, loaded.notes) == (ops, tied.notes)
    assert list(loaded.weights) == list(tied.weights)
    torch.testing.assert_close(loaded.weights, tied.weights)
    torch.testing.assert_close(loaded.example_inputs, (IDS,))


def edit_manifest(folder, change):
    manifest = json.loads((folder / "program.json").read_text())
    change(manifest)
    (folder / "program.json").write_text(json.dumps(manifest))


DAMAGE = {
    "not a saved program": lambda f: (f / "program.json").unlink(),
    "format version 3": lambda f: edit_manifest(f, lambda m: m.update(version=3)),
    "checked.mlir has changed": lambda f: (f / "checked.mlir").write_text("module {}"),
    "weights.safetensors has changed": lambda f: (f / "weights.safetensors").write_bytes(b"short"),
    "JSONDecodeError": lambda f: (f / "program.json").write_text("{"),
    "program.json has changed": lambda f: edit_manifest(
        f, lambda m: m["signature"].update(guards=["a.b"])
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_program_is_a_format_error(tied, tmp_path, message):
    tied.save(tmp_path)
    DAMAGE[message](tmp_path)
    with pytest.raises(FormatError, match=message):
        load_program(tmp_path)


def test_a_full_disk_leaves_the_saved_program(tmp_path, monkeypatch):
    def fill_the_disk(*args):
        raise OSError("No space left on device")

    program = export(torch.neg, (torch.ones(2),))
    program.save(tmp_path)
    monkeypatch.setattr("safetensors.torch.save_file", fill_the_disk)
    with pytest.raises(ArgumentError, match="No space left"):
        export(torch.abs, (torch.ones(2),)).save(tmp_path)
    assert str(load_program(tmp_path)) == str(program)
