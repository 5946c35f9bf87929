"""What ptxas makes of a program's kernels."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import lowering
from lowering.codegen import cuda_toolkit
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.source import Source

CHIPS = ("sm_80", "sm_90")
_PRODUCT = re.compile("matmul|conv|attention")
_ENTRY = re.compile(r"\.entry (\w+)\((.*?)^}", re.DOTALL | re.MULTILINE)
_USAGE = re.compile(
    r"properties for (\w+)\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers", re.MULTILINE
)


@dataclass(frozen=True)
class Assembled:
    name: str
    ptx: str
    registers: int
    spilled_bytes: int

    @property
    def is_product(self):
        return bool(_PRODUCT.search(self.name))


def to_ptx(program, **options):
    backend = lowering.CudaBackend(**options)
    return Compilation(Source(program), Options(lowering.DEFAULT_PRESERVE, backend)).text("asm")


def assemble(ptx, chip):
    """ptxas fails on a symbol that is not defined, since it makes a whole program."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.ptx").write_text(ptx)
        command = [cuda_toolkit.find_ptxas(), "--verbose", "--gpu-name", chip, "model.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    # Static shared memory would count against what a launch may ask for.
    assert "smem" not in done.stderr
    usage = {name: numbers for name, *numbers in _USAGE.findall(done.stderr)}
    return [
        Assembled(name, text, registers=int(usage[name][1]), spilled_bytes=int(usage[name][0]))
        for name, text in _ENTRY.findall(ptx)
    ]


def spilling_products(kernels):
    return [kernel.name for kernel in kernels if kernel.is_product and kernel.spilled_bytes]
