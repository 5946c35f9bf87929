"""Follows each page of the manual. This file supplies what the pages take as given."""

import dataclasses
import os
import sys
from pathlib import Path

import pytest
import torch
from docs.pages import PAGES, ROOT, Block, blocks
from docs.session import Session, commands, shows

import lowering
from lowering.tools.tuning import tuner


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where the reader is: beside `examples`, with the tools at hand and an empty cache."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    for tools in (Path(sys.executable).parent, ROOT / "build/dev/bin"):
        monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)


@pytest.fixture
def network():
    """What a page means by `model`, `x` and `program` if it does not say."""
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()), torch.randn(8, 64)
    program = lowering.export(model.eval(), (x,))
    return {"torch": torch, "lowering": lowering, "model": model, "x": x, "program": program}


@pytest.fixture
def tiny_downloads(monkeypatch):
    """Models with random weights, in place of those that the page downloads."""
    import transformers

    tiny = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24}
    tiny |= {"num_hidden_layers": 1, "num_attention_heads": 2}

    def tokenize(texts, **options):
        ids = torch.randint(50, (len(texts), 5))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    for loader, loaded in {
        "AutoModel": transformers.BertModel(transformers.BertConfig(**tiny)).eval(),
        "AutoModelForCausalLM": transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**tiny)
        ).eval(),
        "AutoTokenizer": tokenize,
    }.items():
        monkeypatch.setattr(
            getattr(transformers, loader), "from_pretrained", lambda name, x=loaded, **options: x
        )
    return {}


@pytest.fixture
def tiny_chat_model(monkeypatch):
    import language_models
    import transformers

    model, tokenizer = language_models.build("llama"), language_models.tokenizer()
    tokenizer.chat_template = "{% for turn in messages %}w7 {{ turn.content }} w9{% endfor %}"
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: model
    )
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    return {}


@pytest.fixture
def cluster():
    """It is in this process. test/tools/test_tune.py has workers of their own."""
    import distributed

    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(processes=False, protocol="inproc://", **options) as local:
        yield {"address": local}


@pytest.fixture
def brief_tuning(monkeypatch):
    search = tuner.run_search

    def search_briefly(compilation, inputs, plan):
        return search(compilation, inputs, dataclasses.replace(plan, seconds=0.01))

    monkeypatch.setattr(tuner, "run_search", search_briefly)


@pytest.fixture
def litert():
    pytest.importorskip("litert_converter", reason="./dev test-outside installs it")
    return {}


# The fixture with the names that a page uses without making them.
GIVEN = {
    "artifacts": "network",
    "explain": "network",
    "generating": "tiny_chat_model",
    "litert": "litert",
    "models": "tiny_downloads",
    "schedules": "cluster",
}
# The generator of `passes` runs its examples, and those of `development` run the tests themselves.
INTERNALS = {"architecture", "passes", "dialect", "development"}


def has_examples(page):
    return any(block.language != "sh" or commands(block) for block in blocks(page))


def marked(page):
    return pytest.param(page, marks=[pytest.mark.outside] if page == "litert" else [])


@pytest.mark.parametrize(
    "page", [marked(p) for p in PAGES if p not in INTERNALS and has_examples(p)]
)
@pytest.mark.usefixtures("folder", "brief_tuning")
@pytest.mark.filterwarnings("ignore:tune had no time", "ignore:.*for want of a body")
@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")
def test_a_reader_sees_what_the_page_shows(page, capfd, request):
    given = request.getfixturevalue(GIVEN[page]) if page in GIVEN else {}
    Session(page, {"__name__": "example", **given}, capfd).follow()


@pytest.mark.parametrize(
    ("language", "text", "is_shown"),
    [
        ("mlir", "func @f(%x: f32) {\n  ...\n  return %y", True),
        ("mlir", "%y = negf ... : f32", True),
        ("mlir", "%y = negf %x : f64", False),
        ("mlir", "%0 = negf %x : f32", True),
        ("mlir", "%y = negf %arg0 : f32", False),
        ("mlir", "return %y ... negf", False),
        ("mlir", 'loc("neg"(""("model.py":3:0)))', True),
        ("mlir", 'loc("neg"(""("model.py":4:0)))', False),
        ("text", "func ... }", True),
        ("text", "%y = negf %x : f32", False),
    ],
)
def test_what_counts_as_shown(language, text, is_shown):
    printed = """func @f(%x: f32 loc("x)"(""))) {
      %y = negf %x : f32 loc("neg"(""("model.py":3:0)))
      return %y
    }"""
    assert shows(Block(language, None, None, text, 1), printed) == is_shown


@pytest.mark.parametrize("numbers_vary", [None, " numbers-vary"])
def test_numbers_count_unless_they_vary(numbers_vary):
    block = Block("text", None, numbers_vary, "0.5 ms in map_4_00ab12", 1)
    assert shows(block, "0.5 ms in map_4_ffee99")
    assert shows(block, "12.25 ms in map_4_ffee99") == bool(numbers_vary)
    assert not shows(block, "0.5 ms in scan_4_00ab12")
