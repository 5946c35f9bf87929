"""Artifacts under examples/run_artifact.c, on this machine and under qemu."""

import ctypes
import itertools
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from narrow_cases import Convolutions, Halves, Linears, WeightsAlone
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.codegen.toolchain import runtime_folder
from lowering.execution.postfix import to_postfix
from lowering.support import formula

EXAMPLE = Path(__file__).parents[2] / "examples/run_artifact.c"
STRICT = ["-Wall", "-Wextra", "-Werror"]


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(9, 16), nn.Linear(16, 5)
        self.register_buffer("total", torch.ones(5))

    def forward(self, ids, scales):
        rows = self.linear(self.table(ids)) * scales[::2, None]
        self.total += rows.sum(0)
        return rows + self.total, ids[ids > 3]


class Layers(nn.Module):
    """Has a kernel of each kind."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.GroupNorm(4, 32)),
            *(nn.Conv2d(32, 32, 3, groups=32), nn.MaxPool2d(2), nn.ConvTranspose2d(32, 8, 2, 2)),
        )
        self.tokens = nn.TransformerEncoderLayer(24, 2, 40, activation="gelu", batch_first=True)

    def forward(self, x):
        resized = F.interpolate(self.image(x), (11, 24), mode="bicubic")
        tokens = self.tokens(resized.flatten(1, 2))
        return tokens, tokens.softmax(-1).sort().values, tokens.sin().cumsum(1), x.half()


def build(folder, output, compiler="cc", runtime=None, source=EXAMPLE):
    runtime = runtime or [runtime_folder() / "liblowering-runtime.a"]
    includes = ["-I", folder, "-I", runtime_folder()]
    command = [compiler, *STRICT, *includes, source, *runtime, "-lstdc++", "-lm", "-o", output]
    subprocess.run(command, check=True)
    return output


def run(command, folder, *inputs):
    words = []
    for number, x in enumerate(inputs):
        (file := folder.parent / f"input{number}").write_bytes(x.numpy().tobytes())
        words.append(f"{file}:{'x'.join(map(str, x.shape))}")
    return subprocess.run([*command, folder, *words], capture_output=True)


def assert_results(process, expected, **tolerances):
    assert process.returncode == 0, process.stderr
    shapes = [[int(n) for n in line.split()[1:]] for line in process.stderr.splitlines()]
    assert shapes == [list(x.shape) for x in expected]
    parts = torch.frombuffer(bytearray(process.stdout), dtype=torch.uint8)
    parts = parts.split([x.nbytes for x in expected])
    for part, x in zip(parts, expected, strict=True):
        assert_close(part.clone().view(x.dtype).view(x.shape), x, **tolerances)


def assert_refused(process, words):
    assert (process.returncode, words in process.stderr.decode()) == (1, True), process.stderr


@torch.no_grad()
def test_a_program_runs_checks_and_takes_new_weights(tmp_path):
    model, folder, length = Lookup(), tmp_path / 'mon "modèle"', Dim("length", min=2, max=6)
    ids, scales = torch.tensor([8, 1, 4, 7]), torch.randn(8)
    shapes = {0: length}, {0: 2 * length}
    fast = lowering.compile(model, (ids[:3], scales[:6]), dynamic_shapes=shapes)
    fast.save(folder)
    program = [build(folder, tmp_path / "program")]
    assert_results(run(program, folder, ids, scales), model(ids, scales))
    assert_refused(run(program, folder, ids + 1, scales), "test_from_c.py")
    assert_refused(run(program, folder, ids, scales[:6]), "scales.shape[0] == (2*ids.shape[0])")
    assert_refused(run(program, folder, ids[:1], scales[:2]), "2 <= ids.shape[0] <= 6")
    assert_refused(run(program, folder, ids[None], scales), "input 'ids': expected rank 1, got 2")

    model = Lookup()
    fast.update_weights(model.state_dict())
    fast.save(folder)
    assert_results(run(program, folder, ids, scales), model(ids, scales))
    for name in ("model.so", "constants.safetensors", "manifest.json"):
        whole = (folder / name).read_bytes()
        for damaged in (whole[:20], whole[:-1] + b"?")[: 1 if "json" in name else 2]:
            (folder / name).write_bytes(damaged)
            assert_refused(run(program, folder, ids, scales), "it is damaged")
        (folder / name).write_bytes(whole)


def test_inputs_have_pythons_order_and_results_the_models_names(tmp_path):
    def model(ids, mask, kinds):
        return {"hidden": ids * mask, "pooled": ids - kinds}

    ids, mask, kinds = torch.arange(9).view(3, 3)
    keywords = {"kinds": kinds.clone(), "ids": ids.clone(), "mask": mask.clone()}
    lowering.compile(model, (), keywords).save(folder := tmp_path / "artifact")
    process = run([build(folder, tmp_path / "program")], folder, ids, mask, kinds)
    assert_results(process, list(model(ids, mask, kinds).values()))
    assert process.stderr.splitlines() == [b"hidden: 3", b"pooled: 3"]


def test_tensors_are_row_major_whatever_the_examples_were(tmp_path):
    def model(image, volume):
        return image + 1, volume * 2

    image, volume = torch.randn(2, 3, 4, 5), torch.arange(48, dtype=torch.uint8).view(1, 2, 2, 3, 4)
    examples = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in (image, volume)]
    sizes = {1: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None
    lowering.compile(model, examples, dynamic_shapes=sizes).save(folder := tmp_path / "artifact")
    process = run([build(folder, tmp_path / "program")], folder, image, volume)
    assert_results(process, model(image, volume))


@pytest.mark.outside
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")
@torch.no_grad()
def test_aarch64_code_matches_eager(tmp_path):
    torch.manual_seed(0)
    model, x, folder = Layers().eval(), torch.randn(1, 3, 22, 27), tmp_path / "artifact"
    target = lowering.Target("aarch64-linux-gnu", "neoverse-n1", "+neon")
    lowering.compile(model, (x,), target=target).save(folder)
    sources = sorted(runtime_folder().rglob("*.cpp"))
    program = build(folder, tmp_path / "program", "aarch64-linux-gnu-gcc", sources)
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    assert_results(run([*qemu, "neoverse-n1", program], folder, x), model(x), rtol=1e-4, atol=1e-4)
    assert_refused(run([*qemu, "cortex-a53", program], folder, x), "lacks: dotprod")
    assert_refused(run([build(folder, tmp_path / "here")], folder, x), "built for aarch64")


@pytest.mark.outside
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")
@pytest.mark.parametrize(
    ("chip", "emulated", "dot"),
    [("cortex-a53", "cortex-a53", 2), ("neoverse-n1", "neoverse-n1", 4), ("cortex-a76", "max", 8)],
)
def test_aarch64s_dot_instructions_match_eager(chip, emulated, dot, tmp_path):
    torch.manual_seed(0)
    target = lowering.Target("aarch64-linux-gnu", chip, "+i8mm" if dot == 8 else "")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", emulated]
    runtime = tmp_path / "runtime.o"
    sources = sorted(runtime_folder().rglob("*.cpp"))
    command = ["aarch64-linux-gnu-g++", "-r", "-I", runtime_folder(), *sources, "-o", runtime]
    subprocess.run(command, check=True)
    for model, size, tolerance in [
        (Linears(), 13, 0),
        (Linears(), 1, 0),
        (Convolutions(), 11, 0),
        (WeightsAlone(), 13, 1e-4),
        (Halves(torch.float16), 13, 2e-3),
    ]:
        args, folder = model.example(size), tmp_path / "artifact"
        fast = lowering.compile(model, args, target=target)
        fast.save(folder)
        program = build(folder, tmp_path / "program", "aarch64-linux-gnu-gcc", [runtime])
        process = run([*qemu, program], folder, *args)
        assert_results(process, model(*args), rtol=tolerance, atol=tolerance)
        if isinstance(model, Convolutions):
            assert dot in [kernel.schedule.get("dot") for kernel in fast.kernels]


FORMULAS = [
    "a % (b - 3) == 1 or not a // -b < -1",
    "b != 3 and a / (b - 3) >= 1.5",
    "0 <= max(a, b, 4) - min(a, 2 * b) < 3",
    "ceil(a / b) ** 2 > (abs(b - a) if a > 2 else floor(sqrt(b)))",
    "round(a * 0.5) == trunc((b - 4) / 2) + int(float(3 << a >> b))",
]


def test_c_judges_sizes_as_python_does(tmp_path):
    (source := tmp_path / "holds.cpp").write_text("""
        #include "c/Inputs.cpp"
        extern "C" bool judge(const char *postfix) { return holds(postfix, nullptr); }""")
    command = ["c++", "-shared", "-fPIC", "-I", runtime_folder(), source, "-o", tmp_path / "so"]
    subprocess.run(command, check=True)
    judge = ctypes.CDLL(tmp_path / "so").judge
    judge.restype = ctypes.c_bool
    for text in FORMULAS:
        answers = set()
        for a, b in itertools.product(range(8), repeat=2):
            answers.add(expected := bool(formula.evaluate(text, {"a": a, "b": b})))
            assert judge(to_postfix(text, {"a": f"#{a}", "b": f"#{b}"}).encode()) == expected
        assert answers == {False, True}


def test_a_child_can_call_while_its_parents_thread_has_the_state(tmp_path):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(100_000))

        def forward(self, x):
            return self.total.add_(x).sum()

    lowering.compile(Sum(), (torch.tensor(1.0),)).save(folder := tmp_path / "sum")
    source = Path(__file__).parent / "libraries/forking.c"
    subprocess.run([build(folder, tmp_path / "forking", source=source), folder], check=True)
