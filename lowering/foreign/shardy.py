"""Takes Shardy's annotations out of a module's text. They do not change what is computed.

This edits text because the dialect is not available, and so its ops cannot be parsed.
"""

import re

_MESH = re.compile(r"^[ \t]*sdy\.mesh @.*", re.MULTILINE)
_CONSTRAINT = re.compile(
    r"^([ \t]*%\w+ =) sdy\.(?:sharding_constraint|reshard) (%[\w#]+) <.*?> : (tensor<[^<>]*>)",
    re.MULTILINE,
)


def remove_annotations(text: str) -> str:
    """Every line keeps its number."""
    text = _MESH.sub("", text)
    return _CONSTRAINT.sub(r"\1 stablehlo.custom_call @Sharding(\2) : (\3) -> \3", text)
