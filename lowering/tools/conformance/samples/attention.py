"""Attention, at version 1 and at version 2."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.capture.own_ops import ATTENTION
from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, Variation, varying

# No two are equal, so a kernel cannot take one for another. The lengths end in part of a tile.
_BATCH, _HEADS, _QUERIES, _KEYS, _WIDTH = 2, 3, 67, 131, 24
_SCORES = (_BATCH, _HEADS, _QUERIES, _KEYS)


def _operands(
    queries: int | str = _QUERIES,
    keys: int | str = _KEYS,
    *,
    width: int = _WIDTH,
    value_width: int | None = None,
    leading: Shape = (_BATCH, _HEADS),
    key_leading: Shape | None = None,
) -> list[Shape]:
    shared = leading if key_leading is None else key_leading
    return [
        (*leading, queries, width),
        (*shared, keys, width),
        (*shared, keys, value_width or width),
    ]


def _boolean(*shape: int | str) -> Input:
    return Input(shape, lambda sizes, generator: values.normal(sizes, generator) > -0.5, torch.bool)


def _far_and_tied(operands: list[Tensor]) -> list[Tensor]:
    """All keys are equal, so the weights are known however a kernel rounds such scores.

    The products overflow float16, and their exponentials overflow or vanish in any dtype.
    """
    query, key, value, *rest = operands
    size = 100 if query.dtype == torch.float16 else 16
    keys = (key[..., :1, :] * size).round().expand_as(key).clone()
    # Such a score has room for few bits of what is added to it.
    added = [(x * 4).round() / 4 if x.is_floating_point() else x for x in rest]
    return [(query * size).round(), keys, value, *added]


def _hiding(mask: Tensor, where: Any, score: float = -math.inf) -> Tensor:
    mask.view(-1, mask.size(-1))[where] = False if mask.dtype == torch.bool else score
    return mask


def _mask_variations(position: int, is_boolean: bool) -> dict[str, Variation]:
    every, most = slice(None), slice(None, -2)
    changes: dict[str, values.Change] = {
        "a mask that hides whole rows": lambda x: _hiding(x, slice(None, None, 5)),
        "a mask that hides all but the last keys": lambda x: _hiding(x, (every, most)),
        "a mask that hides all but the first keys": lambda x: _hiding(x, (every, slice(2, None))),
    }
    if not is_boolean:
        changes["a mask with rows of the lowest finite number"] = lambda x: _hiding(
            x, slice(None, None, 5), torch.finfo(x.dtype).min
        )
    return varying(position, changes)


def _variations(mask: Shape | Input | None, rounds_scores: bool = False) -> dict[str, Variation]:
    found = varying(0, values.NORMAL | {"large queries": lambda x: x * 8})
    found |= varying(2, {"small values": lambda x: x / 100})
    if not rounds_scores:
        found["scores that are tied and far from zero"] = _far_and_tied
    return found if mask is None else found | _mask_variations(3, isinstance(mask, Input))


def _first(
    name: str,
    operands: Sequence[Shape],
    mask: Shape | Input | None = None,
    *,
    sizes: Sequence[dict[str, int]] = (),
    dtypes: Sequence[torch.dtype] = values.FLOATS,
    **settings: Any,
) -> Sample:
    return Sample(
        name,
        lambda *operands: F.scaled_dot_product_attention(*operands, **settings),
        [*operands, *([] if mask is None else [mask])],
        variations=_variations(mask),
        sizes=sizes,
        dtypes=dtypes,
    )


def _second(
    name: str,
    operands: Sequence[Shape],
    mask: Shape | Input | None = None,
    *,
    bias: Shape | None = None,
    sinks: Shape | None = None,
    sizes: Sequence[dict[str, int]] = (),
    **settings: Any,
) -> Sample:
    # A sink counts only if it is about as large as the sum over the keys.
    given = {"attn_mask": mask, "bias": bias, "sinks": sinks and Input(sinks, values.between(2, 7))}
    extras = {name: x for name, x in given.items() if x is not None}
    settings = {"scale": 0.17, **settings}
    rounds_scores = settings.get("rounds_scores", False)
    variations = _variations(mask, rounds_scores)
    if sinks:
        variations |= varying(-1, {"sinks far above the scores": lambda x: x * 30})

    def attend(query: Tensor, key: Tensor, value: Tensor, *rest: Tensor) -> Any:
        return ATTENTION(query, key, value, **dict(zip(extras, rest, strict=True)), **settings)

    return Sample(
        f"version 2, {name}",
        attend,
        [*operands, *extras.values()],
        variations=variations,
        dtypes=values.HALVES if rounds_scores else values.FLOATS,
        sizes=sizes,
        version=2,
    )


_PLAIN = _operands()
_GROUPED = _operands(leading=(3, 8), key_leading=(3, 2), queries=5, keys=67)
# For chips whose claims take only such sizes.
_ALIGNED = _operands(32, 256, width=64, leading=(2, 8), key_leading=(2, 2))
_DYNAMIC = _operands("q", "k", leading=("n", _HEADS))
_SIZES = ({"n": 2, "q": 67, "k": 131}, {"n": 5, "q": 70, "k": 9}, {"n": 1, "q": 1, "k": 1})

_FIRST = [
    _first("more keys than queries", _PLAIN, dtypes=values.EVERY_FLOAT),
    _first("causal with more keys than queries", _PLAIN, is_causal=True),
    _first("causal with more queries than keys", _operands(_KEYS, _QUERIES), is_causal=True),
    _first("causal with as many queries as keys", _operands(_KEYS, _KEYS), is_causal=True),
    _first("causal with one query", _operands(1), is_causal=True),
    _first("one query over many keys", _operands(1, 1031)),
    _first("one key", _operands(5, 1)),
    _first("values wider than keys", _operands(5, value_width=67)),
    _first("keys wider than values", _operands(5, 67, width=136, value_width=10)),
    _first("wide heads", _operands(5, 67, width=136)),
    _first("a scale of its own", _operands(5), scale=0.37),
    _first("a negative scale", _operands(5), scale=-0.3),
    _first("a scale of zero", _operands(5), scale=0.0),
    _first("a boolean mask for each head", _PLAIN, _boolean(*_SCORES)),
    _first("a float mask for each head", _PLAIN, _SCORES, scale=0.37),
    _first("a boolean mask that the heads share", _PLAIN, _boolean(_BATCH, 1, _QUERIES, _KEYS)),
    _first("a float mask that the heads share", _PLAIN, (_BATCH, 1, _QUERIES, _KEYS)),
    _first("a mask that the batch shares", _PLAIN, (1, _HEADS, _QUERIES, _KEYS)),
    _first("a mask that the queries share", _PLAIN, _boolean(_BATCH, 1, 1, _KEYS)),
    _first("a mask that the keys share", _PLAIN, _boolean(_BATCH, _HEADS, _QUERIES, 1)),
    _first("a mask of two dimensions", _PLAIN, _boolean(_QUERIES, _KEYS)),
    _first("a mask of three dimensions", _PLAIN, (_HEADS, _QUERIES, _KEYS)),
    _first("causal and a mask", _PLAIN, _boolean(_BATCH, 1, 1, _KEYS), is_causal=True),
    _first("grouped heads", _GROUPED, enable_gqa=True),
    _first("grouped heads with a mask for each", _GROUPED, (3, 8, 5, 67), enable_gqa=True),
    _first("one head of keys", _operands(5, key_leading=(_BATCH, 1)), enable_gqa=True),
    _first("keys that the heads share", _operands(5, key_leading=(_BATCH, 1))),
    _first("keys that the batch shares", _operands(5, key_leading=(1, _HEADS))),
    _first("queries that the batch shares", _operands(5, leading=(1, 3), key_leading=(2, 3))),
    _first("values that the batch shares", [*_operands(5)[:2], (1, _HEADS, _KEYS, _WIDTH)]),
    _first("two dimensions", _operands(leading=())),
    _first("three dimensions", _operands(leading=(_HEADS,)), is_causal=True),
    _first("five dimensions", _operands(7, leading=(2, 5, 3)), _boolean(2, 1, 3, 7, _KEYS)),
    _first("whole tiles and causal", _operands(128, 256, width=64), is_causal=True),
    _first("whole tiles and equal lengths", _operands(128, 128, width=64), is_causal=True),
    _first("whole tiles and a mask", _operands(64, 256, width=128), _boolean(2, 3, 64, 256)),
    _first("whole tiles and grouped heads", _ALIGNED, enable_gqa=True),
    _first("dynamic sizes and causal", _DYNAMIC, is_causal=True, sizes=_SIZES),
    _first("dynamic sizes and a mask", _DYNAMIC, _boolean("n", 1, "q", "k"), sizes=_SIZES),
]

_PER_HEAD, _PADDING = (_HEADS, 1, 1), _boolean(_BATCH, 1, _QUERIES, _KEYS)
_SECOND = [
    _second("a soft cap", _PLAIN, softcap=1.5),
    _second("a soft cap and causal", _PLAIN, softcap=1.5, is_causal=True),
    _second("a soft cap and a float mask", _PLAIN, _SCORES, softcap=1.5),
    _second("a soft cap and a bias", _PLAIN, bias=(1, _HEADS, _QUERIES, _KEYS), softcap=1.5),
    _second("a bias and a boolean mask", _PLAIN, _PADDING, bias=(_HEADS, 1, _KEYS)),
    _second("a bias and a float mask", _PLAIN, (_BATCH, 1, 1, _KEYS), bias=_SCORES),
    _second("a finite masked score", _PLAIN, _PADDING, bias=(_QUERIES, _KEYS), masked_score=-2.0),
    _second("a masked score and causal", _PLAIN, _PADDING, masked_score=-1e4, is_causal=True),
    _second("a sink for each head", _PLAIN, sinks=_PER_HEAD, is_causal=True),
    _second("a sink for each query", _PLAIN, _PADDING, sinks=(_BATCH, _HEADS, _QUERIES, 1)),
    _second("sinks and a soft cap", _operands(5, value_width=67), sinks=_PER_HEAD, softcap=1.5),
    _second("grouped heads", _GROUPED, bias=(8, 5, 67), sinks=(8, 1, 1), enable_gqa=True),
    _second("keys that the batch shares", _operands(5, key_leading=(1, _HEADS)), softcap=1.5),
    _second("whole tiles", _ALIGNED, softcap=1.5, is_causal=True, enable_gqa=True),
    _second("rounded scores and causal", _PLAIN, is_causal=True, rounds_scores=True),
    _second("rounded scores and a mask", _PLAIN, _PADDING, softcap=1.5, rounds_scores=True),
    _second("dynamic sizes", _DYNAMIC, bias=(_HEADS, "q", "k"), sinks=_PER_HEAD, sizes=_SIZES),
]

SAMPLES = {"aten.scaled_dot_product_attention.default": [*_FIRST, *_SECOND]}
