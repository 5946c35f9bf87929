"""The target `acme-cpu`: lowering's CPU code, with two kernels in C and a pass of our own."""

from collections.abc import Iterator
from pathlib import Path

import torch

import acme
import lowering

_HERE = Path(__file__).parent


class AcmeCpu(lowering.CpuBackend):
    def __init__(self) -> None:
        gate = lowering.CKernel(
            "acme.gate",
            source=_HERE / "kernels.c",
            symbol="acme_gate",
            attributes=["gain"],
            when=lambda use: (
                {x[1:] for x in use.operands} == {(torch.float32, use.results[0].shape)}
            ),
        )
        isqrt = lowering.CKernel(
            "acme.isqrt.default",
            source=_HERE / "kernels.c",
            symbol="acme_isqrt",
            when=lambda use: use.operands[0].dtype == torch.int32,
        )
        super().__init__([gate, isqrt], passes={_HERE / "libacme_passes.so": "acme-fold-clips"})

    def samples(self) -> Iterator[lowering.Program]:
        yield lowering.export(acme.gate, (torch.randn(3, 37), torch.randn(3, 37), 0.5))
        with_body = lowering.Preserve(acme.isqrt, body=lambda x: x.double().sqrt().int())
        counts = torch.arange(999).int()
        yield lowering.export(lambda x: acme.isqrt(x), (counts,), preserve=[with_body])
