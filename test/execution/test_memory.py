import gc
import resource
from pathlib import Path

import pytest
import torch
from execution.c_libraries import copy, probe, request

from lowering._runtime import usable_memory

MEGABYTE = 1 << 20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def page_faults():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


@pytest.mark.parametrize("arena", [0, 1, 65_535, 65_536, 2 * MEGABYTE + 1])
def test_blocks_are_aligned_and_writable(arena):
    (reports,) = probe(1)(request(arena=arena))
    assert reports.data_ptr() % 64 == 0


def test_repeated_calls_do_not_page_fault():
    executable, large = probe(1), request(50_000, arena=MEGABYTE)
    executable(large)
    before = page_faults()
    for _ in range(20):
        executable(large)
    # One call's fresh pages would be over 400.
    assert page_faults() - before < 100


def test_a_live_result_is_never_reused():
    executable = copy(torch.float32)
    results = [executable(torch.full((100_000,), float(value)))[0] for value in range(4)]
    del executable
    gc.collect()
    assert [result.unique().tolist() for result in results] == [[0], [1], [2], [3]]


def test_memory_does_not_grow_with_calls():
    executable, small = probe(2), request(1000, arena=30_000)
    executable(small)
    before = resident_bytes()
    for _ in range(3000):
        executable(small)
    assert resident_bytes() - before < 10 * MEGABYTE


def test_the_cache_goes_with_the_executable():
    executable = probe(1)
    executable(request(arena=128 * MEGABYTE))
    cached = resident_bytes()
    del executable
    gc.collect()
    assert cached - resident_bytes() > 100 * MEGABYTE


@pytest.mark.parametrize("size", [1 << 60, (1 << 63) - 1, -1])
@pytest.mark.parametrize("block", ["arena", "scratch"])
def test_running_out_is_an_exception_and_the_next_call_works(block, size):
    executable = probe(2)
    with pytest.raises(MemoryError):
        executable(request(4, **{block: size}))
    assert executable(request(4, scratch=8))[0][:, 0].tolist() == [1] * 4


def test_a_call_is_refused_more_than_the_machine_has():
    limit = usable_memory()
    with pytest.raises(MemoryError, match=f"asked for {limit + 1} bytes.* can have {limit}$"):
        probe(1)(request(arena=limit + 1))


def test_usable_memory_follows_cgroup_limits(tmp_path):
    def usable_with(limit):
        tree = {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": limit}
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return usable_memory(str(tmp_path))

    # Both include the swap space.
    assert usable_with(3 * MEGABYTE) - usable_with(MEGABYTE) == 2 * MEGABYTE
    assert usable_with("max") > usable_with(3 * MEGABYTE)
