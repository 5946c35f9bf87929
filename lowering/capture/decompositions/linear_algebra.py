"""The check with which `torch.linalg` turns a factorization's `info` into an error."""

import torch

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._linalg_check_errors.default)
def check_errors(info: torch.Tensor, api_name: str, *, is_matrix: bool) -> None:
    fault = "is not positive-definite" if "cholesky" in api_name else "is singular"
    aten._assert_async.msg((info == 0).all(), f"the matrix {fault}")
