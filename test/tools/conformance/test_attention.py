"""Attention in tiles of keys, with a running maximum, as a chip would compute it."""

import math

import pytest
import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake

TILE = 64


def attention(
    mistake,
    query,
    key,
    value,
    attn_mask=None,
    bias=None,
    sinks=None,
    *,
    is_causal,
    enable_gqa,
    scale=None,
    softcap=None,
    masked_score=-math.inf,
    **_,
):
    dtype, wide = query.dtype, torch.promote_types(query.dtype, torch.float32)
    if enable_gqa:
        heads, group = torch.arange(query.size(-3)), query.size(-3) // key.size(-3)
        read = heads % key.size(-3) if mistake == "groups are interleaved" else heads // group
        key, value = key[..., read, :, :], value[..., read, :, :]
    if mistake == "the key's width taken for the value's":
        value = rows_apart(value, key.size(-1))
    if mistake == "the values have the keys' batch stride" and value.dim() == 4:
        value = torch.cat([value, torch.zeros_like(value)])[: key.size(0)]
    if scale is None or mistake == "the scale is ignored":
        width = value.size(-1) if mistake == "scaled by the value's width" else key.size(-1)
        scale = width**-0.5
    elif mistake == "a scale of zero means the default":
        scale = scale or key.size(-1) ** -0.5
    if mistake == "only 128 columns of a head are multiplied":
        query, key = query[..., :128], key[..., :128]
    products = query.to(wide) @ key.to(wide).mT
    if mistake == "products are stored in half precision":
        products = products.to(dtype).to(wide)
    scores = masked(mistake, products, scale, softcap, bias, attn_mask, masked_score)
    if is_causal and not (mistake == "a mask turns causality off" and attn_mask is not None):
        scores = causal(mistake, scores, masked_score)
    if mistake == "only the first 64 keys summed":
        scores, value = scores[..., :TILE], value[..., :TILE, :]
    if mistake == "the last, partial tile of keys is dropped" and scores.size(-1) > TILE:
        count = scores.size(-1) // TILE * TILE
        scores, value = scores[..., :count], value[..., :count, :]
    if mistake == "the last tile is padded with keys of zeros":
        gap = -scores.size(-1) % TILE
        scores = torch.nn.functional.pad(scores, (0, gap))
        value = torch.nn.functional.pad(value, (0, 0, 0, gap))
    if sinks is not None and mistake == "sinks are scaled":
        sinks = sinks * scale
    if sinks is not None and mistake == "one head's sink used for all":
        sinks = sinks[..., :1, :, :]
    return weighted(mistake, scores, value, None if mistake == "sinks are ignored" else sinks)


def rows_apart(x, stride):
    """What a pointer reads that takes the rows to be `stride` elements apart."""
    places = torch.arange(x.size(-2))[:, None] * stride + torch.arange(x.size(-1))
    return x.flatten(-2)[..., places % (x.size(-2) * x.size(-1))]


def masked(mistake, products, scale, softcap, bias, mask, masked_score):
    def capped(x):
        return x if softcap is None else (x / softcap).tanh() * softcap

    if mask is not None:
        mask = misread(mistake, mask, products)
    is_boolean = mask is not None and mask.dtype == torch.bool
    added = 0 if mask is None or is_boolean else mask.to(products.dtype)
    bias = 0 if bias is None else bias.to(products.dtype)
    match mistake:
        case "the mask is added before the scale":
            scores = capped((products + added) * scale) + bias
        case "the cap comes before the scale":
            scores = capped(products) * scale + bias + added
        case "the cap comes after the bias":
            scores = capped(products * scale + bias) + added
        case "the cap comes after the mask":
            scores = capped(products * scale + added) + bias
        case "the lowest number is taken for -inf" if mask is not None and not is_boolean:
            scores = (products * scale + added).where(mask > torch.finfo(mask.dtype).min, -math.inf)
        case _:
            scores = capped(products * scale) + bias + added
    match mistake if is_boolean else "no boolean mask":
        case "no boolean mask":
            return scores
        case "true hides a key":
            return scores.where(~mask, masked_score)
        case "hidden keys get -10000":
            return scores.where(mask, -1e4)
        case "the masked score is added":
            return scores.where(mask, scores + masked_score)
        case "the masked score is always -inf":
            return scores.where(mask, -math.inf)
    return scores.where(mask, masked_score)


def misread(mistake, mask, scores):
    match mistake:
        case "one head's mask used for all" if mask.dim() > 2:
            return mask[..., :1, :, :]
        case "one sequence's mask used for all" if mask.dim() > 3:
            return mask[:1]
        case "a mask of three dimensions runs along the batch" if mask.dim() == 3:
            return mask[: scores.size(0), None]
        case "each tile of queries reads the mask's first rows":
            return mask[..., torch.arange(mask.size(-2)) % TILE, :]
        case "the mask's rows are as long as the queries":
            return rows_apart(mask, scores.size(-2))
    return mask


def causal(mistake, scores, masked_score):
    queries, keys = scores.shape[-2:]
    rows, columns = torch.arange(queries)[:, None], torch.arange(keys)
    match mistake:
        case "causal mask aligned to the wrong corner":
            rows = rows + keys - queries
        case "a query does not see its own key":
            rows = rows - 1
        case "causality restarts in each tile of queries":
            rows = rows % TILE
        case "a single query is not causal" if queries == 1:
            return scores
        case "later keys get the masked score":
            return scores.where(columns <= rows, masked_score)
    return scores.where(columns <= rows, -math.inf)


def weighted(mistake, scores, value, sinks):
    start = 0.0 if mistake == "the maximum starts at zero" else -math.inf
    most, total, sums = scores.new_full((*scores.shape[:-1], 1), start), 0, 0
    if sinks is not None and mistake != "sinks are left out of the maximum":
        most, total = most.maximum(sinks.to(scores.dtype)), 1
    for tile, values in zip(scores.split(TILE, -1), value.split(TILE, -2), strict=True):
        before, most = most, most.maximum(tile.amax(-1, keepdim=True))
        shift = most if mistake == "a tile of only -inf gives NaN" else most.nan_to_num(neginf=0)
        if mistake == "no maximum is subtracted":
            before = shift = torch.zeros_like(most)
        fade, weights = (before - shift).exp(), ((tile - shift) * math.log2(math.e)).exp2()
        total = total * fade + weights.sum(-1, keepdim=True)
        kept = sums if mistake == "earlier sums are not rescaled" else sums * fade
        sums = kept + weights.to(value.dtype).to(scores.dtype) @ values.to(scores.dtype)
    if sinks is not None and mistake == "sinks are left out of the maximum":
        sink = (sinks - shift).exp()
        return (sums / total * (1 - sink / (total + sink))).to(value.dtype)
    if mistake != "a row that sees no key gives NaN":
        total = total.where(total != 0, 1)
    return (sums / total).to(value.dtype)


KERNELS = {"aten.scaled_dot_product_attention.default": attention}
# For each case, the mistakes that it shows.
MISTAKES = {
    "causal with more keys than queries, float32": [
        "causal mask aligned to the wrong corner",
        "a query does not see its own key",
        "causality restarts in each tile of queries",
    ],
    "a boolean mask for each head, float32": [
        "one head's mask used for all",
        "true hides a key",
        "hidden keys get -10000",
        "one sequence's mask used for all",
        "each tile of queries reads the mask's first rows",
        "the mask's rows are as long as the queries",
        "a tile of only -inf gives NaN",
        "a row that sees no key gives NaN",
    ],
    "values wider than keys, float32": [
        "the key's width taken for the value's",
        "scaled by the value's width",
    ],
    "more keys than queries, float32": [
        "only the first 64 keys summed",
        "the last, partial tile of keys is dropped",
        "the last tile is padded with keys of zeros",
        "the maximum starts at zero",
        "no maximum is subtracted",
        "earlier sums are not rescaled",
    ],
    "keys wider than values, float32": ["only 128 columns of a head are multiplied"],
    "grouped heads, float32": ["groups are interleaved"],
    "values that the batch shares, float32": ["the values have the keys' batch stride"],
    "a scale of its own, float32": ["the scale is ignored"],
    "a scale of zero, float32": ["a scale of zero means the default"],
    "more keys than queries, float16": ["products are stored in half precision"],
    "causal and a mask, float32": ["a mask turns causality off"],
    "causal with one query, float32": ["a single query is not causal"],
    "a float mask for each head, float32": [
        "the mask is added before the scale",
        "the lowest number is taken for -inf",
    ],
    "a mask of three dimensions, float32": ["a mask of three dimensions runs along the batch"],
    "version 2, a soft cap, float32": ["the cap comes before the scale"],
    "version 2, a soft cap and a bias, float32": ["the cap comes after the bias"],
    "version 2, a soft cap and a float mask, float32": ["the cap comes after the mask"],
    "version 2, a finite masked score, float32": [
        "the masked score is added",
        "the masked score is always -inf",
    ],
    "version 2, a masked score and causal, float32": ["later keys get the masked score"],
    "version 2, a sink for each head, float32": [
        "sinks are ignored",
        "sinks are scaled",
        "one head's sink used for all",
        "sinks are left out of the maximum",
    ],
}


@each_mistake(MISTAKES, one_in=18)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=160)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)


@pytest.mark.parametrize(
    ("rule", "mistake"),
    [
        ("causal with more keys than queries", "causal mask aligned to the wrong corner"),
        ("a boolean mask for each head", "one head's mask used for all"),
        ("values wider than keys", "the key's width taken for the value's"),
        ("one query over many keys", "only the first 64 keys summed"),
    ],
)
def test_a_chip_with_only_bfloat16_cannot_hide_it(rule, mistake):
    assert_is_caught(KERNELS, f"{rule}, bfloat16", mistake)
