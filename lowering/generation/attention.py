"""`transformers`' call of SDPA, without its questions about sizes.

With a mask their answers change nothing, yet each has the model traced once more.
"""

from typing import Any

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from lowering.capture.patches.registry import Context, replaced_entry

# The mask says all that these do.
_IDLE_SETTINGS = frozenset(("is_causal", "position_ids", "sliding_window", "use_cache"))


def plain_attention() -> Context:
    table = ALL_ATTENTION_FUNCTIONS
    return replaced_entry(table._local_mapping, "sdpa", _attend, table["sdpa"])


def _attend(original: Any, module: Any, *operands: Any, **settings: Any) -> Any:
    used = {name for name, x in settings.items() if x is not None and x is not False}
    is_plain = original is sdpa_attention_forward and used <= {
        *_IDLE_SETTINGS,
        "dropout",
        "scaling",
    }
    if not is_plain or len(operands) != 4 or operands[-1] is None:
        return original(module, *operands, **settings)
    result = torch.nn.functional.scaled_dot_product_attention(
        *operands,
        dropout_p=settings.get("dropout", 0.0),
        scale=settings.get("scaling"),
        enable_gqa=getattr(module, "num_key_value_groups", 1) > 1,
    )
    return result.transpose(1, 2).contiguous(), None
