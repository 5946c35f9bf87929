"""Makes a model's inputs, from the names of its parameters."""

import contextlib
import inspect

import torch

BATCH, LENGTH, TARGET_LENGTH = 3, 11, 5
# These give the sizes of images, so a compiled model holds them as it holds its shapes.
SIZES = ("grid_thw", "image_grid_thw", "spatial_shapes", "merge_sizes", "image_sizes")
TEXT = ("input_ids", "attention_mask", "decoder_input_ids", "bbox")
_GRID = (1, 4, 8)


def makers(model):
    """Functions that each draw inputs which may suit the model, the fullest first."""
    takes = inspect.signature(model.forward).parameters
    has_text = "input_ids" in takes
    has_images = not {"pixel_values", "pixel_values_videos", "grid_thw"}.isdisjoint(takes)
    views = [_images, _sized_images, _tiles, _frames, _patch_rows] if has_images else []
    if not {"image_grid_thw", "grid_thw"}.isdisjoint(takes):
        views = [_patches, _square_patches]

    def maker(view):
        def make():
            found = view(model, takes) if view else {}
            if has_text:
                found |= _text(model, takes, found)
            elif "decoder_input_ids" in takes:
                found["decoder_input_ids"] = _tokens(TARGET_LENGTH)
            return found

        return make

    views = [view for view in views if view is not _sized_images or "image_sizes" in takes]
    return [maker(view) for view in views + [None] * has_text]


def _setting(model, *names, default=None):
    values = (getattr(part, name, None) for part in _parts(model.config) for name in names)
    return next((value for value in values if value is not None), default)


def _parts(config):
    """The configs of the parts that see, the innermost first."""
    for name in ("vision_config", "image_config", "backbone_config", "vlm_config", "encoder"):
        if (part := getattr(config, name, None)) is not None:
            yield from _parts(part)
    yield config


def _pair(size):
    return (size, size) if isinstance(size, int) else tuple(size)[-2:]


def _image_shape(model):
    size = _setting(model, "image_size", "img_size", "input_size", default=(64, 96))
    return _setting(model, "num_channels", default=3), *_pair(size)


def _images(model, takes):
    return {"pixel_values": torch.randn(BATCH, *_image_shape(model))}


def _sized_images(model, takes):
    return _images(model, takes) | {"image_sizes": torch.tensor([_image_shape(model)[1:]] * BATCH)}


def _tiles(model, takes):
    found = _sized_images(model, takes) if "image_sizes" in takes else {}
    return found | {"pixel_values": torch.randn(BATCH, 2, *_image_shape(model))}


def _frames(model, takes):
    name = "pixel_values" if "pixel_values" in takes else "pixel_values_videos"
    frames = _setting(model, "num_frames", "frames_per_clip", default=2)
    return {name: torch.randn(BATCH, frames, *_image_shape(model))}


def _patches(model, takes):
    """The patches of all the images in one list."""
    grid = next(name for name in ("image_grid_thw", "grid_thw") if name in takes)
    height, width = _pair(_setting(model, "patch_size"))
    size = 3 * _setting(model, "temporal_patch_size", "patch_temporal", default=1) * height * width
    pixels = "pixel_values" if "pixel_values" in takes else "hidden_states"
    found = {pixels: torch.randn(BATCH * _GRID[1] * _GRID[2], size)}
    if "merge_sizes" in takes:
        found["merge_sizes"] = torch.full((BATCH,), 2)
    return found | {grid: torch.tensor([_GRID] * BATCH)}


def _square_patches(model, takes):
    shape = (-1, 3, *_pair(_setting(model, "patch_size")))
    found = _patches(model, takes)
    return found | {"pixel_values": found["pixel_values"].view(shape)}


def _patch_rows(model, takes):
    """A row of patches for each image."""
    height, width = _pair(_setting(model, "patch_size"))
    positions = torch.cartesian_prod(torch.arange(6), torch.arange(6)).repeat(BATCH, 1, 1)
    offered = {
        "pixel_values": torch.rand(BATCH, 36, 3 * height * width),
        "pixel_attention_mask": torch.ones(BATCH, 36, dtype=torch.int64),
        "spatial_shapes": torch.full((BATCH, 2), 6),
        "pixel_position_ids": positions,
        "image_position_ids": positions,
    }
    return {name: value for name, value in offered.items() if name in takes}


def _tokens(length):
    """Some models have special tokens at the start of their vocabulary, and some have 33 in all."""
    return torch.randint(16, 30, (BATCH, length))


def _text(model, takes, images):
    ids = _tokens(LENGTH)
    found = {}
    placeholder = getattr(model.config, "image_token_id", None)
    if images and placeholder is not None and (count := _placeholders(model, images)):
        ids = torch.cat([ids[:, :2], torch.full((BATCH, count), placeholder), ids[:, 2:]], 1)
        if "mm_token_type_ids" in takes:
            found["mm_token_type_ids"] = (ids == placeholder).long()
    found["input_ids"] = ids
    if "attention_mask" in takes:
        found["attention_mask"] = torch.ones_like(ids)
        found["attention_mask"][torch.randint(BATCH, ()), -torch.randint(1, 4, ()) :] = 0
    if "image_grid_thw" in images and hasattr(model, "get_rope_index"):
        # The model would count its positions in a Python loop over the tokens.
        grid = images["image_grid_thw"]
        found["position_ids"], _ = model.get_rope_index(**found, image_grid_thw=grid)
    if "decoder_input_ids" in takes:
        found["decoder_input_ids"] = _tokens(TARGET_LENGTH)
    if "qformer_input_ids" in takes:
        found["qformer_input_ids"] = _tokens(TARGET_LENGTH)
    if "visual_feats" in takes:
        found["visual_feats"] = torch.randn(BATCH, 5, model.config.visual_feat_dim)
        found["visual_pos"] = torch.rand(BATCH, 5, 4)
    if "bbox" in takes:
        found["bbox"] = torch.randint(100, (*ids.shape, 4)).sort().values
    return found


def _placeholders(model, images):
    """How many tokens of each text its image replaces."""
    if count := getattr(model.config, "num_query_tokens", 0):
        return count
    with contextlib.suppress(AttributeError):
        dtype = next(model.parameters()).dtype
        given = {k: v.to(dtype) if v.is_floating_point() else v for k, v in images.items()}
        features = model.get_image_features(**given, return_dict=True).pooler_output
        features = features if isinstance(features, torch.Tensor) else torch.cat(list(features))
        return features.numel() // features.shape[-1] // BATCH
    return 0
