"""The names in a saved generator. Telling one from an artifact needs no `transformers`."""

from lowering.support.folders import FolderFormat

DECODER, ENCODER, TOKENIZER = "decoder", "encoder", "tokenizer"
CONFIG, SETTINGS = "config.json", "generation_config.json"
FORMAT = FolderFormat(
    name="lowering.generator",
    version=1,
    noun="generator",
    manifest="generator.json",
    files=(CONFIG, SETTINGS, DECODER, ENCODER, TOKENIZER),
    marks=("generator.json",),
    folders=(DECODER, ENCODER, TOKENIZER),
    is_exclusive=True,
)
