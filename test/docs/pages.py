import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCE = re.compile(
    r"^```(\w*)(?: file=(\S+))?( numbers-vary)?\n(.*?)^```", re.MULTILINE | re.DOTALL
)


class Block(NamedTuple):
    language: str
    file: str | None  # Where the page tells its reader to save the block.
    numbers_vary: str | None  # Set if it shows times, or what depends on the machine.
    text: str
    line: int  # Of the opening fence.


def blocks(name):
    page = PAGES[name].read_text()
    return [
        Block(*found.groups(), line=page.count("\n", 0, found.start()) + 1)
        for found in _FENCE.finditer(page)
    ]
