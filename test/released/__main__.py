"""`python test/released FOLDER` saves the model in every format, with the installed code."""

import sys
from pathlib import Path

from torch.export import Dim

import lowering

TARGET = lowering.Target("x86_64-linux-gnu", "x86-64-v3", "+avx2,+fma,+f16c,+bmi,+bmi2")

# Under a bare name, so that no release has a folder of this machine to record.
source = {"__name__": "model"}
exec(compile(Path(__file__).with_name("model.py").read_text(), "model.py", "exec"), source)

folder, arguments = Path(sys.argv[1]), source["arguments"]
shapes = {0: Dim.DYNAMIC(max=64)}, None, None
program = lowering.export(source["Model"]().eval(), arguments(6), dynamic_shapes=shapes)
program.save(folder / "program")
program.save_test(folder / "test.mlir")
program.specialize(arguments(6)).portable("1.15.0", folder / "portable")

kernels = lowering.compile(program, target=TARGET).kernels
product = next(kernel for kernel in kernels if kernel.name.startswith("matmul"))
schedules = lowering.Schedules(kernels).changed(product, rows=3, unroll=2)
schedules.save(folder / "schedules.json")

fast = lowering.compile(program, target=TARGET, schedules=schedules)
fast(*arguments(4))  # The saved state then differs from the initial one.
fast.save(folder / "artifact")
