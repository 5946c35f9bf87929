"""Lets the check of a factorization be decomposed into an assertion."""

from typing import Any

from torch._library.effects import EffectHolder

from lowering.capture.patches.registry import Context, Stage, patch, replaced


@patch(Stage.DECOMPOSE)
def checks_without_tokens() -> Context:
    """PyTorch would thread a token through the graph for each such check."""

    def effect(original: Any, holder: EffectHolder) -> Any:
        return None if holder.qualname == "aten::_linalg_check_errors" else original(holder)

    return replaced(EffectHolder, "effect", effect)
