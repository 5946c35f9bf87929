"""Pretrained models under `torch.compile`: fine-tuning, and generating text."""

import copy
import warnings

import torch
import transformers

STEPS = 20
TEXTS = ["a fine film", "dull and far too long", "I loved each minute", "what a waste of time"]


def compiled(model):
    return torch.compile(model, backend="lowering")


def compare_curves(model, batches, rate):
    """Both the model and the optimizer's step are compiled. Dropout is on."""
    curves = []
    for each, wrap in ((copy.deepcopy(model), compiled), (model, lambda function: function)):
        optimizer = torch.optim.AdamW([w for w in each.parameters() if w.requires_grad], rate)
        forward, step, losses = wrap(each.train()), wrap(optimizer.step), []
        torch.manual_seed(1)
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("error", "lowering: ")
            for index in range(STEPS):
                optimizer.zero_grad()
                losses.append(forward(**batches[index % len(batches)]).loss)
                losses[-1].backward()
                step()
        curves.append(torch.stack(losses).detach())
    ours, theirs = curves
    assert theirs[-2:].mean() < 0.8 * theirs[:2].mean(), theirs
    torch.testing.assert_close(ours, theirs, atol=2e-3 * theirs[0].item(), rtol=0)
    return f"loss {theirs[0]:.3f} to {theirs[-1]:.3f}, within {(ours - theirs).abs().max():.0e}"


def fine_tune_minilm(_):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [
        {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.tensor(labels)}
        for texts, labels in ((TEXTS, [1, 0, 1, 0]), (TEXTS[:2], [1, 0]))
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return compare_curves(model, batches, 1e-4)


def fine_tune_distilgpt2(_):
    name = "distilbert/distilgpt2"
    ids = transformers.AutoTokenizer.from_pretrained(name)(". ".join(TEXTS), return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return compare_curves(model, [{**ids, "labels": ids.input_ids, "use_cache": False}], 5e-5)


def generate_smollm2(_):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt = transformers.AutoTokenizer.from_pretrained(name)("Once upon a", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    settings = {"max_new_tokens": 24, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**prompt, **settings)
    # As `generate` compiles a model by itself.
    config = transformers.CompileConfig(backend="lowering")
    config._compile_all_devices = True
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "lowering: ")
        ours = model.generate(**prompt, **settings, compile_config=config)
    torch.testing.assert_close(ours, expected)
    assert hasattr(model, "_compiled_call")
    return "the same 24 tokens"


CHECKS = {
    check.__name__: check for check in (fine_tune_minilm, fine_tune_distilgpt2, generate_smollm2)
}
