"""Runs the case that a pass's lit test marks as its example.

The case lies between `// EXAMPLE: FLAGS` and `// EXAMPLE-END`. It may use the file's aliases.
"""

import re
import shlex
import subprocess
import textwrap

from docs.pages import ROOT

from lowering.codegen.toolchain import find_tool

MOST_LINES = 45
MARKED = re.compile(r"^// EXAMPLE: (.*)\n((?s:.*?))^// EXAMPLE-END\n", re.MULTILINE)


def find_example(phase, name):
    """The test that has the example, and the match of `MARKED` in it."""
    place = ROOT / "test/passes" / phase / name
    tests = [*place.parent.glob(f"{name}.mlir"), *place.glob("*.mlir")]
    found = [(test, match) for test in tests for match in MARKED.finditer(test.read_text())]
    assert len(found) == 1, f"the tests of {name} must mark one example, and mark {len(found)}"
    return found[0]


def source_of(example):
    """The case without its comments, after the aliases that it needs."""
    text = re.sub(r"^ *//.*\n", "", example[2], flags=re.MULTILINE).strip()
    earlier = example.string[: example.start()].rpartition("// -----")[2]
    for line, alias in reversed(re.findall(r"^(([#!]\w+) = .*)", earlier, re.MULTILINE)):
        if re.search(rf"{alias}\b", text):
            text = f"{line}\n{text}"
    return text


def shorten(module):
    """Drops a bare `module` around the ops, and a chip's long list of features."""
    module = re.sub(r'features = "[^"]{40,}"', 'features = "..."', module)
    bare = re.compile(r"^module {\n(.*)^}", re.MULTILINE | re.DOTALL)
    return bare.sub(lambda found: textwrap.dedent(found[1]), module).strip()


def describe_example(phase, name):
    """Paragraphs with the example before and after. A pass that only checks shows what it says."""
    test, example = find_example(phase, name)
    flags, before = example[1], source_of(example)
    assert f"--lowering-{name}" in flags, f"the example in {test} does not run its pass"
    command = [find_tool("lowering-opt"), *shlex.split(flags)]
    run = subprocess.run(command, input=before, capture_output=True, text=True)
    if "// expected-" in example[2]:
        verb, language = "reports", "text"
        after = "\n".join(re.findall(r"\b(?:error|remark): .*", run.stderr))
    else:
        assert run.returncode == 0, run.stderr
        verb, language, after = "gives", "mlir", shorten(run.stdout)
    assert 0 < len(after.splitlines()) <= MOST_LINES, f"the example in {test} gives\n{after}"
    yield f"From [its test](../{test.relative_to(ROOT)}):"
    yield f"```mlir\n{before}\n```"
    yield f"`lowering-opt {flags}` {verb}:"
    yield f"```{language}\n{after}\n```"
