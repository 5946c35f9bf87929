"""What Python can ask about a tensor that may differ between the example and a call."""

from typing import Any

import torch

from lowering.capture.substitutes.registry import substitute
from lowering.capture.tracing import questions

_SUBJECTS = {
    **questions.LAYOUT_METHODS,
    "requires_grad": "requires_grad",
    "grad_fn": "is_leaf",
    "is_leaf": "is_leaf",
    "is_conj": "is_conj",
    "is_neg": "is_neg",
    "is_inference": "is_inference",
    "is_pinned": "is_pinned",
    "_is_view": "_is_view",
    "_base": "_is_view",
}


def _note(name: str, subject: str) -> None:
    member = getattr(torch.Tensor, name)
    function = member if callable(member) else member.__get__

    @substitute(function)
    def asked(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return questions.answered(tensor, name, subject, function(tensor, *args, **kwargs))


for _name, _subject in _SUBJECTS.items():
    _note(_name, _subject)
