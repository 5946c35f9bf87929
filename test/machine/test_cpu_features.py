"""The runtime's table of CPU features, against what LLVM knows and finds."""

import platform
import re

import pytest
import torch

import lowering
from lowering._runtime import cpu_features
from lowering.machine.target import features_of

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the names are x86's")

# Every x86-64 CPU has the first line. Only an intrinsic becomes an instruction of the others.
NEVER_MISSED = """64bit cmov cx8 fxsr mmx sse sse2
    cldemote clflushopt clwb clzero movdir64b movdiri prefetchi prfchw wbnoinvd
    enqcmd fsgsbase hreset invpcid lwp mwaitx ptwrite rdpid rdpru serialize uintr usermsr waitpkg
    kl pconfig pku rdrnd rdseed rtm sgx shstk tsxldtrk widekl xsave xsavec xsaveopt xsaves"""


@pytest.fixture(scope="module")
def program():
    return lowering.export(torch.neg, (torch.ones(3),))


def test_the_table_agrees_with_llvm_on_this_machine(program):
    target = lowering.compile(program).artifact.manifest.target
    found, ours = set(features_of(target)), cpu_features()
    assert ours == {name: name in found for name in ours}
    # LLVM switches off each extension that it looked for in vain.
    lacked = set(re.findall(r"(?:^|,)-([^,]+)", target.features))
    assert lacked - set(ours) <= set(NEVER_MISSED.split())


@pytest.mark.parametrize(
    ("chip", "needs"),
    [("diamondrapids", {"egpr", "ndd", "avxifma", "gfni", "avx10.2"}), ("bdver2", {"xop", "tbm"})],
)
def test_what_a_chip_implies_is_checked(program, chip, needs, monkeypatch):
    assert needs <= set(cpu_features())
    present = {name: name not in needs for name in cpu_features()}
    monkeypatch.setattr("lowering._runtime.cpu_features", lambda: present)
    fast = lowering.compile(program, target=lowering.Target("x86_64-linux-gnu", chip))
    with pytest.raises(lowering.UnsupportedError, match="lacks: ") as refusal:
        fast(torch.ones(3))
    assert set(str(refusal.value).partition("lacks: ")[2].split(", ")) == needs
