"""Configures `lit test/`. `--param build=DIR` picks the build whose tools are tested."""

import os
import shlex
import sys
from pathlib import Path

import lit.formats

CHECKOUT = Path(__file__).resolve().parent


def find_build() -> Path:
    if "build" in lit_config.params:
        return Path(lit_config.params["build"]).resolve()
    drivers = [CHECKOUT / name / "bin/lowering-opt" for name in ("build", "build/dev")]
    built = [driver for driver in drivers if driver.exists()]
    if not built:
        lit_config.fatal("nothing is built: run `./dev setup`, or pass --param build=DIR")
    return max(built, key=os.path.getmtime).parents[1]


build = find_build()
python = CHECKOUT / ".venv/bin/python"
if not python.exists():
    python = Path(sys.executable)

config.name = "lowering"
config.test_format = lit.formats.ShTest()
config.test_source_root = str(CHECKOUT)
config.test_exec_root = str(build / "lit")
# A folder whose Python files are lit's, not pytest's, says so in a lit.local.cfg.
config.suffixes = {".mlir"}
config.excludes = {"Inputs"}
config.substitutions.append(("%python", shlex.quote(str(python))))
if " " in f"{CHECKOUT}{build}":
    # lit pastes paths into a command as they are.
    config.substitutions += [
        (rf"""(?<!["']){path}\b""", f'"{path}"') for path in ("%s", "%S", "%t")
    ]
config.environment.update(
    PATH=os.pathsep.join([str(build / "bin"), str(python.parent), config.environment["PATH"]]),
    PYTHONPATH=os.pathsep.join([str(CHECKOUT), str(CHECKOUT / "test")]),
    LOWERING_TOOLS_DIR=str(build / "bin"),
    LOWERING_CACHE_DIR=str(build / "lit/cache"),
)
