"""What `Program.explain` says, in its three formats."""

import base64
import hashlib
import json
from html.parser import HTMLParser

import pytest
import torch
import torch.nn.functional as F
from op_cases import rand
from torch import nn

import lowering
from lowering.api.program import Program
from lowering.program.data import load_program


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.gain = nn.Parameter(rand(8, 1, 1))

    def forward(self, image):
        features = F.gelu(self.conv(image))
        _unused = features.sin()
        large = F.interpolate(features, scale_factor=2.0, mode="bilinear")
        return large * self.gain.exp(), torch.diff(image)


@pytest.fixture(scope="module")
def program():
    return lowering.export(Model().eval(), (rand(1, 3, 6, 6),))


def ops_of(program):
    return {op["node"]: op for op in json.loads(program.explain("json"))["ops"]}


@pytest.fixture(scope="module")
def ops(program):
    return ops_of(program)


def test_each_op_has_its_outcome_and_place(ops):
    assert {node: op["outcome"] for node, op in ops.items()} == {
        "conv2d": "lowered",
        "gelu": "preserved",
        "sin": "removed",
        "upsample_bilinear2d": "preserved",
        "exp": "lowered",
        "mul": "lowered",
        "diff": "decomposed",
    }
    assert (ops["conv2d"]["module"], ops["conv2d"]["file"]) == ("conv", __file__)
    assert ops["conv2d"]["stablehlo"]["convolution"] == 1
    assert ops["gelu"]["composite"] == "aten.gelu.default"
    assert "aten.sub.Tensor" in ops["diff"]["into"] and ops["diff"]["rule"]


def test_the_kernels_are_those_that_compile_makes(program, ops):
    named = {kernel for op in ops.values() for kernel in op["kernels"]}
    assert named == {kernel.name for kernel in lowering.compile(program).kernels}
    (fused,) = ops["gelu"]["kernels"]
    assert fused.startswith("conv3x3") and fused in ops["conv2d"]["kernels"]
    assert [name.split("_")[0] for name in ops["upsample_bilinear2d"]["kernels"]] == ["resize"]


def test_work_on_weights_is_told_from_work_in_a_call(ops):
    assert (ops["exp"]["kernels"], len(ops["exp"]["prepare_kernels"])) == ([], 1)
    assert (ops["sin"]["kernels"], ops["sin"]["prepare_kernels"]) == ([], [])


def test_the_table_has_a_row_for_each_op(program, ops):
    table = program.explain()
    rows = {line.split(" ")[0]: line for line in table.splitlines()}
    for node, op in ops.items():
        first_kernel = [*op["kernels"], *op["prepare_kernels"], "none"][0]
        assert all(word in rows[node] for word in (op["op"], op["outcome"], first_kernel))
    assert "(once)" in rows["exp"] and "aten.sub.Tensor" in table


def test_a_saved_program_explains_the_same(program, tmp_path):
    program.save(tmp_path)
    without_folders = program.explain("html").replace(__file__, "test_explain.py")
    assert lowering.export(tmp_path).explain("html") == without_folders


def test_an_inlined_op_is_no_longer_preserved(program):
    ops = ops_of(program.inline(keep=["aten.upsample_bilinear2d"]))
    assert (ops["gelu"]["outcome"], ops["gelu"]["composite"]) == ("lowered", None)
    assert "composite" not in ops["gelu"]["stablehlo"] and ops["gelu"]["kernels"]
    assert ops["upsample_bilinear2d"]["outcome"] == "preserved"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x.softmax(0))


def test_ops_in_repeated_modules_have_their_own_kernels():
    model = nn.Sequential(Block(), Block(), nn.Tanh())
    program = lowering.export(model, (rand(4, 8),), preserve=[*lowering.DEFAULT_PRESERVE, Block])
    assert str(program).count("private @module.Block") == 1
    ops = ops_of(program)
    assert [name.split("_")[0] for name in ops["linear_1"]["kernels"]] == ["matmul"]
    assert ops["linear_1"]["kernels"] == ops["tanh"]["kernels"] != ops["linear"]["kernels"]
    assert len(ops["linear"]["kernels"]) == 1
    named = {kernel for op in ops.values() for kernel in op["kernels"]}
    assert named == {kernel.name for kernel in lowering.compile(program).kernels}
    assert "inside module.Block" in program.explain()
    assert ops_of(program.inline())["linear_1"]["stablehlo"] == ops["linear"]["stablehlo"]


class Declined(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())
        self.conv = nn.Conv2d(4, 4, 3, stride=2)

    def forward(self, x, image):
        whole = x.int()
        return self.blocks(x), x.softmax(1), whole @ whole.view(8, 4), self.conv(image)


def test_an_op_that_gets_no_fast_kernel_has_the_reason():
    preserve = [*lowering.DEFAULT_PRESERVE, Block]
    program = lowering.export(Declined(), (rand(4, 8), rand(1, 4, 9, 9)), preserve=preserve)
    axis = "the kernel works along the last dimension, and this has dim=0 for the shape (4, 8)"
    reasons = {node: op["declined"] for node, op in ops_of(program).items() if op["declined"]}
    assert reasons == {
        "softmax": [axis],
        "softmax_1": [axis],
        "matmul": ["the tiled kernel computes in float32, and this is int32"],
        "conv2d": ["Winograd's method takes stride=1, and this has stride=(2, 2)"],
    }
    table = program.explain()
    assert table.count("declined [1]") == 2 and table.count(axis) == 1
    assert f"[1] A faster kernel was declined: {axis}." in table
    assert sum(axis in text for _, text in Page(program.explain("html")).texts) == 2


@torch.library.custom_op("explained::in_numpy", mutates_args=())
def in_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 2)


in_numpy.register_fake(torch.empty_like)


def test_a_program_that_the_back_end_refuses_is_explained_without_kernels():
    with pytest.warns(UserWarning, match="custom_call"):
        program = lowering.export(lambda x: in_numpy(x).relu(), (rand(3),))
    report = json.loads(program.explain("json"))
    assert "has no kernel for this stablehlo.custom_call" in report["backend_error"]
    outcomes = [(op["outcome"], op["kernels"]) for op in report["ops"]]
    assert outcomes == [("preserved", None), ("lowered", None)]
    table = program.explain()
    assert "Kernel" not in table.splitlines()[0] and "as stablehlo.custom_call" in table
    assert f"Note: {report['notes'][0]}" in table


@pytest.mark.parametrize("format", ["table", "json", "html"])
def test_without_the_back_end_it_says_why(program, format, monkeypatch, tmp_path):
    monkeypatch.setenv("LOWERING_TOOLS_DIR", str(tmp_path))
    text = program.explain(format)
    assert "lowering-opt is not in" in text and "aten.gelu.default" in text
    assert "no kernel holds" not in text and "conv3x3" not in text


def test_an_unknown_format_is_refused(program):
    with pytest.raises(lowering.ArgumentError, match="'table', 'json', 'html', got 'pdf'"):
        program.explain("pdf")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.tags[-1][0], data))

    def having(self, name):
        return [(tag, attributes) for tag, attributes in self.tags if name in attributes]


def test_the_page_draws_the_graph_and_loads_nothing(program, ops):
    text = program.explain("html")
    page = Page(text)
    _, *names = (data for tag, data in page.texts if tag == "title")
    assert names == ["image", *ops]
    edges = {
        (names[int(edge["data-from"])], names[int(edge["data-to"])])
        for _, edge in page.having("data-from")
    }
    assert edges == {
        *(("image", "conv2d"), ("image", "diff"), ("conv2d", "gelu"), ("gelu", "sin")),
        *(("gelu", "upsample_bilinear2d"), ("upsample_bilinear2d", "mul"), ("exp", "mul")),
    }
    assert not page.having("src") and not page.having("href") and "://" not in text

    # A browser runs only what the policy lists.
    [(_, policy)] = page.having("http-equiv")
    for kind in ("style", "script"):
        (code,) = (data for tag, data in page.texts if tag == kind)
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        assert f"{kind}-src 'sha256-{digest}'" in policy["content"]


@pytest.mark.parametrize("format", ["table", "json", "html"])
def test_a_model_without_ops_is_explained(format):
    text = lowering.export(lambda x: x, (rand(2),)).explain(format)
    assert "0 ops" in text or json.loads(text)["ops"] == []


def one_layer(name):
    model = nn.Sequential()
    model.add_module(name, nn.Softmax(0))
    return lowering.export(model, (rand(2),))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</script><img src=x onerror=alert(1)>", None),
        ('" onclick="x" {{ 7 * 7 }} &amp; loc("\\', None),
        ("a\n\x1b[2J\u202eé", r"a\n\x1b[2J\u202eé"),
    ],
)
def test_names_stay_text(name, shown):
    program = one_layer(name)
    (op,) = ops_of(program).values()
    assert op["module"] == name and op["kernels"]
    assert (shown or name) in program.explain()

    page, plain = Page(program.explain("html")), Page(one_layer("plain").explain("html"))
    assert page.tags == plain.tags
    assert (shown or name) in [data.strip() for _, data in page.texts]


def test_a_vendors_program_has_no_kernels(tmp_path):
    program = lowering.export(torch.nn.GELU(), (torch.ones(2, 4),))
    program.for_target("tenstorrent").save(tmp_path / "saved")
    found = json.loads(Program.of(load_program(tmp_path / "saved")).explain("json"))
    assert [op["kernels"] for op in found["ops"]] == [None]
    assert "'tenstorrent' chooses its own" in found["backend_error"]
    assert json.loads(program.for_target("cpu").explain("json"))["ops"][0]["kernels"]
