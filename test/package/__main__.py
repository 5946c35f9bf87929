"""Installs the package into a new environment outside the checkout, and runs the main job there."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
FIRST_EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CALL = "import lowering, numpy; y = lowering.load('artifact')(numpy.ones((1, 3, 16, 16), 'f'))"


def run(*command, **options):
    print("+", *command, flush=True)
    return subprocess.run(command, check=True, text=True, **options)


def make_environment(folder, torch_version):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", f"torch=={torch_version}")
    return folder / "bin"


def install_wheel(commands, folder):
    run(ROOT / ".ci/wheel", folder)
    (wheel,) = folder.glob("*-manylinux_*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 2**20:.0f} MiB")
    run(commands / "pip", "install", "--quiet", wheel)


def install_from_git(commands, folder):
    run(commands / "pip", "install", "--quiet", f"git+{ROOT.as_uri()}")


def check_contents(package):
    assert (package / "py.typed").is_file()
    assert list(package.parent.glob("torch_lowering-*.dist-info/licenses/LICENSE"))
    for tool in ("lowering-opt", "lowering-codegen", "ld.lld"):
        extra = {"LD_LIBRARY_PATH": str(package / "lib")} if tool == "ld.lld" else {}
        listing = run("ldd", package / "bin" / tool, capture_output=True, env=os.environ | extra)
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x\w+\))?$", listing.stdout, re.M):
            is_bundled = Path(path).resolve().is_relative_to(package)
            assert is_bundled or SYSTEM_LIBRARY.match(name), f"{tool} needs {name} => {path}"


def run_main_job(commands, folder):
    # With an empty PATH, no tool of the system's can stand in for one that the package lacks.
    options = {"cwd": folder, "env": {"PATH": "", "LOWERING_CACHE_DIR": str(folder / "cache")}}
    (folder / "readme.py").write_text(FIRST_EXAMPLE.search((ROOT / "README.md").read_text())[1])
    run(commands / "python", "readme.py", stdout=subprocess.DEVNULL, **options)
    model = f"{ROOT / 'examples/upsampler.py'}:make"
    run(commands / "lowering", "verify", "-q", model, **options)
    run(commands / "lowering", "compile", "-q", model, "-o", "artifact", **options)
    run(commands / "python", "-c", CALL + "; numpy.save('y.npy', y.numpy())", **options)
    run(commands / "lowering-opt", "--version", **options)


def serve_with_numpy(folder):
    """The main job's artifact, where nothing else is installed."""
    run(sys.executable, "-m", "venv", server := folder / "server")
    run(server / "bin/pip", "install", "--quiet", "--no-deps", *folder.glob("*.whl"), "numpy")
    call = CALL + "; numpy.testing.assert_array_equal(y, numpy.load('y.npy'), strict=True)"
    run(server / "bin/python", "-c", call, cwd=folder, env={"PATH": ""})


def main():
    routes = {"wheel": install_wheel, "git": install_from_git}
    parser = argparse.ArgumentParser(prog="python test/package", description=__doc__)
    parser.add_argument("route", choices=routes, help="`git` installs the last commit")
    parser.add_argument("--torch", default="2.13.0", metavar="VERSION")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lowering é ") as name:
        folder = Path(name).resolve()
        commands = make_environment(folder / "venv", arguments.torch)
        routes[arguments.route](commands, folder)
        check_contents(next(folder.glob("venv/lib/*/site-packages/lowering")))
        run_main_job(commands, folder)
        if arguments.route == "wheel":
            serve_with_numpy(folder)
    print("passed")


if __name__ == "__main__":
    main()
