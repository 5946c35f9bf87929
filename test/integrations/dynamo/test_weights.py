"""Packed weights are never stale, and never packed again without need."""

import copy
import ctypes
import gc
import weakref

import torch
from torch import nn
from torch.testing import assert_close


def make():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout2d(), nn.Dropout()
    ).eval()


@torch.no_grad()
def test_every_kind_of_update_is_noticed(spy):
    model, x = make(), torch.randn(2, 3, 6, 6)
    conv, norm = model[0], model[1]
    array, address = conv.weight.detach().numpy(), conv.bias.data_ptr()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    conv.weight.grad = torch.randn_like(conv.weight)
    updates = [
        lambda: None,
        lambda: conv.weight.mul_(2),
        lambda: conv.weight.data.add_(0.5),
        lambda: conv.weight.data.copy_(conv.weight.flip(0)),
        lambda: array.__setitem__((7, 2, 2, 2), 9.0),
        lambda: ctypes.memset(address, 0, 32),
        lambda: norm.running_var.data.mul_(3),
        optimizer.step,
        lambda: model.load_state_dict(make().state_dict()),
        lambda: setattr(conv.weight, "data", torch.randn(8, 3, 3, 3)),
        lambda: setattr(conv, "weight", nn.Parameter(torch.randn(8, 3, 3, 3))),
        lambda: model.load_state_dict(make().state_dict(), assign=True),
    ]
    fast = torch.compile(model, backend="lowering")
    packings, before = 0, None
    for count, update in enumerate(updates, 1):
        update()
        # Only the filter is packed. The other weights are read in place.
        packings += before is None or not torch.equal(before, conv.weight)
        before = conv.weight.clone()
        for _ in range(2):
            assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
        assert (spy.packings, len(spy.runs)) == (packings, 2 * count)
    assert len(spy.programs) == 1


@torch.inference_mode()
def test_instances_share_code_and_keep_their_own_weights(spy):
    models, x = [make(), make()], torch.randn(2, 3, 6, 6)
    fast = torch.compile(lambda model, x: model(x), backend="lowering")
    for index in (0, 1, 0, 1):
        assert_close(fast(models[index], x), models[index](x))
    assert (len(spy.programs), spy.packings, len(spy.runs)) == (1, 2, 4)
    models[0][0].weight.neg_()  # An inference tensor has no version counter.
    assert_close(fast(models[0], x), models[0](x))
    third = make()
    fast(third, x)
    packed = weakref.ref(spy.runs[-1])
    spy.runs.clear()
    fast(make(), x)
    del third
    gc.collect()
    assert packed() is None


@torch.no_grad()
def test_weights_that_share_memory_in_only_one_instance(spy):
    tied, free = (nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for _ in range(2))
    tied[1].weight.data = tied[0].weight.data
    fast, x = torch.compile(lambda model, x: model(x), backend="lowering"), torch.randn(2, 4)
    for model in (tied, free):
        assert_close(fast(model, x), model(x))
    assert (len(spy.programs), len(spy.runs)) == (1, 2)


@torch.no_grad()
def test_results_from_weights_that_changed_unseen_are_dropped(spy):
    model, x = nn.Linear(2048, 2048, bias=False), torch.ones(8, 2048)
    fast = torch.compile(model, backend="lowering", options={"threads": 2})
    runs = []
    for changes in (False, False, False, True, True, False):
        model.weight.data[-1, -1] += changes
        spy.runs.clear()
        assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
        runs.append(len(spy.runs))
    assert runs == [1, 1, 1, 2, 1, 1]


@torch.no_grad()
def test_one_element_of_a_large_transposed_weight(spy):
    model, x = nn.Linear(2048, 1600, bias=False), torch.ones(8, 2048)
    model.weight = nn.Parameter(model.weight.t().contiguous().t())
    fast = torch.compile(model, backend="lowering", options={"threads": 3})
    for position in [(0, 0), (800, 1000), (1599, 2047)]:
        fast(x)
        model.weight.data[position] += 5
        assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
    assert spy.packings == 4


@torch.no_grad()
def test_one_row_reads_its_weights_in_place(spy):
    model, x = nn.Linear(64, 32), torch.randn(1, 64)
    fast = torch.compile(model, backend="lowering")
    for _ in range(2):
        assert_close(fast(x), model(x))
        model.weight.data[3, 5] += 1
    assert not spy.programs[0].weights
    assert "pack" not in " ".join(k.name for k in spy.runs[0]._library.manifest.kernels)


def test_frozen_weights_stay_packed_in_training(spy):
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 24).requires_grad_(False))
    twin, x = copy.deepcopy(model), torch.randn(8, 16)
    for each in (torch.compile(model, backend="lowering"), twin):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())
    assert [[w.numel() for w in each.weights.values()] for each in spy.programs] == [[16 * 24]] * 2
    assert spy.packings == 2


@torch.no_grad()
@torch._inductor.config.patch(freezing=True)
def test_inductors_freezing_changes_nothing(spy):
    model, x = make(), torch.randn(2, 3, 6, 6)
    fast = torch.compile(model, backend="lowering")
    for packings in (1, 2):
        assert_close(fast(x), model(x))
        assert_close(fast(x + 1), model(x + 1))
        assert (len(spy.programs), spy.packings) == (1, packings)
        model[0].weight.data.neg_()


def test_weights_at_static_addresses_train_in_a_split_graph():
    def run(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        for tensor in (*model.parameters(), *model.buffers()):
            torch._dynamo.mark_static_address(tensor, guard=True)

        def step(x):
            logits = model(x)
            return logits, model[0](logits).square().mean()

        logits, loss = wrap(step)(torch.randn(6, 4))
        return torch.autograd.grad(loss, [logits, *model.parameters()]), model.state_dict()

    assert_close(run(lambda step: torch.compile(step, backend="lowering")), run(lambda step: step))
