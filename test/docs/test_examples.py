"""Runs the manual's examples as they are written. This file supplies what they take as given."""

import dataclasses
import shlex
from collections import OrderedDict
from types import SimpleNamespace

import distributed
import pytest
import torch
import transformers
from docs.pages import PAGES, ROOT, examples
from torch import nn

import lowering
from lowering import cli
from lowering.tools.tuning import tuner


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x):
        x = x.clone().relu_()
        return self.linear(x).relu_().add_(x)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.head = nn.Sequential(OrderedDict(norm=nn.LayerNorm(64), gelu=nn.GELU()))

    def forward(self, x):
        return torch.einsum("ij,ij->i", self.head(self.blocks(x)), x)


@torch.library.custom_op("acme::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return (x / limit).tanh() * limit


def network():
    model, x = Network().eval(), torch.randn(8, 64)
    return {"model": model, "x": x, "image": x, "args": (x,), "Block": Block}


def text_model():
    ids = torch.randint(9, (2, 5))
    return {"model": lambda ids, mask: ids * mask, "ids": ids, "mask": ids > 2}


TINY = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}


def hugging_face():
    bert = transformers.BertModel(transformers.BertConfig(**TINY, num_attention_heads=2)).eval()
    tokens = {"input_ids": torch.randint(50, (2, 5)), "attention_mask": torch.ones(2, 5).long()}
    offline = SimpleNamespace(
        AutoModel=SimpleNamespace(from_pretrained=lambda name: bert),
        StaticCache=transformers.StaticCache,
    )
    return {"transformers": offline, "tokenizer": lambda *texts, **options: tokens}


def language_model():
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY, num_attention_heads=2))
    return {"model": llama.eval(), "prompt": torch.randint(50, (1, 4))}


def program():
    return {"program": lowering.export(Network().eval(), (torch.randn(8, 64),))}


def exported_program():
    return {"exported_program": torch.export.export(Network().eval(), (torch.randn(8, 64),))}


# By page and example: the names that it uses without making them. The first default to `network`.
GIVEN = {
    ("README", 0): dict,
    ("usage", 0): dict,
    ("dynamic-shapes", 0): text_model,
    ("explain", 0): program,
    ("models", 0): hugging_face,
    ("models", 1): language_model,
    ("preserving", 4): exported_program,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def brief_tuning(monkeypatch):
    search = tuner.run_search

    def search_briefly(compilation, inputs, plan):
        return search(compilation, inputs, dataclasses.replace(plan, seconds=1))

    monkeypatch.setattr(tuner, "run_search", search_briefly)


@pytest.mark.usefixtures("brief_tuning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_python_examples_run(page, request):
    names = {"torch": torch, "lowering": lowering, "__name__": "example"}
    for number, code in enumerate(examples(page, "python")):
        names |= GIVEN.get((page, number), dict if number else network)()
        if "distributed" in code:
            cluster = distributed.LocalCluster(
                n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            request.addfinalizer(cluster.close)
            names["address"] = cluster
        exec(compile(code, str(PAGES[page]), "exec"), names)


def commands(page):
    """The page's plain calls of `lowering`. Other tests have the pipes and the `acme` package."""
    lines = [line for block in examples(page, "sh") for line in block.splitlines()]
    calls = [shlex.split(line, comments=True) for line in lines if line.startswith("lowering ")]
    return [words[1:] for words in calls if not {"|", "acme"} & set(words)]


@pytest.mark.usefixtures("brief_tuning")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_run(page):
    shapes = ({0: torch.export.Dim("batch")},) if page == "portable" else None
    exported = torch.export.export(Network().eval(), (torch.randn(8, 64),), dynamic_shapes=shapes)
    torch.export.save(exported, "model.pt2")
    lowering.export(exported).save("program")
    for words in commands(page):
        assert cli.main(words) == 0, shlex.join(words)
