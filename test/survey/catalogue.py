"""The text and vision model types of the installed `transformers`, each with a class to run."""

import re

import transformers
from transformers.models.auto import modeling_auto

# Many speech and time-series models declare the default modality, which is text.
_OTHER_FIELDS = re.compile(
    "audio|speech|_tts|encodec|musicgen|voxtral|pop2piano|^(bark|clvp|dia|vits|pe_video.*|pi05?)$"
    "|decision_transformer|weathernext"
)
_SEEN = {"text", "image", "video"}


def _class_names():
    """The bare model where there is one, else the model with the first head that it has."""
    found = {}
    for table in sorted(vars(modeling_auto), key=lambda name: name != "MODEL_MAPPING_NAMES"):
        if re.fullmatch(r"MODEL_(FOR_\w+_)?MAPPING_NAMES", table):
            for kind, names in getattr(modeling_auto, table).items():
                found.setdefault(kind, names if isinstance(names, str) else names[0])
    return found


CLASS_NAMES = _class_names()


def model_class(name):
    return getattr(transformers, CLASS_NAMES[name])


def is_text_or_vision(name):
    """A model that also hears counts if it sees. This imports the model's code."""
    if _OTHER_FIELDS.search(name):
        return False
    kind = model_class(name)
    declared = getattr(kind, "input_modalities", "text")
    modalities = {declared} if isinstance(declared, str) else set(declared)
    if getattr(kind, "main_input_name", None) in ("input_values", "input_features"):
        return False
    return modalities <= _SEEN or "image" in modalities
