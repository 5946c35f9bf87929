"""The bundle for a GPU machine, tried in the simulator."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
import torch

from bench import workloads
from bench.gpu import build

# Without `site`, the checkout's own package is not found.
RUN = """
import pkgutil, runpy, sys
sys.path[:0] = [sys.argv[1], sys.argv[2]]
sys.modules.update(dict.fromkeys(["torch_mlir", "transformers", "bench", "xxhash", "tqdm"]))
# Capture needs a newer PyTorch than a GPU machine may have, but for the ops that it declares.
kept = ("composites", "marker_ops", "own_ops")
for package in ("lowering.capture", "lowering.capture.composites"):
    parts = pkgutil.iter_modules([f"{sys.argv[1]}/{package.replace('.', '/')}"])
    sys.modules.update({f"{package}.{x.name}": None for x in parts if x.name not in kept})
sys.argv = [sys.argv[1] + "/check.py", sys.argv[3]]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "bundle"
    with pytest.MonkeyPatch.context() as patch:
        small = lambda: workloads.calibrated(workloads.UNet((8, 32)), workloads.image(8))  # noqa: E731
        patch.setitem(workloads.MODELS, "unet", small)
        assert build.main([str(folder), "--simulated", "unet", "segments"]) == 0
    return folder


def check(bundle, name):
    command = [sys.executable, "-S", "-c", RUN, bundle, sysconfig.get_path("purelib"), name]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=bundle)
    return done.returncode, (done.stdout or done.stderr).partition(", error")[0]


@pytest.mark.one_in(2)
def test_a_bundle_needs_only_torch(bundle):
    assert check(bundle, "unet") == (0, "unet: ok")
    assert check(bundle, "segments") == (0, "segments: ok")


def test_a_wrong_result_fails_the_check(bundle, tmp_path):
    with zipfile.ZipFile(bundle / "cases/unet.zip") as archive:
        archive.extractall(tmp_path)
    case = torch.load(tmp_path / "case.pt")
    case["source"] = case["source"].replace("aten.relu.", "aten.silu.", 1)
    torch.save(case, tmp_path / "case.pt")
    shutil.make_archive(bundle / "cases/wrong", "zip", tmp_path)
    assert check(bundle, "wrong") == (1, "wrong: WRONG")
