"""No module reads another's private names. Ruff's rule for this cannot tell ours from torch's."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lowering"
# These are read from the objects of torch and of Python. Some modules of ours use the same names.
ALSO_OTHERS = {
    "_buffers",
    "_constants",
    "_fields",
    "_identity",
    "_parameters",
    "_record",
    "_replace",
    "_version",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.Attribute) and is_own(node):
                yield node.attr


def read_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lowering"):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.Attribute) and not is_own(node):
            is_torchs = ast.unparse(node).partition(".")[0] in ("torch", "aten")
            yield from [] if is_torchs else [(node.attr, node.lineno)]


def trespasses(sources):
    trees = {name: ast.parse(text) for name, text in sources.items()}
    own = {name: set(filter(is_private, defined_in(tree))) for name, tree in trees.items()}
    private = set().union(*own.values())
    return [
        f"{name}:{line} reads {read}"
        for name, tree in trees.items()
        for read, line in read_in(tree)
        if read in private - own[name] - ALSO_OTHERS
    ]


@pytest.mark.one_in(2)
def test_no_module_reads_anothers_private_names():
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py")}
    assert trespasses(sources) == []


def test_the_check_sees_an_attribute_and_an_import():
    owner = "_LIMIT = 1\nclass A:\n    def __init__(self):\n        self._count = 0"
    reader = "from lowering.owner import _LIMIT, A\nA()._count"
    found = trespasses({"owner": owner, "reader": reader})
    assert found == ["reader:1 reads _LIMIT", "reader:2 reads _count"]
