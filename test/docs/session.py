"""Follows a page of the manual as a reader would, block by block, in the current folder.

| Block | What happens |
|---|---|
| One with `file=NAME` after its language | It is saved under that name. |
| `python` | It runs, with the names that the page's earlier blocks made. |
| `pycon` | It runs as a doctest, on a copy of those names. |
| `sh` | Each line runs that starts with one of `PROGRAMS`. It must succeed, or end in `# fails`. |
| `text` | It must be all that the last example printed. |
| `mlir`, `asm`, `json` | It must be a part of what the last example printed. |
| `c`, `toml` | Nothing. Any other language, or none, is a fault, so no result goes unchecked. |

In results, `...` stands for anything. These do not count: white space, the hashes in the names of
kernels, the names of IR's values other than arguments, its locations unless the block shows one,
and numbers if `numbers-vary` follows the language.
"""

import doctest
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from docs.pages import PAGES, blocks

from lowering import cli

PROGRAMS = {"lowering", "lit", "cat", "ls", "sed"}
RESULTS = {"text", "mlir", "asm", "json"}
ILLUSTRATIONS = {"c", "toml"}
_ARBITRARY_NAME = re.compile(r"(?<=%)(?!arg\d)[\w-]+|(?<=_)[0-9a-f]{6}\b")
_NUMBER_OR_RULE = re.compile(r"\d+|--+")


def without_locations(text):
    """A location's parentheses nest, and it may come last in a list of arguments."""
    kept, *rest = text.split(" loc(")
    for part in rest:
        depth = 1
        for token in re.finditer(r'"[^"]*"|[()]', part):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth == 0:
                kept += part[token.end() :]
                break
    return kept


def essence(text, numbers_vary):
    text = _ARBITRARY_NAME.sub("", text)
    return "".join((_NUMBER_OR_RULE.sub("0", text) if numbers_vary else text).split())


def shows(block, printed):
    if "loc(" not in block.text:
        printed = without_locations(printed)
    texts = block.text if block.language == "text" else f"...{block.text}...", printed
    wanted, printed = (essence(text, block.numbers_vary) for text in texts)
    return doctest.OutputChecker().check_output(wanted, printed, doctest.ELLIPSIS)


def commands(block):
    """The lines that can run here. The package `acme` has a test of its own."""
    lines = re.sub(r"(?<=\|)\n|\\\n", " ", block.text).splitlines()
    return [line for line in lines if line.split(" ")[0] in PROGRAMS and "acme" not in line]


class Session:
    def __init__(self, page, names, capture):
        self.page, self.names, self.capture = page, names, capture
        self.path, self.faults = str(PAGES[page]), []

    def follow(self):
        runners = {"python": self.run_python, "pycon": self.run_doctest, "sh": self.run_shell}
        printed = ""
        for block in blocks(self.page):
            place = f"{self.path}:{block.line}"
            if block.file:
                Path(block.file).parent.mkdir(parents=True, exist_ok=True)
                Path(block.file).write_text(block.text)
            elif block.language in runners:
                printed = runners[block.language](block)
            elif block.language in RESULTS:
                if not shows(block, printed):
                    self.faults.append(f"{place}: the example printed\n{printed}")
            elif block.language not in ILLUSTRATIONS:
                self.faults.append(f"{place}: the block needs one of the languages in {__file__}")
        if self.faults:
            pytest.fail("\n".join(self.faults), pytrace=False)

    def run_python(self, block):
        # Capture reads the model's source, so the code must have the page's own line numbers.
        exec(compile("\n" * block.line + block.text, self.path, "exec"), self.names)
        return self.capture.readouterr().out

    def run_doctest(self, block):
        parser = doctest.DocTestParser()
        test = parser.get_doctest(block.text, self.names, self.page, self.path, block.line)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
        # Dynamo keeps names of its own among the globals, and fails at exit if they are gone.
        runner.run(test, out=self.faults.append, clear_globs=False)
        return self.capture.readouterr().out

    def run_shell(self, block):
        printed = ""
        for line in commands(block):
            status, out, errors = self.run_command(line)
            assert bool(status) == line.endswith("# fails"), f"{line}\n{out}{errors}"
            printed += out
        return printed

    def run_command(self, line):
        """`lowering` runs in this process, which spares the seconds that its imports take."""
        out = ""
        if line.startswith("lowering "):
            first, _, line = line.partition(" | ")
            status = cli.main(shlex.split(first, comments=True)[1:])
            out, errors = self.capture.readouterr()
            if status or not line:
                return status, out, errors
        done = subprocess.run(line, shell=True, input=out, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr
