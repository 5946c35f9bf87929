import contextlib
import io
import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from execution.c_libraries import lookup, lookup_reference, lookup_weights
from safetensors.torch import load_file, save_file
from torch.export import Dim
from torch.testing import assert_close

from lowering import cli, export
from lowering.pipeline.stage_names import STAGES

EXAMPLE = Path(__file__).parents[2] / "examples/upsampler.py"
MODEL = f"{EXAMPLE}:make"


@pytest.fixture
def lowering(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder of its own, and returns its standard output and error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, status=0):
        try:
            actual = cli.main(words)
        except SystemExit as exit:
            actual = exit.code
        output = capsys.readouterr()
        assert actual == status, output.err
        return output

    return run


def example():
    return runpy.run_path(str(EXAMPLE))["make"]()


def test_export_prints_stablehlo_and_reports_progress_apart(lowering):
    out, err = lowering("export", MODEL)
    assert 'stablehlo.composite "aten.upsample_bilinear2d.vec"' in out
    assert "exporting" in err and "exporting" not in out
    assert lowering("export", MODEL, "-q", "-o", "model.mlir") == ("", "")
    assert Path("model.mlir").read_text() == out


def test_export_stops_at_torch(lowering):
    assert "torch.aten." in lowering("export", MODEL, "--to", "torch").out


@pytest.mark.parametrize(
    ("preserve", "kept"),
    [
        ("none", []),
        ("aten.gelu", ["gelu"]),
        ("default,aten.conv2d", ["conv2d", "gelu", "upsample"]),
    ],
)
def test_preserve_replaces_the_defaults(lowering, preserve, kept):
    out = lowering("export", MODEL, "--preserve", preserve).out
    assert [op for op in ("conv2d", "gelu", "upsample") if f'composite "aten.{op}' in out] == kept


@pytest.mark.parametrize(
    ("entry", "kept"),
    [("conv", "Conv2d"), ("torch.nn:Conv2d", "Conv2d"), (f"{EXAMPLE}:Upsampler", "Upsampler")],
)
def test_preserve_names_modules_by_path_or_class(lowering, entry, kept):
    out = lowering("export", MODEL, "--preserve", f"aten::gelu, {entry}").out
    assert set(re.findall('composite "(.*?)"', out)) == {f"module.{kept}", "aten.gelu.default"}


def test_a_request_that_matches_nothing_is_one_line(lowering):
    err = lowering("export", MODEL, "-q", "--preserve", "aten.tanh").err
    assert re.fullmatch("lowering: warning: .*aten.tanh matched nothing.*\n", err)


def test_export_writes_a_portable_folder(lowering):
    model, args = example()
    torch.export.save(
        torch.export.export(model, args, dynamic_shapes=({2: Dim.DYNAMIC},)), "model.pt2"
    )
    command = ("export", "model.pt2", "--shape", "image=1x3x5x16", "--portable", "1.15.0", "-o")
    lowering(*command, "beside")
    lowering(*command, "inside", "--embed-weights")
    expected = export("model.pt2").specialize([(1, 3, 5, 16)])
    assert Path("beside/model.mlirbc").read_bytes() == expected.portable("1.15.0")
    assert_close(load_file("beside/model.safetensors"), model.state_dict())
    embedded = expected.portable("1.15.0", embed_weights=True)
    assert Path("inside/model.mlirbc").read_bytes() == embedded


def test_explain_takes_its_format_from_the_flag_or_the_name(lowering):
    lowering("export", MODEL, "-o", "program")
    assert re.search(
        "upsample_bilinear2d .* preserved .* resize_", lowering("explain", "program").out
    )
    ops = json.loads(lowering("explain", MODEL, "--format=json", "--preserve=none").out)["ops"]
    assert [op["outcome"] for op in ops] == ["lowered"] * 3
    lowering("explain", "program", "-o", "page.html")
    assert "<svg" in Path("page.html").read_text(encoding="utf-8")


def test_compile_dumps_every_stage_up_to_the_last(lowering):
    out = lowering("compile", MODEL, "--to", "asm", "--dump", "my stages").out
    dumps = {path.stem.partition("-")[2]: path for path in sorted(Path("my stages").iterdir())}
    assert tuple(dumps) == STAGES
    assert "lowering_main" in out
    assert dumps["asm"].read_text().rstrip() == out.rstrip()
    assert "upsampler.py" in dumps["scheduled"].read_text()


def test_a_model_goes_through_program_and_artifact(lowering):
    lowering("export", MODEL, "-o", "my program")
    lowering("compile", "my program", "-o", "my artifact")
    model, (image,) = example()
    save_file({"image": image + 1}, "in.safetensors")
    lowering("run", "my artifact", "--inputs", "in.safetensors", "-o", "out.safetensors")
    assert_close(list(load_file("out.safetensors").values()), [model(image + 1)])


def test_run_takes_a_pt2_file_and_its_example(lowering):
    model, args = example()
    torch.export.save(torch.export.export(model, args), "model.pt2")
    assert "float32[1, 8, 32, 32]" in lowering("run", "model.pt2", "-o", "out.safetensors").out
    assert_close(list(load_file("out.safetensors").values()), [model(*args)])


def test_run_reads_and_writes_named_tensors(lowering):
    weights, ids = lookup_weights(), torch.tensor([2, 5])
    lookup(weights).save("artifact")
    save_file({"ids": ids}, "in")
    assert "rows: float32[2, 4] = [" in lowering("run", "artifact", "--inputs=in", "-o", "out").out
    assert_close(load_file("out")["rows"], lookup_reference(weights, ids))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": torch.tensor([1])}, "holds x; expected ids: int64[n]"),
        ({"ids": torch.tensor([1.0])}, "argument 'ids': expected dtype torch.int64"),
        ({"ids": torch.tensor([99])}, "id out of bounds"),
    ],
)
def test_run_refuses_bad_inputs(lowering, inputs, message):
    lookup(lookup_weights()).save("artifact")
    save_file(inputs, "in")
    assert message in lowering("run", "artifact", "--inputs", "in", status=1).err


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("export m.py:make --to llvm", 2, "invalid choice"),
        ("export m.py:make --embed-weights", 2, "needs --portable"),
        ("export m.py:make --portable 1.15.0", 2, "give -o FOLDER"),
        ("export m.py:make --shape x=1,2", 2, "image=1x3x32x32"),
        ("export m.py:make --shape x=1 --to torch", 2, "after the torch stage"),
        ("explain m.py:make --format pdf", 2, "invalid choice"),
        ("explain artifact", 1, "compiled already"),
        ("compile m.py:make --chip znver3", 2, "need --triple"),
        ("compile m.py:make -o -", 2, "standard output"),
        ("compile m.py:make --target tpu", 1, "unknown target 'tpu'"),
        ("compile m.py:make --threads 0", 1, "threads"),
        ("compile artifact", 1, "compiled already"),
        ("export m.py:make --preserve torch.nn:Gone", 1, "cannot import torch.nn:Gone"),
        ("export gone.pt2", 1, "gone.pt2 does not exist"),
        ("export gone.py:make", 1, "gone.py does not exist"),
        ("export m.py", 1, "file.py:factory"),
        ("export m.py:absent", 1, "does not define 'absent'"),
        ("export m.py:make", 1, "must return (model, args)"),
        ("export m.py:broken", 1, "m.py:2: ZeroDivisionError"),
        ("run artifact", 1, "give --inputs"),
        ("run artifact --inputs m.py", 1, "cannot read m.py"),
        ("run artifact --dump stages", 1, "compiled already"),
    ],
)
def test_a_mistake_gets_a_message(lowering, command, status, message):
    Path("m.py").write_text("def make(): print('noise')\ndef broken(): 1 / 0\n")
    lookup(lookup_weights()).save("artifact")
    out, err = lowering(*command.split(), status=status)
    assert message in err
    assert out == ""


def test_the_installed_command_reports_without_a_traceback():
    command = [Path(sys.executable).with_name("lowering"), "run", "gone.pt2"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("lowering: error: gone.pt2 does not exist")


def running_in_group(group):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = path.read_text().rpartition(")")
            state, _, its_group = rest.split()[:3]
            found += [name] * (int(its_group) == group and state != "Z")
    return found


@pytest.mark.one_in(2)
def test_ctrl_c_leaves_no_process_and_no_file(lowering, tmp_path):
    lowering("export", MODEL, "-o", "program")
    (scratch := tmp_path / "scratch").mkdir()
    cache = {"LOWERING_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "lowering", "compile", "program", "-o", "artifact"]
    environment = os.environ | cache | {"TMPDIR": str(scratch)}
    process = subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any("generating and linking" in line for line in process.stderr)
    while not any("codeg" in name for name in running_in_group(process.pid)):
        assert process.poll() is None
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("lowering: interrupted\n", 130)
    assert not running_in_group(process.pid)
    assert not [*scratch.glob("lowering*"), *tmp_path.glob("artifact")]
    subprocess.run(command, env=environment, check=True)


def test_a_dash_is_a_standard_stream(lowering, monkeypatch, tmp_path):
    def feed(contents):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(contents)))

    lowering("export", MODEL, "-o", "program")
    feed(lowering("compile", "program", "--save-schedules", "-").out.encode())
    lowering("compile", "program", "--schedules", "-", "-o", "artifact")
    feed(safetensors.torch.save({"image": torch.ones(1, 3, 16, 16)}))
    assert json.loads(lowering("run", "artifact", "--inputs", "-", "--trace", "-").out)
    assert "only one argument" in lowering("run", "-", "--inputs", "-", status=1).err
    lowering("compile", "program", "--dump", "-", status=2)
    assert not (tmp_path / "-").exists()


def test_the_stablehlo_stage_is_the_targets(lowering):
    assert "odml.upsample" in lowering("compile", MODEL, "--target=litert", "--to=stablehlo").out


def test_text_without_locations(lowering):
    lowering("export", MODEL, "-o", "program")
    piece = "extract", "program", "--composite=aten.upsample_bilinear2d", "--target=litert"
    for command in (("export", "program"), ("compile", "program", "--to=stablehlo"), piece):
        assert "loc(" in lowering(*command).out
        text = lowering(*command, "--no-locations").out
        assert "upsample_bilinear2d" in text and "loc(" not in text
    assert "odml.upsample" in text
    assert "only to StableHLO" in lowering("compile", "program", "--no-locations", status=2).err


def test_a_tflite_file_needs_its_target(lowering):
    assert "--target litert" in lowering("export", MODEL, "-o", "model.tflite", status=2).err


def test_a_suffix_counts_in_any_case(lowering):
    Path("model.PT2").write_bytes(b"")
    assert "not a readable .pt2 file" in lowering("export", "model.PT2", status=1).err
    lowering("export", MODEL, "-o", "model.MLIR")
    assert "stablehlo.composite" in Path("model.MLIR").read_text()
    assert "stablehlo.composite" in lowering("export", "model.MLIR").out
    assert "not text" in lowering("export", MODEL, "--portable=1.15.0", "-oa.MLIR", status=2).err


BACK_ENDS = """
import lowering

class Only(lowering.Backend):
    claims = [lowering.Claim("aten.upsample_bilinear2d.vec")]

made, number = Only(), 3

def make():
    return Only()
"""


def test_a_back_end_is_found_by_its_file_or_its_module(lowering):
    Path("my_back_ends.py").write_text(BACK_ENDS)
    lowering("export", MODEL, "-o", "program")
    for name in (".py:Only", ".py:made", ".py:make", ":Only"):
        text = lowering("export", "program", "--target", f"my_back_ends{name}").out
        assert set(re.findall(r'composite "(.*?)"', text)) == {"aten.upsample_bilinear2d.vec"}
    for name, words in [
        (".py:other", "does not define 'other'"),
        (".py:number", "to give a lowering.Backend"),
        (".py", "file.py:name"),
        ("_absent:Only", "cannot import"),
    ]:
        assert words in lowering("check-backend", f"my_back_ends{name}", status=1).err


def test_a_family_of_cpus_is_a_target(lowering):
    lowering("compile", MODEL, "--target", "x86-64-v3", "-o", "fleet")
    target = json.loads(Path("fleet/manifest.json").read_text())["model"]["library"]["target"]
    assert target["chip"] == "x86-64-v3"
