"""`lowering.compile` from end to end. What the generated code computes is tested elsewhere."""

import pytest
import torch
from execution.c_libraries import FOREIGN
from execution.test_memory import resident_bytes
from torch import nn
from torch.testing import assert_close

import lowering


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.head = nn.Linear(8, 10, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.rand(10), persistent=False)
        self.constant = torch.rand(10)

    def forward(self, ids, *, shift):
        hidden = self.embed(ids) + shift
        return {"scores": self.head(hidden) * self.scale + self.constant, "hidden": (hidden,)}


IDS, SHIFT = torch.tensor([1, 9, 4]), torch.linspace(-1, 1, 8)


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().eval()
    shapes = {"ids": {0: torch.export.Dim("length", max=100)}, "shift": None}
    return model, lowering.compile(model, (IDS,), {"shift": SHIFT}, dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def linear():
    model, x = nn.Linear(4, 3).eval(), torch.randn(2, 4)
    return model, x, lowering.export(model, (x,))


@pytest.mark.parametrize("length", [2, 3, 41])
def test_a_call_has_the_models_signature(tagger, length):
    model, fast = tagger
    ids = torch.randint(10, (length,))
    assert_close(fast(shift=SHIFT, ids=ids), model(ids, shift=SHIFT))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((IDS,), {}, "missing argument 'shift'"),
        ((IDS, SHIFT), {}, "2 positional"),
        ((IDS.float(),), {"shift": SHIFT}, "'ids'.*int64"),
        ((IDS,), {"shift": SHIFT[1:]}, "'shift'.*8"),
        ((IDS.repeat(40),), {"shift": SHIFT}, "'ids'.*100"),
    ],
)
def test_a_wrong_call_names_the_argument(tagger, args, kwargs, message):
    with pytest.raises(lowering.ArgumentError, match=message):
        tagger[1](*args, **kwargs)


@pytest.mark.parametrize("bad_id", [10, -1, 1 << 40])
def test_a_bad_token_id_raises_and_the_next_call_works(tagger, bad_id):
    model, fast = tagger
    with pytest.raises(lowering.CheckError):
        fast(torch.tensor([0, bad_id]), shift=SHIFT)
    assert_close(fast(IDS, shift=SHIFT), model(IDS, shift=SHIFT))


@pytest.mark.one_in(2)
def test_100_000_calls_do_not_grow_the_process(tagger):
    _, fast = tagger
    batches = [IDS, IDS.numpy(), torch.arange(10)]

    def call(times):
        for iteration in range(times):
            fast(batches[iteration % 3], shift=SHIFT)

    call(1000)
    before = resident_bytes()
    call(100_000)
    # The smallest leak, of 16 bytes a call, would be more.
    assert resident_bytes() - before < 2**20


def test_a_saved_model_takes_a_new_state_dict(tagger, tmp_path):
    model, fast = tagger
    fast.save(tmp_path)
    loaded = lowering.load(tmp_path, threads=1)
    assert_close(loaded(IDS, shift=SHIFT), model(IDS, shift=SHIFT))
    assert loaded.kernels == fast.kernels != []

    retrained = Tagger().eval()
    retrained.scale, retrained.constant = model.scale, model.constant
    loaded.update_weights(retrained.state_dict())
    assert_close(loaded(IDS, shift=SHIFT), retrained(IDS, shift=SHIFT))


def test_a_program_compiles_with_no_compiler_on_the_path(linear, tmp_path, monkeypatch):
    model, x, program = linear
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_close(lowering.compile(program)(x), model(x))


def test_weights_are_read_at_compile_time():
    weight, x = torch.randn(4), torch.randn(4)
    expected, fast = x * weight, lowering.compile(lambda x: x * weight, (x,))
    weight.zero_()
    assert_close(fast(x), expected)


def test_another_architecture_is_built_but_not_run(linear, tmp_path):
    _, x, program = linear
    fast = lowering.compile(program, target=FOREIGN)
    fast.save(tmp_path)
    elf_machine = int.from_bytes((tmp_path / "model.so").read_bytes()[18:20], "little")
    assert elf_machine == {"aarch64": 183, "x86_64": 62}[FOREIGN.triple.split("-")[0]]
    with pytest.raises(lowering.UnsupportedError, match="cannot run here"):
        fast(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "unknown target 'tpu'"),
        ({"threads": 0}, "threads"),
        ({"threads": 2.0}, "threads"),
        ({"preserve": []}, "fixed at export"),
        ({"dynamic_shapes": ({},)}, "fixed at export"),
        ({"args": (torch.zeros(9),)}, "'input'"),
    ],
)
def test_bad_options_are_refused(linear, options, message):
    with pytest.raises(lowering.ArgumentError, match=message):
        lowering.compile(linear[2], **options)
