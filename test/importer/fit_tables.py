"""Writes lowering/importer/fits.json: `python test/importer/fit_tables.py`.

Least squares gives other last digits on another machine, so the tables are committed.
"""

import json
import math

import numpy as np
import torch
from numpy.polynomial import chebyshev

from lowering.importer.fits import TABLES, Fitted
from lowering.importer.rules import bessel, error_functions

POINTS = 384
MOST_TERMS = 32
GOAL = 2.0**-44
NUMPY_NAMES = {"cosine": "cos", "sine": "sin", "exponential": "exp"}
FUNCTIONS = [
    value
    for module in (bessel, error_functions)
    for value in vars(module).values()
    if isinstance(value, Fitted)
]


class Points(np.ndarray):
    """Numbers that an interval's formulas can treat as a `Tensor`."""

    def apply(self, name):
        return getattr(np, NUMPY_NAMES.get(name, name))(self)


def erfinv_over_x(w):
    x = (-(-w).expm1()).sqrt()
    tail = -torch.special.ndtri((-w).exp() / (1 + x) / 2) / math.sqrt(2)
    return torch.where(w < 1, x.erfinv(), tail) / x


def eager(name):
    own = {
        "airy_ai_of_negative": lambda x: torch.special.airy_ai(-x),
        "erfinv_over_x": erfinv_over_x,
        "erfinv_over_x_f32": erfinv_over_x,
    }
    return own.get(name) or getattr(torch.special, name)


def samples(function):
    """For each interval, its variable at some points, its weights there, and eager's values."""
    share, start = (chebyshev.chebpts1(POINTS) + 1) / 2, 0.0
    for interval in function.intervals:
        x = start + (4 / share - 4 if math.isinf(interval.end) else share * (interval.end - start))
        values = eager(function.name)(torch.from_numpy(x)).numpy()
        points = x.view(Points)
        weights = np.stack([np.broadcast_to(w, x.shape) for w in interval.weights(points)], 1)
        # Errors count in proportion to the weights, and so to the function.
        size = np.abs(weights).sum(1)
        yield np.asarray(interval.variable(points)), weights / size[:, None], values / size
        start = interval.end


def error_of(fit, variable, weights, values):
    series = chebyshev.chebval(variable * fit["scale"] + fit["offset"], np.transpose(fit["series"]))
    return np.sqrt(np.mean(((series.T * weights).sum(1) - values) ** 2))


def best_fit(variable, weights, values):
    scale = 2 / np.ptp(variable)
    offset = -1 - variable.min() * scale
    tried = []
    for terms in range(4, MOST_TERMS + 1, 2):
        basis = chebyshev.chebvander(variable * scale + offset, terms - 1)
        matrix = (weights[:, :, None] * basis[:, None, :]).reshape(POINTS, -1)
        series = np.linalg.lstsq(matrix, values)[0].reshape(-1, terms).tolist()
        fit = {"scale": float(scale), "offset": float(offset), "series": series}
        tried.append((error_of(fit, variable, weights, values), fit))
    # More terms than it takes to reach eager's own noise would only follow that noise.
    enough = max(GOAL, 2 * min(error for error, _ in tried))
    return next(fit for error, fit in tried if error <= enough)


if __name__ == "__main__":
    lines = [
        f'"{function.name}": {json.dumps([best_fit(*sample) for sample in samples(function)])}'
        for function in FUNCTIONS
    ]
    TABLES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
