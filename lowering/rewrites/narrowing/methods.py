"""How each op whose rule holds f64 does without it. List one only with a test against eager."""

import enum

from lowering.program.source_ops import SourceOp


class Method(enum.IntEnum):
    MOVING = enum.auto()  # Values may only be moved and then rounded, which commute.
    PLAIN = enum.auto()  # Each step is done in f32.
    PAIRS = enum.auto()  # Each step also keeps its error.


VARIANCES = ("var", "std", "var_mean", "std_mean")
_WITH_PAIRS = (
    *(*VARIANCES, "cumsum", "log2", "log10", "histc", "quantize_per_tensor"),
    *("arange", "range", "iota", "linspace", "logspace", "_fft_c2c", "_fft_r2c", "_fft_c2r"),
)
_SPECIAL = (
    *("erfcx", "log_ndtr", "ndtri", "zeta", "airy_ai", "i0e", "i1", "i1e", "spherical_bessel_j0"),
    *(f"bessel_{kind}" for kind in ("j0", "j1", "y0", "y1")),
    *(f"modified_bessel_{kind}" for kind in ("i0", "i1", "k0", "k1")),
    *(f"scaled_modified_bessel_{kind}" for kind in ("k0", "k1")),
)
# Eager's LAPACK works in float32 too.
_ON_MATRICES = (
    *("linalg_solve_triangular", "triangular_solve", "linalg_cholesky_ex", "cholesky"),
    *("cholesky_solve", "cholesky_inverse", "linalg_lu_factor_ex", "linalg_lu", "linalg_lu_solve"),
    *("lu_unpack", "_linalg_solve_ex", "linalg_inv_ex", "_linalg_det", "_linalg_slogdet"),
    *("geqrf", "linalg_qr", "linalg_householder_product", "_linalg_eigh", "_linalg_svd"),
)
_PLAIN = (
    *(
        "cumprod",
        "logcumsumexp",
        "_logcumsumexp",
        "fft_fftfreq",
        "fft_rfftfreq",
        "dequantize_per_channel",
    ),
    *("erfc", "erfinv", "lgamma", "digamma", "polygamma", "i0"),
    *(f"special_{name}" for name in _SPECIAL),
    *_ON_MATRICES,
)
_METHODS = dict.fromkeys(_WITH_PAIRS, Method.PAIRS) | dict.fromkeys(_PLAIN, Method.PLAIN)


def parts_of(source: SourceOp | None) -> set[str]:
    """The op and those that it was decomposed into, without namespaces and overloads."""
    names = (source.op, *source.into) if source else ()
    return {name.split(".")[1] for name in names if "." in name}


def method_for(source: SourceOp | None) -> Method:
    return max((_METHODS[x] for x in parts_of(source) if x in _METHODS), default=Method.MOVING)
