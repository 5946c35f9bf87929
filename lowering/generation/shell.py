"""A model without weights, whose own `generate` calls compiled code in place of `forward`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import modeling_outputs

from lowering.errors import ArgumentError, UnsupportedError
from lowering.execution.executable import Executable
from lowering.generation.cache import CompiledCache
from lowering.generation.decoder import Decoder
from lowering.generation.scores import Processors

# `generate` passes these on, and no model's logits depend on them.
_IDLE = ("return_dict", "tokenizer", "assistant_tokenizer")


def create_shell(
    kind: Any, config: Any, generation_config: Any, decoder: Decoder, encoder: Executable | None
) -> Any:
    """An instance of the model's class, since some have a `generate` of their own."""
    members: dict[str, Any] = {
        "__module__": kind.__module__,
        "device": torch.device("cpu"),
        "dtype": decoder.step.signature.outputs[0].dtype,
        "forward": _by_name(kind.forward, _decode),
        "_prepare_cache_for_generation": _prepare_cache,
        "_get_logits_processor": lambda *a, **k: Processors(kind._get_logits_processor(*a, **k)),
    }
    if not config.is_encoder_decoder:  # Or `generate` would ask for the logits of a whole prompt.
        members["_supports_logits_to_keep"] = lambda _: True
    with torch.device("meta"):
        shell = kind(config).eval()
    shell.__class__ = type(kind.__name__, (kind,), members)
    shell.generation_config, shell.compiled_decoder = generation_config, decoder
    if encoder is not None:
        part = shell.get_encoder()
        forward = _by_name(type(part).forward, functools.partial(_encode, encoder))
        part.forward = forward.__get__(part)
    return shell


def _prepare_cache(shell: Any, settings: Any, given: dict[str, Any], *_: Any, **__: Any) -> None:
    if given.get("cache") is None and settings.use_cache is not False:
        given["cache"] = CompiledCache(shell.compiled_decoder, shell.config)


def _by_name(method: Any, run: Callable[[Any, dict[str, Any]], Any]) -> Any:
    """With the signature of `method`, from which `generate` learns what to pass."""
    _, *names = inspect.signature(method).parameters

    @functools.wraps(method)
    def forward(module: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        return run(module, {n: x for n, x in given.items() if x is not None and n not in _IDLE})

    return forward


def _refuse_others(given: Mapping[str, Any]) -> None:
    for name in (name for name, value in given.items() if value is not False):
        raise UnsupportedError(
            f"the generator was compiled to give the logits of token ids, and cannot take "
            f"'{name}'; leave it out, or call the model's own generate"
        )


def _encode(encoder: Executable, _: Any, given: dict[str, Any]) -> Any:
    mask, names = given.pop("attention_mask", None), encoder.signature.arguments
    inputs = {name: given.pop(name) for name in names if name in given}
    inputs = {name: x if x.is_floating_point() else x.long() for name, x in inputs.items()}
    if "attention_mask" in names and mask is None and inputs:
        mask = torch.ones(next(iter(inputs.values())).shape[:2], device="cpu")
    if "attention_mask" in names and mask is not None:
        inputs["attention_mask"] = mask.long()
    elif mask is not None and not mask.all():
        given["attention_mask"] = mask
    _refuse_others(given)
    return modeling_outputs.BaseModelOutput(last_hidden_state=encoder(**inputs))


def _take_source(decoder: Decoder, shell: Any, given: dict[str, Any]) -> list[torch.Tensor]:
    """The encoder's result, and its mask if the decoder takes one."""
    encoder, mask = shell.get_encoder(), given.pop("attention_mask", None)
    name = getattr(encoder, "main_input_name", shell.main_input_name)
    first, outputs = given.pop(name, None), given.pop("encoder_outputs", None)
    hidden = (encoder(first, attention_mask=mask) if outputs is None else outputs)[0]
    specs = [x for x in decoder.step.signature.inputs if x.name.startswith("source")]
    if len(specs) == 1:
        return [hidden]
    if mask is None and specs[0].shape[1] != specs[1].shape[1]:
        raise ArgumentError(
            "missing argument 'attention_mask', which the generator's example had; pass it, or "
            "compile with an example that has none"
        )
    return [hidden, (hidden.new_ones(hidden.shape[:2]) if mask is None else mask).long()]


def _take_cache(decoder: Decoder, shell: Any, given: dict[str, Any]) -> CompiledCache:
    cache = given.pop("cache", None)
    if cache is None:
        return CompiledCache(decoder, shell.config)
    if not isinstance(cache, CompiledCache) or cache.decoder is not decoder:
        raise ArgumentError(
            f"argument 'cache': expected one that this generator returned, got a "
            f"{type(cache).__name__}; leave it out, as the generator keeps the last text's cache"
        )
    if cache.memory and not cache.memory.is_whole:
        raise ArgumentError(
            "argument 'cache': a call failed while it was changing it; leave it out"
        )
    return cache


def _decode(shell: Any, given: dict[str, Any]) -> Any:
    decoder: Decoder = shell.compiled_decoder
    source = _take_source(decoder, shell, given) if shell.config.is_encoder_decoder else []
    prefix = "decoder_" if source else ""
    cache, is_cached = _take_cache(decoder, shell, given), given.pop("use_cache", True)
    ids, positions, mask = (
        given.pop(prefix + name, None) for name in ("input_ids", "position_ids", "attention_mask")
    )
    kept = given.pop("logits_to_keep", 0)
    _refuse_others(given)
    if (
        ids is None
        or ids.dim() != 2
        or not ids.numel()
        or ids.is_floating_point()
        or not ids.is_cpu
    ):
        found = "none" if ids is None else f"{ids.dtype}{list(ids.shape)} on {ids.device}"
        raise ArgumentError(f"expected token ids as [texts, tokens] on the CPU, and got {found}")

    past, (batch, count) = cache.get_seq_length(), ids.shape
    decoder.check_length(past + count)
    if positions is None:
        positions = torch.arange(past, past + count, device="cpu")
    if mask is None:
        mask = torch.ones(batch, past + count, dtype=torch.int64, device="cpu")
    elif mask.shape != (batch, past + count):
        raise ArgumentError(
            f"argument '{prefix}attention_mask': expected the shape {[batch, past + count]} of the "
            f"texts so far, got {list(mask.shape)}"
        )
    mask, kept = mask.long(), min(kept, count) or count
    tokens = torch.stack([ids.long(), positions.expand_as(ids), mask[:, past:]])
    if cache.memory is None:
        cache.memory = decoder.open(tokens[..., : count - kept], source)
    cache.forget_copies()
    fresh = tokens[..., cache.memory.length - past :]
    with cache.memory.changing():
        logits = decoder.feed(cache.memory, fresh, mask, kept, source)
    output: Any = (
        modeling_outputs.Seq2SeqLMOutput if source else modeling_outputs.CausalLMOutputWithPast
    )
    return output(logits=logits, cache=cache if is_cached else None)
