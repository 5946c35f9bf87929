"""The simulator apart from the compiler, on the C libraries in simulated/."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from execution import c_libraries

import lowering
from lowering.calling.signature import TensorSpec
from lowering.execution.library import Library, Main
from lowering.machine.manifest import Manifest

SOURCES = Path(__file__).parent / "simulated"
TARGET = lowering.CudaBackend(simulated=True).machine
SHARED, INPUT, OUTPUT, SCALAR = -1, 0, 1, 2
READ, WRITE = 0, 1
BUTTERFLY, UP, DOWN, INDEX = range(4)
EXIT, BARRIER, OTHER_BARRIER, SHUFFLE, PARTIAL_SHUFFLE, MMA = range(6)
POISON = -1


def load(source, host_threads=None, **macros):
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    code = c_libraries.build(SOURCES / source, "-Wl,-Bsymbolic", *flags)
    manifest = Manifest(TARGET, (), ("first", "second", "third"), ())
    x, y = (TensorSpec(name, torch.int32, (c_libraries.N,)) for name in "xy")
    library = Library(code, manifest, host_threads)
    main = Main(library, c_libraries.signature_of(x, [y]), [])
    return lambda values: main([torch.as_tensor(values, dtype=torch.int32).flatten()])[0]


def kernel(name, *options, blocks=1, threads=64, shared=256, host_threads=None):
    sizes = {"BLOCKS": blocks, "THREADS": threads, "SHARED_BYTES": shared}
    listed = ",".join(str(int(option)) for option in options) or 0
    return load("kernels.c", host_threads, KERNEL=name, OPTIONS=listed, **sizes)


def scenario(name):
    return load("services.c", SCENARIO=name)


def fault_of(function, values=range(128)):
    with pytest.raises(lowering.ToolError, match=r"^the simulator found a fault: ") as caught:
        function(values)
    return str(caught.value).partition(": ")[2]


@pytest.mark.parametrize("host_threads", [1, 2])
@pytest.mark.parametrize("threads", [32, 1024])
def test_a_barrier_orders_shared_memory(threads, host_threads):
    x = torch.arange(3 * threads).view(3, threads)
    run = kernel("reverse", blocks=3, threads=threads, shared=99 * 1024, host_threads=host_threads)
    assert run(x).tolist() == x.flip(1).flatten().tolist()


def test_barriers_in_a_loop():
    assert kernel("rotate")(range(64)).tolist() == [*range(3, 64), 0, 1, 2]


def test_a_removed_barrier_before_a_read():
    assert fault_of(kernel("reverse", True)) == (
        "kernel reverse: block 0, thread 0: it reads byte 252 of shared memory, which no thread "
        "has written yet"
    )


def test_a_removed_barrier_before_a_write():
    assert fault_of(kernel("rotate", True)) == (
        "kernel rotate: block 0, thread 1: a race: it writes byte 4 of shared memory, which "
        "thread 0 read with no barrier between"
    )


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ((WRITE, 16, 16), (READ, 31, 1), "reads byte 31 of shared memory, which thread 3 wrote"),
        ((WRITE, 30, 2), (READ, 16, 16), "reads byte 30 of shared memory, which thread 3 wrote"),
        ((READ, 15, 1), (WRITE, 8, 8), "writes byte 15 of shared memory, which thread 3 read"),
        ((WRITE, 7, 1), (WRITE, 4, 4), "writes byte 7 of shared memory, which thread 3 wrote"),
    ],
)
def test_a_race_for_a_byte(first, second, cause):
    assert f"thread 40: a race: it {cause}" in fault_of(kernel("meet", *first, *second))


@pytest.mark.parametrize(
    "accesses", [(WRITE, 4, 1, WRITE, 5, 1), (WRITE, 6, 2, READ, 4, 2), (READ, 0, 16, READ, 0, 16)]
)
def test_neighbouring_bytes_and_shared_reads_are_no_race(accesses):
    kernel("meet", *accesses)([0])


def test_a_shuffle_does_not_order_memory():
    cause = fault_of(kernel("overwrite_broadcast", threads=32))
    assert "thread 0: a race: it writes byte 0 of shared memory, which another thread read" in cause


def test_a_block_inherits_no_shared_memory():
    assert "block 1, thread 0: it reads byte 0 of" in fault_of(kernel("inherit", blocks=2))
    assert kernel("inherit", True, blocks=2)(range(128)).tolist() == [7] * 64 + [POISON] * 64


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ((READ, INPUT, 512, 1, 1), "out of bounds: it reads 1 bytes at offset 512 of parameter 0"),
        ((READ, INPUT, 504, 16, 8), "out of bounds: it reads 16 bytes at offset 504 of"),
        ((WRITE, OUTPUT, -4, 4, 4), "out of bounds: it writes 4 bytes at offset -4 of parameter 1"),
        ((WRITE, SHARED, 256, 4, 4), "at offset 256 of shared memory, which has 256"),
        ((READ, INPUT, 8, 16, 16), "at offset 8 of parameter 0, which is not aligned to 16"),
        ((WRITE, SHARED, 2, 4, 4), "at offset 2 of shared memory, which is not aligned to 4"),
        ((WRITE, INPUT, 0, 4, 4), "at offset 0 of parameter 0, which it may only read"),
        ((READ, SCALAR, 0, 4, 4), "it uses parameter 2, which is no buffer"),
    ],
)
def test_a_stray_access(access, cause):
    found = fault_of(kernel("stray", *access, blocks=3))
    assert found.startswith("kernel stray: block 2, thread 5: ") and cause in found


def test_the_last_bytes_are_within_bounds():
    kernel("stray", WRITE, OUTPUT, 496, 16, 16)(range(128))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((32, BARRIER, EXIT), "32: it has exited, while thread 0 waits at the barrier of site 1"),
        ((7, EXIT, BARRIER), "7: it waits at the barrier of site 1, while thread 0 has exited"),
        ((32, BARRIER, OTHER_BARRIER), "32: it waits at the barrier of site 2, while thread 0"),
        ((63, SHUFFLE, EXIT), "63: it has exited, while thread 32 waits at the shfl of site 3"),
        ((16, MMA, SHUFFLE), "16: it waits at the shfl of site 3, while thread 0 waits at the mma"),
        ((0, EXIT, PARTIAL_SHUFFLE), "0: its shfl leaves some lanes out of the membermask"),
    ],
)
def test_threads_that_part_ways(options, cause):
    assert f"block 0, thread {cause}" in fault_of(kernel("diverge", *options))


def test_whole_warps_may_part_ways():
    kernel("diverge", 32, SHUFFLE, MMA)([0])


@pytest.mark.parametrize("other", [2, 33, 64], ids=["lanes", "warps", "blocks"])
def test_a_result_that_depends_on_the_order(other):
    assert fault_of(kernel("collide", 1, other, blocks=2)) == (
        "kernel collide: a race: byte 8 of parameter 1 depends on the order in which blocks and "
        "threads run"
    )


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"threads": 1056}, "1056 threads in a block"),
        ({"threads": 48}, "48 threads are not whole warps"),
        ({"shared": 99 * 1024 + 1}, "101377 bytes of shared memory"),
        ({"blocks": 2**31}, "2147483648 blocks"),
        ({"blocks": -1}, "-1 blocks"),
    ],
)
def test_a_launch_that_a_gpu_refuses(sizes, cause):
    assert cause in fault_of(kernel("diverge", **sizes))


def test_an_empty_grid_runs_nothing():
    assert kernel("reverse", blocks=0)([1, 2]).tolist() == [POISON] * 2


def test_calls_from_many_threads_and_after_a_fault():
    good, bad = kernel("rotate"), kernel("rotate", True)

    def run(start):
        fault_of(bad)
        return good(range(start, start + 64))[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(40))) == list(range(3, 43))


@pytest.mark.outside
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")
def test_fibers_keep_their_registers_on_aarch64(tmp_path):
    runtime, program = Path(__file__).parents[3] / "runtime", tmp_path / "fibers"
    sources = [SOURCES / "fibers.cpp", runtime / "simulator/Fiber.cpp"]
    subprocess.run(
        ["aarch64-linux-gnu-g++", "-O2", "-I", runtime, *sources, "-o", program], check=True
    )
    output = subprocess.check_output(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program])
    assert output.split() == [b"same"] * 3


def segments(width, clamp=31):
    """shfl's `c`, as CUDA's intrinsics make it from their `width`."""
    return (32 - width) << 8 | clamp


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ((BUTTERFLY, 5, 31), lambda lane: lane ^ 5),
        ((BUTTERFLY, 8, segments(8)), lambda lane: lane - 8 if lane & 8 else lane),
        ((UP, 3, 0), lambda lane: lane - 3 if lane >= 3 else lane),
        ((UP, 3, segments(8, clamp=0)), lambda lane: lane - 3 if lane % 8 >= 3 else lane),
        ((DOWN, 3, 31), lambda lane: lane + 3 if lane < 29 else lane),
        ((DOWN, 3, segments(16)), lambda lane: lane + 3 if lane % 16 < 13 else lane),
        ((INDEX, 32 + 9, 31), lambda lane: 9),
        ((INDEX, 6, segments(4)), lambda lane: lane // 4 * 4 + 2),
    ],
)
def test_shuffles(options, source):
    expected = [first + source(lane) for first in (0, 32) for lane in range(32)]
    assert kernel("shuffle", *options)(range(64)).tolist() == expected


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(count, is_transposed):
    rows = torch.arange(64 * 8, dtype=torch.int16).view(64, 8)
    run = kernel("load_matrices", count, is_transposed, 5, shared=1024)
    registers = run(rows.view(torch.int32)).view(torch.int16).view(2, 32, 4, 2)
    matrices = rows[torch.arange(64) * 5 % 64].view(2, 4, 8, 8)
    # The lanes take each matrix's pairs in reading order.
    pairs = (matrices.mT if is_transposed else matrices).reshape(2, 4, 32, 2).transpose(1, 2)
    assert torch.equal(registers[:, :, :count], pairs[:, :, :count])
    assert not registers[:, :, count:].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((1, False, 1, 8), "thread 0: in ldmatrix, it reads 16 bytes at offset 8 of shared memory"),
        ((4, False, 1, 16), "thread 63: in ldmatrix, out of bounds"),
        ((4, False, 1, 0, True), "thread 0: in ldmatrix, a race: it reads byte 0"),
        ((3, False, 1), "ldmatrix loads 1, 2 or 4 matrices, not 3"),
    ],
)
def test_a_wrong_ldmatrix(options, cause):
    assert cause in fault_of(kernel("load_matrices", *options, shared=1024), range(256))


def fragments(matrix, shape, strides):
    """The elements of each lane, by a layout of CUTLASS's MMA_Traits.

    Those count in column-major order, and begin with the two dimensions of the lanes.
    """
    elements = matrix.mT.flatten().as_strided(shape[::-1], strides[::-1]).reshape(-1, 32)
    return elements.mT.contiguous().view(torch.int32)


C_LAYOUT = (4, 8, 2, 2), (32, 1, 16, 8)
HALF_LAYOUTS = ((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), ((4, 8, 2, 2), (16, 1, 8, 64))
TF32_LAYOUTS = ((4, 8, 2, 2), (16, 1, 8, 64)), ((4, 8, 2), (8, 1, 32))
MMA_TYPES = [torch.float16, torch.bfloat16, torch.float32]


def check_mma(a, b, c, expected):
    of_a, of_b = TF32_LAYOUTS if a.dtype == torch.float32 else HALF_LAYOUTS
    given = torch.cat([fragments(a, *of_a), fragments(b.mT, *of_b), fragments(c, *C_LAYOUT)], 1)
    registers = kernel("mma", MMA_TYPES.index(a.dtype), threads=32)(given).view(32, 10)
    assert torch.equal(registers[:, :6], given[:, :6])
    d, expected = registers[:, 6:], fragments(expected, *C_LAYOUT)
    torch.testing.assert_close(
        d.view(torch.float32), expected.view(torch.float32), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", MMA_TYPES)
def test_mma(dtype):
    depth, generator = 32 // dtype.itemsize, torch.Generator().manual_seed(0)
    a, b, c = (
        torch.randint(-99, 99, shape, generator=generator) / 8
        for shape in ((16, depth), (depth, 8), (16, 8))
    )
    check_mma(a.to(dtype), b.to(dtype), c, a @ b + c)


def test_mma_takes_every_kind_of_half():
    a, b = torch.zeros(16, 16), torch.ones(16, 8)
    a[:6, 0] = torch.tensor([2**-24, -(2**-15), 65504, torch.inf, -torch.inf, torch.nan])
    check_mma(a.half(), b.half(), torch.zeros(16, 8), a @ b)


def test_mma_ignores_the_low_bits_of_tf32():
    kept = 1 + 2**-10
    a, b = torch.full((16, 8), kept + 2**-10 - 2**-23), torch.eye(8) * (kept + 2**-11)
    check_mma(a, b, torch.full((16, 8), 2**-23), torch.full((16, 8), kept * kept + 2**-23))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nothing", [POISON] * 4),
        ("fresh_scratch", [POISON] * 4),
        ("through_scratch", [12, 22, 32, 42]),
        ("checks", [1, 2, 3, 4]),
    ],
)
def test_services(name, expected):
    assert scenario(name)([1, 2, 3, 4]).tolist() == expected


def test_an_input_is_aligned():
    assert scenario("alignment")(torch.arange(4, dtype=torch.int32)[1:]).tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("checks", [0, 0], "first"),
        ("checks", [1, 0], "second"),
        ("check_then_read", [0, 2], "first"),
        ("check_then_read", [1, 2], "second"),
        ("check_then_look_up", [0, 1], "first"),
    ],
)
def test_the_first_failed_check_counts(name, values, message):
    with pytest.raises(lowering.CheckError, match=message):
        scenario(name)(values)


def test_kernels_run_on_after_a_failed_check():
    assert "out of bounds" in fault_of(scenario("check_then_look_up"), [0, 2])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stale_scratch", "kernel step: parameter 1 has 16 bytes, which are not within any memory"),
        ("host_memory", "kernel step: parameter 0 has 16 bytes, which are not within any memory"),
        ("long_parameter", "kernel step: parameter 0 has 20 bytes"),
        ("written_argument", "kernel step: parameter 1 is written, and lies in an argument"),
        ("in_place", "kernel step: parameter 1 is written, and overlaps parameter 0"),
        ("many_parameters", "kernel step: it has 4104 bytes of parameters"),
        ("long_copy", "a copy's target has 16 bytes"),
        ("overlapping_copy", "a copy's source and target overlap"),
        ("long_read", "a read takes 16 bytes"),
        ("stray_flag", "a check's flag has 1 bytes"),
    ],
)
def test_a_misused_service(name, cause):
    assert fault_of(scenario(name), range(4)).startswith(cause)


def test_statuses():
    with pytest.raises(lowering.UnsupportedError, match="above 2,000,000,000 elements"):
        scenario("too_large")([0])
    with pytest.raises(MemoryError, match=f"asked for {2**60} bytes"):
        scenario("out_of_memory")([0])
