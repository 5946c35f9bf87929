"""The search's decisions are tested on made-up times. Its builds and their checks are real."""

import dataclasses
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import lowering
from lowering.cli import main
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.tools.tuning import search, trials

X = torch.randn(13, 24)
MODEL = nn.Sequential(nn.Linear(24, 40), nn.Softmax(-1)).eval()
ENDLESS = 1e6


@pytest.fixture(scope="module")
def program():
    return lowering.export(MODEL, (X,))


@pytest.fixture
def tune(program, tmp_path, monkeypatch):
    """`tune(cost)` searches where `cost(kernel, runner)` is the time, and only `unroll` varies."""

    def neighbours(kernel, schedule):
        if "unroll" in schedule:
            return [{"unroll": schedule["unroll"] + step} for step in (-1, 1)]
        return [{"rows_per_task": 1}]

    monkeypatch.setattr(search, "neighbours", neighbours)
    monkeypatch.setattr(trials, "_LEAST_SECONDS_TIMED", 0)

    def run(cost, overhead=lambda runner: 0, **options):
        def time(runner):
            seconds = {structure: cost(k) for structure, k in runner.kernels.items()}
            return sum(seconds.values()) + overhead(runner), seconds

        monkeypatch.setattr(trials._Runner, "time", time)
        options = {"seconds": ENDLESS, "path": tmp_path / "found.json", "progress": False} | options
        return lowering.tune(program, **options)

    return run


def best_at(unroll):
    return lambda kernel: 1 + abs(kernel.schedule.get("unroll", unroll) - unroll)


def unroll_with(program, schedules):
    fast = lowering.compile(program, schedules=schedules)
    torch.testing.assert_close(fast(X), MODEL(X))
    return fast.kernels[0].schedule["unroll"]


def test_it_climbs_to_the_best_and_passes_over_illegal_candidates(program, tune, tmp_path):
    tuning = tune(best_at(1))
    assert unroll_with(program, tuning.schedules) == 1
    assert (tuning.speedup, len(tuning.schedules)) == (pytest.approx(5 / 2), 1)
    assert lowering.Schedules.load(tmp_path / "found.json") == tuning.schedules


def test_the_hottest_kernel_goes_first(tune, monkeypatch):
    monkeypatch.setattr(search, "_KERNELS_AT_ONCE", 1)
    attempt, order = trials.attempt, []

    def spy(subject, schedules, batches, *rest):
        order.extend(change.kernel.name.split("_")[0] for batch in batches for change in batch)
        return attempt(subject, schedules, batches, *rest)

    monkeypatch.setattr(trials, "attempt", spy)
    tune(lambda kernel: 9 if kernel.name.startswith("softmax") else 1)
    assert order == ["softmax", "matmul", "matmul"]


def test_a_candidate_that_changes_the_result_never_wins(tune, monkeypatch):
    lower = trials.steps.lower

    def spoil(*arguments):
        text = lower(*arguments)
        return text.replace("arith.addf", "arith.subf") if "unroll = 3" in text else text

    monkeypatch.setattr(trials.steps, "lower", spoil)
    assert not tune(best_at(3)).schedules


def test_a_win_that_does_not_repeat_is_dropped(tune):
    lucky = iter([0.5] * search._ROUNDS)
    tuning = tune(lambda kernel: next(lucky, 1) if kernel.schedule.get("unroll") == 3 else 1)
    assert next(lucky, None) is None
    assert (len(tuning.schedules), tuning.speedup) == (0, 1)


def test_a_gain_within_the_noise_of_the_whole_is_dropped(tune, monkeypatch):
    compare, noise = trials.compare, []

    def noisy(*arguments):
        noise.extend([0, 0, 9] * search._FINAL_ROUNDS)
        return compare(*arguments)

    def overhead(runner):
        is_tuned = any(kernel.schedule.get("unroll") == 3 for kernel in runner.kernels.values())
        return noise.pop() if noise and is_tuned else 0

    monkeypatch.setattr(trials, "compare", noisy)
    tuning = tune(best_at(3), overhead)
    assert noise
    assert (len(tuning.schedules), tuning.speedup) == (0, 1)


@pytest.mark.parametrize("loss", [1.01, 5])
def test_a_faster_kernel_that_slows_the_whole_is_dropped(tune, loss):
    def overhead(runner):
        return loss * any(kernel.schedule.get("unroll") == 3 for kernel in runner.kernels.values())

    tuning = tune(best_at(3), overhead)
    assert (len(tuning.schedules), tuning.speedup) == (0, 1)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("has_path", [True, False])
def test_an_interrupted_search_resumes(program, tune, tmp_path, monkeypatch, has_path):
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path))
    options = {} if has_path else {"path": None}

    def interrupt(kernel):
        if kernel.schedule.get("unroll") == 6:
            raise KeyboardInterrupt
        return best_at(6)(kernel)

    with pytest.raises(KeyboardInterrupt):
        tune(interrupt, **options)
    if has_path:
        assert unroll_with(program, tmp_path / "found.json") == 5
    tuning = tune(best_at(6), **options)
    assert (unroll_with(program, tuning.schedules), tuning.candidates) == (6, 2)
    assert tune(best_at(6), **options).candidates == 0


def test_what_a_file_held_goes_only_if_it_is_slower(program, tune, tmp_path):
    """A subprogram's gain may be too small to show in the whole model."""
    found = tune(best_at(3)).schedules
    tuning = tune(lambda kernel: 1)
    assert (tuning.schedules, tuning.speedup) == (found, 1)
    assert lowering.Schedules.load(tmp_path / "found.json") == found
    assert not tune(best_at(4)).schedules


def test_new_winners_that_slow_the_whole_leave_the_old_ones(program, tune, tmp_path):
    old = lowering.Schedules().changed(lowering.compile(program).kernels[0], unroll=7)
    old.save(tmp_path / "found.json")

    def overhead(runner):
        unrolls = {kernel.schedule.get("unroll") for kernel in runner.kernels.values()}
        return 1.01 * (8 in unrolls) - 3 * (4 in unrolls)

    assert tune(best_at(8), overhead).schedules == old


def test_an_empty_file_starts_a_search(program, tune, tmp_path):
    (tmp_path / "found.json").touch()
    assert unroll_with(program, tune(best_at(3)).schedules) == 3


def test_a_fault_of_the_cache_does_not_end_a_search(program, tune, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path))
    tune(best_at(3), path=None)
    (entry,) = (tmp_path / "searches").iterdir()
    entry.write_text(entry.read_text().replace('"unroll": 3', '"unroll": 0'))

    def lose_the_folder(kernel):
        shutil.rmtree(entry.parent, ignore_errors=True)
        return best_at(3)(kernel)

    assert unroll_with(program, tune(lose_the_folder, path=None).schedules) == 3


def test_no_round_starts_after_the_budget(tune):
    with pytest.warns(UserWarning, match="no time to try a candidate"):
        assert tune(best_at(1), seconds=1e-3).candidates == 0


def test_a_slow_first_build_is_paid_for_once(tune, monkeypatch):
    build, clock = trials.steps.build, search.time.monotonic
    delay = []

    def slow_when_cold(text):
        delay[:] = [ENDLESS / 2]
        return build(text)

    monkeypatch.setattr(trials.steps, "build", slow_when_cold)
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: clock() + sum(delay)))
    assert tune(best_at(4)).candidates > 0


def test_searches_keep_within_the_cache(tune, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LOWERING_CACHE_MB", "0")
    tune(best_at(4), path=None)
    assert not list(tmp_path.iterdir())

    monkeypatch.setenv("LOWERING_CACHE_MB", "1")
    old = tmp_path / "searches" / "old.json"
    old.parent.mkdir()
    old.write_bytes(bytes(2**20))
    tune(best_at(4), path=None)
    assert [path == old for path in old.parent.iterdir()] == [False]


def test_a_worker_with_another_cpu_is_refused(tune, monkeypatch):
    survey = trials.survey

    def elsewhere(*arguments):
        return [(dataclasses.replace(k, target="other"), share) for k, share in survey(*arguments)]

    monkeypatch.setattr(trials, "survey", elsewhere)
    with pytest.raises(lowering.UnsupportedError, match="workers all have one kind of CPU"):
        tune(best_at(1))


@pytest.fixture
def one_round(monkeypatch):
    step = search.Search.step
    monkeypatch.setattr(
        search.Search, "step", lambda self, end: not self.candidates and step(self, end)
    )


@pytest.mark.outside
@pytest.mark.one_in(4)
@pytest.mark.usefixtures("one_round")
def test_on_a_dask_cluster(program, tmp_path):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):
        executor = client.get_executor(pure=False)
        tuning = lowering.tune(
            program,
            threads=1,
            seconds=ENDLESS,
            executor=executor,
            jobs=2,
            path=tmp_path / "found.json",
        )
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert tuning.candidates >= 6
    unroll_with(program, tuning.schedules)


@pytest.mark.one_in(2)
@pytest.mark.usefixtures("one_round")
def test_with_state_and_other_sizes_on_threads(tmp_path):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(24))
            self.linear = nn.Linear(24, 40)

        def forward(self, x):
            return self.linear(x + self.total.add_(x.sum(0)))

    model, x = Summing().eval(), torch.randn(50, 24)
    program = lowering.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    with ThreadPoolExecutor(2) as pool:
        tuning = lowering.tune(
            program, (x,), seconds=ENDLESS, executor=pool, jobs=2, path=tmp_path / "found.json"
        )
    assert tuning.candidates >= 6
    fast = lowering.compile(program, schedules=tuning.schedules)
    torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("one_round")
def test_the_commands(program, tmp_path, capsys):
    program.save(tmp_path / "program")
    model, found, every = (str(tmp_path / name) for name in ("program", "found.json", "every.json"))
    assert main(["tune", model, "-o", found, "--seconds", str(ENDLESS)]) == 0
    printed = capsys.readouterr()
    assert "candidates tried" in printed.out
    assert "tuning " in printed.err

    assert main(["compile", model, "--schedules", found, "--save-schedules", every]) == 0
    assert "reused" in capsys.readouterr().err
    entries = json.loads((tmp_path / "every.json").read_text())["schedules"]
    assert [entry["kernel"] for entry in entries] == ["matmul_13x40", "softmax_13x40"]


def test_it_tries_a_kernel_apart_and_counts_the_parts(program, monkeypatch):
    (kernel, _) = (k for k in lowering.compile(program).kernels if k.function == "main")
    assert {"fuse_epilogue": 0} in search.neighbours(kernel, kernel.schedule)

    def record(main, manifest, _):
        sites = enumerate(manifest.sites)
        events = [SimpleNamespace(site=site, start=0, end=10**i * 1e9) for i, site in sites]
        return None, SimpleNamespace(events=events, nanoseconds=1)

    monkeypatch.setattr(trials.profiling, "record", record)
    compilation = Compilation(Source(program), Options(DEFAULT_PRESERVE))
    weights = list(program.weights.values())
    subject = trials.Subject.of(compilation.text("kernels"), program.signature, weights, [X], 1)
    runner = trials._Runner(subject, lowering.Schedules().changed(kernel, fuse_epilogue=0))
    assert runner.time()[1][kernel.structure] == 11
