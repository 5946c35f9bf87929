"""Random models with awkward shapes, each built from a recipe that Hypothesis can shrink."""

import random
from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from random_steps import MAKERS, SIZES, parameters_of
from torch import nn

_NO_STEP = bytes(5)
_ATTEMPTS = 30
COUNT = 2  # The example's `n`.


@dataclass(frozen=True)
class Recipe:
    family: str
    shape: tuple[int, ...]
    seeds: tuple[bytes, ...]  # One for each step, so that dropping a step spares the others.


def recipes(family):
    # Not integers, which Hypothesis also takes from the source of whatever modules are loaded.
    seed = st.binary(min_size=len(_NO_STEP), max_size=len(_NO_STEP))
    # A step of control flow holds several others.
    seeds = st.lists(seed, min_size=6, max_size=6 if family == "control" else 16)
    return st.builds(Recipe, st.just(family), seed.map(_shape), seeds.map(tuple))


def _shape(seed):
    rng = random.Random(seed)
    return rng.choice([1, 2, 3]), *(rng.choice(SIZES) for _ in range(rng.choice([2, 3, 3])))


class Graph(nn.Module):
    """Applies each step to earlier values, and returns those at `results`."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList()
        self.steps, self.results = [], []

    def forward(self, x, n):
        values = [x]
        for _, function, sources in self.steps:
            values.append(_apply(function, sources, values, n))
        return tuple(values[result] for result in self.results)

    def __repr__(self):
        lines = (f"{i + 1}: {name} of {sources}" for i, (name, _, sources) in enumerate(self.steps))
        return "\n".join([*lines, f"results: {self.results}"])


def _apply(function, sources, values, n):
    takes_count = not isinstance(function, nn.Module) and "n" in parameters_of(function)
    return function(*(values[source] for source in sources), *[n] * takes_count)


def eagerly(function, *args):
    """PyTorch's control flow would otherwise go through Dynamo, which takes seconds."""
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return function(*args)


def build(recipe):
    """Returns the model and its example. A step that eager refuses is drawn again."""
    torch.manual_seed(0)
    graph, values, n = Graph(), [torch.randn(recipe.shape)], torch.tensor(COUNT)
    also_returned = set()
    for rng in (random.Random(seed) for seed in recipe.seeds if seed != _NO_STEP):
        is_returned = rng.random() < 0.1
        attempts = (_try_step(rng, MAKERS[recipe.family], values, n) for _ in range(_ATTEMPTS))
        if found := next(filter(None, attempts), None):
            step, value = found
            graph.steps.append(step)
            graph.layers.extend(part for part in step if isinstance(part, nn.Module))
            also_returned.update([len(values)] * is_returned)
            values.append(value)
    read = {source for _, _, sources in graph.steps for source in sources}
    graph.results = [i for i in range(len(values)) if i not in read or i in also_returned]
    return graph.eval(), (values[0], n)


def _try_step(rng, makers, values, n):
    maker = rng.choice(makers)
    sources = [max(len(values) - rng.choice([1, 1, 1, 2, 3]), 0)]
    try:
        made = maker(rng, values[sources[0]])
        if isinstance(made, nn.Module):
            made = repr(made), made.eval().requires_grad_(False)
        elif "y" in parameters_of(made[1]):
            sources.append(rng.randrange(len(values)))
        value = eagerly(_apply, made[1], sources, values, n)
    except (AttributeError, IndexError, KeyError, RuntimeError, ValueError):
        return None
    if 2 <= value.dim() <= 5 and 0 < value.numel() < 100_000 and value.abs().max() < 100:
        return (*made, sources), value
    return None
