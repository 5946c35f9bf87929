"""Puts the keys of a call's dicts in other orders, to find whether a model depends on theirs."""

import collections
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

Shuffle = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class KeyOrder:
    """A call's dicts need the example's order, and so do the `keywords` that `**` gathers."""

    keywords: list[str]
    cause: str = "going through a dict"


def gathered_keywords(model: torch.nn.Module, example: Any) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    named = {x.name for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
    return [name for name in example[1] if name not in named]


def shuffles(model: torch.nn.Module, example: Any) -> list[Shuffle]:
    """Reversing swaps every pair, and rotating moves the middle key too."""
    args, kwargs = example
    most = max([len(gathered_keywords(model, example)), *_lengths([args, *kwargs.values()])])
    both: list[Shuffle] = [lambda keys: keys[::-1], lambda keys: keys[1:] + keys[:1]]
    return both[: max(most - 1, 0)]


def shuffled(tree: Any, shuffle: Shuffle) -> Any:
    def rebuild(x: Any) -> Any:
        return type(x)((key, shuffled(x[key], shuffle)) for key in shuffle([*x]))

    return pytree.tree_map_only(_is_dict, rebuild, tree, is_leaf=_is_dict)


def _lengths(tree: Any) -> Iterator[int]:
    for found in filter(_is_dict, pytree.tree_leaves(tree, is_leaf=_is_dict)):
        yield len(found)
        yield from _lengths([*found.values()])


def _is_dict(value: Any) -> bool:
    """A call's other containers are always checked for their order."""
    return type(value) in (dict, collections.OrderedDict)
