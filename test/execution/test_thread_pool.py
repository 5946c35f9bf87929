import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from execution.c_libraries import probe, request

from lowering._runtime import usable_cpu_count


def run(executable, *args, **kwargs):
    (reports,) = executable(request(*args, **kwargs))
    return reports[:, 0].tolist(), set(reports[:, 1].tolist())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def worker_states():
    stats = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
    return [stat.split()[2] for stat in stats if "(lowering)" in stat]


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 255, 1025, 100_003])
def test_each_task_runs_once_a_loop(threads, count):
    runs, used = run(probe(threads), count, loops=5, scratch=16)
    assert runs == [5] * count
    assert len(used) <= threads


@pytest.mark.parametrize("scratch", [1, 100_000, 3_000_000, 64])
def test_threads_run_together_with_scratch_of_their_own(scratch):
    _, used = run(probe(4), 4, together=4, scratch=scratch)
    assert len(used) == 4


def test_a_held_up_thread_has_its_tasks_stolen():
    runs, _ = run(probe(2), 8, first_is_last=1)
    assert runs == [1] * 8


def test_idle_workers_sleep_and_wake_again():
    executable = probe(3)
    for _ in range(2):
        assert len(run(executable, 3, together=3)[1]) == 3
        wait_until(lambda: set(worker_states()) == {"S"})


def test_many_callers_at_once():
    executable = probe(3)
    counts = list(range(2, 66))
    with ThreadPoolExecutor(6) as callers:
        results = callers.map(lambda count: run(executable, count, loops=300, scratch=64), counts)
        assert [runs for runs, _ in results] == [[300] * count for count in counts]


def test_python_runs_during_a_call():
    executable, gated = probe(1), request(gate=1)
    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(executable, gated)
        wait_until(lambda: gated[-1] == 2)
        gated[-1] = 0
        call.result()


def test_a_forked_child_gets_threads_of_its_own():
    executable = probe(2)
    run(executable, 2, together=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: run(executable, 2, together=2, arena=1 << 20)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    assert len(run(executable, 2, together=2)[1]) == 2


def test_the_default_count_follows_affinity(tmp_path):
    allowed = os.sched_getaffinity(0)
    assert usable_cpu_count(str(tmp_path)) == min(len(allowed), 256)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cpu_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/cpu.max": "150000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("0::/hidden", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 256),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "10", "cpu/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 256),
    ],
)
def test_the_default_count_follows_cgroup_quotas(tmp_path, groups, files, limit):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": f"4:memory:/other\n{groups}", **tree}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpu_count(str(tmp_path)) == min(limit, len(os.sched_getaffinity(0)))
