"""The runtime for GPUs, on a stand-in driver."""

import os
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from codegen.cuda import stand_in
from torch import nn
from torch.testing import assert_close

import lowering
from lowering.execution import gpu

OUT_OF_MEMORY, INVALID_VALUE, NO_DEVICE, ILLEGAL_ADDRESS = 2, 1, 100, 700


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    return stand_in.build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def device(driver_library, monkeypatch):
    device = stand_in.StandIn(driver_library, monkeypatch)
    yield device
    device.reset()


class Layers(nn.Module):
    """It has weights to prepare, an arena, and a result that is only copied."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Linear(8, 24), nn.Linear(24, 24), nn.Linear(24, 4)

    def forward(self, x):
        return self.third(self.second(self.first(x).relu()).softmax(-1)), x.clone()


@pytest.fixture(scope="module")
def layers():
    torch.manual_seed(0)
    model = Layers().eval()
    return model, lowering.export(model, (torch.randn(5, 8),))


@pytest.fixture(scope="module")
def lookup():
    model = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 4)).eval()
    length = {0: torch.export.Dim("length")}
    return model, lowering.export(model, (torch.arange(3),), dynamic_shapes=[length])


def collatz(x):
    steps = torch.zeros((), dtype=torch.int64)
    return torch.while_loop(
        lambda x, n: x.sum() > 1,
        lambda x, n: (torch.where(x % 2 == 0, x // 2, 3 * x + 1), n + 1),
        (x, steps),
    )


@pytest.fixture(scope="module")
def searching():
    return lowering.export(collatz, (torch.tensor([6]),))


def calls(device):
    return Counter(line.split()[0] for line in device.take_trace())


@pytest.mark.one_in(2)
def test_a_static_program_is_replayed_as_a_graph(device, layers):
    model, program = layers
    fast, inputs = device.compile(program), [torch.randn(5, 8) for _ in range(4)]
    results, counts = [], []
    for x in inputs:
        device.allocated.clear()
        results.append(fast(x))
        counts.append(calls(device))
    assert_close(results, [model(x) for x in inputs])

    first, second, *_, last = counts
    assert first["cuLaunchKernel"] == first["ran"] == last["ran"] >= 4
    assert (second["cuGraphInstantiateWithFlags"], second["cuLaunchKernel"]) == (1, 0)
    assert last["cuGraphLaunch"] == 1
    assert not {"cuLaunchKernel", "cuStreamSynchronize", "cuGraphCreate"} & {*last}
    # Only the nodes that touch the input or a result have moved, and only results are allocated.
    assert last["cuGraphExecKernelNodeSetParams_v2"] < last["ran"]
    assert sorted(device.allocated) == [5 * 4 * 4, 5 * 8 * 4]


def test_a_refused_update_falls_back_to_launches(device, layers):
    model, program = layers
    fast, inputs = device.compile(program), [torch.randn(5, 8) for _ in range(4)]
    device.set("cuGraphExecKernelNodeSetParams_v2", INVALID_VALUE)
    assert_close([fast(x) for x in inputs], [model(x) for x in inputs])
    assert calls(device)["cuGraphLaunch"] == fast._main.count_replays() == 1


def test_work_goes_to_the_current_stream(device, layers):
    model, program = layers
    fast, x = device.compile(program), torch.randn(5, 8)
    for device.stream in (7, 9, 7, 9, 7):
        assert_close(fast(x), model(x))
        ran = [line for line in device.take_trace() if line.startswith("ran ")]
        assert {line.split()[-1] for line in ran} == {str(device.stream)}
    constants = [constant.data_ptr() for constant in fast._main.constants]
    assert sorted(device.lent) == sorted((at, stream) for at in constants for stream in (7, 9))


def test_many_threads_share_a_stream(device, layers):
    model, program = layers
    fast, inputs = device.compile(program), torch.randn(24, 5, 8)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), [model(x) for x in inputs])


def test_arguments_are_copied_only_if_kernels_cannot_read_them(device, layers):
    model, program = layers
    fast, x = device.compile(program), torch.randn(5, 8)
    assert fast._library.dense(x) is x
    for odd in (torch.randn(41)[1:].view(5, 8), torch.randn(8, 5).T):
        assert_close(fast(odd), model(odd))


def test_dynamic_sizes_and_checks(device, lookup):
    model, program = lookup
    fast = device.compile(program)
    for length in (3, 70, 3, 1, 70, 3, *range(1, 12), 3):
        ids = torch.randint(10, (length,))
        assert_close(fast(ids), model(ids))
    for _ in range(3):
        with pytest.raises(lowering.CheckError, match="out of"):
            fast(torch.tensor([1, 10, 2]))
    device.take_trace()
    assert_close(fast(torch.arange(3)), model(torch.arange(3)))
    # The check does not split the call.
    counts = calls(device)
    assert counts["cuGraphLaunch"] == counts["cuStreamSynchronize"] == 1


def test_control_flow_waits_for_its_conditions(device, searching):
    fast = device.compile(searching)
    assert [fast(torch.tensor([start]))[1].item() for start in (6, 1, 27, 6)] == [8, 0, 111, 8]
    assert not calls(device)["cuGraphLaunch"]


def test_a_loop_with_more_checks_and_steps_than_are_held_at_once(device):
    def pick(table, ids):
        return lowering.loop_for(len(ids), lambda i: table[ids[i][None]] * 2, ())

    table, ids = torch.randn(4), torch.randint(4, (2100,))
    fast = device.compile(lowering.export(pick, (table, ids)))
    assert_close(fast(table, ids), table[ids] * 2)
    for position in (5, 2099):
        with pytest.raises(lowering.CheckError):
            fast(table, ids.index_fill(0, torch.tensor(position), 4))


LITERAL = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %scales = stablehlo.constant dense<[1.0, 2.0, 3.0, 5.0]> : tensor<4xf32>
  %scaled = stablehlo.multiply %x, %scales : tensor<4xf32>
  return %scaled : tensor<4xf32>
}
"""


def test_a_literal_is_uploaded_once(device, tmp_path):
    (tmp_path / "scale.mlir").write_text(LITERAL)
    fast = device.compile(tmp_path / "scale.mlir")
    assert [fast(torch.ones(4)).tolist() for _ in range(2)] == [[1, 2, 3, 5]] * 2
    assert calls(device)["cuMemcpyHtoDAsync_v2"] == 1


def test_a_caller_may_capture_a_call(device, layers, lookup, searching):
    model, program = layers
    fast, x = device.compile(program), torch.randn(5, 8)
    refusing = {
        "checks values": (device.compile(lookup[1]), torch.arange(3)),
        "control flow": (device.compile(searching), torch.tensor([6])),
    }
    for other, argument in (*refusing.values(), (fast, x), (fast, x)):
        other(argument)
    device.set("capturing", 1)
    device.allocated.clear()
    device.take_trace()
    assert_close(fast(x), model(x))
    # The arena is not the one that later calls use.
    assert len(device.allocated) == 3
    assert not calls(device)["cuGraphLaunch"]
    for reason, (other, argument) in refusing.items():
        with pytest.raises(lowering.ToolError, match=f"cannot be captured.*{reason}"):
            other(argument)
    device.set("capturing", 0)
    constant = weakref.ref(fast._main.constants[0])
    fast.update_weights(model.state_dict())
    assert constant() is not None


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += self.linear(x)
        return self.total * torch.tensor([1.0, 2, 3, 5])


def test_state_new_weights_and_saving(device, tmp_path):
    model, x = Running().eval().requires_grad_(False), torch.randn(4)
    program = lowering.export(model, (x,))
    fast = device.compile(program)
    for _ in range(3):
        assert_close(fast(x), model(x))
    model.linear.weight.mul_(2)
    fast.update_weights({**program.weights, **model.state_dict()})
    fast.save(tmp_path / "model")
    loaded, expected = lowering.load(tmp_path / "model"), model(x)
    device.stream, old = 7, fast.state._values["total"].data_ptr()
    assert_close([fast(x), loaded(x)], [expected, expected])
    assert (old, 7) in device.lent
    assert lowering.verify(model, (x,), target="cuda")
    device.set("capturing", 1)
    with pytest.raises(lowering.UnsupportedError, match=r"captured.*its state 'total' moves"):
        fast(x)


def test_compiling_and_saving_need_no_gpu(layers, tmp_path, monkeypatch, request):
    model, program = layers
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "_DRIVER", b"libcuda-absent.so")
        patch.setattr(gpu, "_open", gpu.Gpu)
        fast, x = lowering.compile(program, target="cuda"), torch.randn(5, 8)
        fast.save(tmp_path / "model")
        with pytest.raises(lowering.UnsupportedError, match=r"driver is not installed.*cuda-sim"):
            fast(x)
        with pytest.raises(lowering.FormatError, match="driver is not installed"):
            lowering.load(tmp_path / "model")
    request.getfixturevalue("device").compile(program)
    assert_close(lowering.load(tmp_path / "model")(x), model(x))


@pytest.mark.parametrize(
    ("chip", "has_cubins", "expected"),
    [
        (80, True, "sm_80"),
        (89, True, "sm_80"),
        (90, True, "sm_90"),
        (120, True, "compute_80"),
        (90, False, "compute_80"),
    ],
)
def test_the_best_image_is_loaded(device, layers, chip, has_cubins, expected):
    model, program = layers
    device.set("chip", chip)
    device.set("no cubins", not has_cubins)
    fast, x = device.compile(program), torch.randn(5, 8)
    assert_close(fast(x), model(x))
    loads = {line for line in device.take_trace() if line.startswith("cuModuleLoadData")}
    assert {line for line in loads if "refused" not in line} == {f"cuModuleLoadData {expected}"}


def test_a_kernel_asks_for_much_shared_memory(device):
    a, b = torch.randn(64, 200), torch.randn(200, 64)
    program = lowering.export(torch.matmul, (a, b))
    (kernel,) = device.compile(program).kernels
    fields = {"rows": 64, "columns": 64, "depth": 64, "warps_down": 2, "warps_across": 2}
    schedules = lowering.Schedules().changed(kernel, **fields, splits=2)
    assert_close(device.compile(program, schedules=schedules)(a, b), a @ b, rtol=0, atol=1e-4)
    assert calls(device)["cuFuncSetAttribute"] == 1


@pytest.mark.parametrize(
    ("setting", "chip", "message"),
    [
        (("chip", 75), "sm_80", r"built for sm_80 and cuda:0 \(Stand-in\) is only sm_75.*'cpu'"),
        (("chip", 86), "sm_90", r"is only sm_86; compile with CudaBackend\(chip='sm_80'\)"),
        (("cuInit", NO_DEVICE), "sm_80", "cuInit with error 100: no device"),
    ],
)
def test_an_unfit_gpu(device, layers, setting, chip, message):
    device.set(*setting)
    with pytest.raises(lowering.UnsupportedError, match=message):
        device.compile(layers[1], chip)(torch.randn(5, 8))


def test_a_pytorch_without_cuda(device, layers, monkeypatch):
    monkeypatch.setattr(gpu, "_current_index", lambda: None)
    with pytest.raises(lowering.UnsupportedError, match="install a build of it for CUDA"):
        device.compile(layers[1])(torch.randn(5, 8))


def test_a_tensor_on_another_device(device, layers):
    fast, x = device.compile(layers[1]), torch.randn(5, 8)
    fast.device = fast._shortcut._device = torch.device("cuda", 0)
    for call in (lambda: fast(x), lambda: fast(x=x), lambda: fast(x.numpy())):
        with pytest.raises(lowering.ArgumentError, match=r"'x'.* on device cuda:0, got cpu; move"):
            call()


def test_failures_leave_the_model_working(device, layers):
    model, program = layers
    fast, x = device.compile(program), torch.randn(5, 8)
    device.set("cuModuleLoadData", OUT_OF_MEMORY)
    with pytest.raises(MemoryError, match=r"Stand-in\) ran out of memory.*cuModuleLoadData"):
        fast(x)
    device.set("cuModuleLoadData", 0)
    device.set("cuLaunchKernel", ILLEGAL_ADDRESS)
    with pytest.raises(lowering.ToolError, match="cuLaunchKernel with error 700"):
        fast(x)
    device.set("cuLaunchKernel", 0)
    device.has_memory = False
    with pytest.raises(MemoryError, match=r"ran out of memory.*CUDA out of memory"):
        fast(x)
    device.has_memory = True
    assert_close(fast(x), model(x))


def test_a_dropped_model_is_released_later_so_that_no_capture_is_ruined(device, lookup):
    def use():
        fast = device.compile(lookup[1])
        for _ in range(2):
            fast(torch.arange(3))
        return fast

    fast = use()
    with_one = device.count_live_objects()
    device.take_trace()
    del fast
    assert (device.count_live_objects(), device.take_trace()) == (with_one, [])
    _another = use()
    assert device.count_live_objects() == with_one


def test_a_forked_child_is_told_to_spawn(device, layers):
    fast = device.compile(layers[1])
    if (child := os.fork()) == 0:
        try:
            fast(torch.randn(5, 8))
        except lowering.ToolError as error:
            os._exit("'spawn'" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
