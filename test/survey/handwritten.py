"""Counts the ops that a model spells out by hand, and holds a program's composites against them.

The count comes from a run in eager and from the names of the model's functions, so it shares
nothing with the recogniser, which sees no names.
"""

import collections
import re
import sys

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

KINDS = {
    "aten.rms_norm.default": "rms_norm",
    "aten.layer_norm.default": "layer_norm",
    "aten.gelu.default": "gelu",
    "aten.scaled_dot_product_attention.default": "attention",
    "lowering.rotary": "rotary",
}
_NORM = re.compile(r"(?i)(?!.*(batch|group|l2|qk|vector)_?norm).*norm")
_GELU = re.compile(r"(?i)(?!.*quick).*gelu")
# Deformable and additive attention have no product of queries and keys.
_ATTENTION = re.compile(r"(?i)(?!.*(deformable|additive)att).*(attention|attn)")
_ROTARY = re.compile(r"\w*apply_\w*(rotary|rope)\w*|rotate_queries_or_keys")


class _Counter(TorchFunctionMode):
    def __init__(self, model):
        super().__init__()
        self.counts = collections.Counter()
        self._paths = {module: path for path, module in model.named_modules()}
        self._modules = [model]
        self._centring = None  # The latest call of a norm's function that subtracted.
        self._rotating = []  # For each running rotary function, whether it has called another.

    def enter(self, module, _):
        self._modules.append(module if module in self._paths else self._modules[-1])

    def leave(self, *_):
        self._modules.pop()

    def _note(self, kind, count=1):
        self.counts[kind, self._paths[self._modules[-1]]] += count

    def __torch_function__(self, function, types, args=(), kwargs=None):
        op, frame = getattr(function, "__name__", "").strip("_"), sys._getframe(1)
        while frame.f_globals["__name__"].partition(".")[0] == "torch":
            frame = frame.f_back
        caller = frame.f_code.co_qualname
        if _NORM.match(caller):
            if op == "sub":
                self._centring = frame
            is_root = op == "pow" and isinstance(args[-1], float) and abs(args[-1]) == 0.5
            if is_root or op in ("rsqrt", "sqrt"):
                self._note("layer_norm" if self._centring is frame else "rms_norm")
        if op in ("tanh", "erf") and _GELU.match(caller):
            self._note("gelu")
        if op == "softmax" and _ATTENTION.match(f"{type(self._modules[-1]).__name__} {caller}"):
            self._note("attention")
        return function(*args, **kwargs or {})

    def watch(self, frame, event, result):
        if event not in ("call", "return") or not _ROTARY.fullmatch(frame.f_code.co_name):
            return
        if event == "call":
            self._rotating = [True] * len(self._rotating) + [False]
        elif not self._rotating.pop():
            self._note("rotary", sum(map(torch.is_tensor, pytree.tree_leaves(result))))


def count(model, inputs):
    """How often each module itself computes each kind of op, by `(kind, path)`."""
    counter, hooks = _Counter(model), torch.nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(counter.enter),
        hooks.register_module_forward_hook(counter.leave),
        counter,
    ):
        sys.setprofile(counter.watch)
        try:
            model(**inputs)
        finally:
            sys.setprofile(None)
    return counter.counts


def score(model, counts, program):
    """Gives the ops that were missed, and the composites that the count does not have."""
    first_paths = {module: path for path, module in model.named_modules()}
    paths = {path: first_paths[x] for path, x in model.named_modules(remove_duplicate=False)}
    ops = {op.node: op for op in program.source_ops}
    left, reasons, surplus = collections.Counter(counts), collections.defaultdict(list), []
    for found in program.recognitions:
        # A graph for other sizes has the same ops again.
        if found.name not in KINDS or re.match(r"case\d+_", found.nodes[0]):
            continue
        kind, parts = KINDS[found.name], [ops[node] for node in found.nodes if node in ops]
        modules = dict.fromkeys([found.module, *(op.module for op in parts)])
        places = [(kind, paths.get(module, module)) for module in modules]
        line = f"{found.file.rpartition('/')[2]}:{found.line}"
        if found.miss or not any(op.outcome == "recognised" for op in parts):
            for place in places:
                reasons[place].append(f"{line}: {found.miss or 'it became no composite'}")
        elif place := next((place for place in places if left[place] > 0), None):
            left[place] -= 1
        else:
            surplus.append({"kind": kind, "module": found.module, "line": line})
    missed = [
        {"kind": kind, "module": path, "count": n, "reasons": [*dict.fromkeys(reasons[kind, path])]}
        for (kind, path), n in (+left).items()
    ]
    return missed, surplus
