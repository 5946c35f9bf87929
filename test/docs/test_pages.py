import re
import subprocess

import pytest
from docs.pages import PAGES, ROOT

from docs import pass_reference
from lowering.codegen.toolchain import find_tool


def test_the_pass_reference_is_current():
    assert pass_reference.PAGE.read_text() == pass_reference.render(), pass_reference.__doc__


def test_the_pass_reference_has_every_pass():
    usage = subprocess.check_output([find_tool("lowering-opt"), "--help"], text=True)
    flags = set(re.findall(r"^ +(--lowering-[\w-]+)", usage, re.MULTILINE))
    listed = set(re.findall(r"^### `(.*)`", pass_reference.PAGE.read_text(), re.MULTILINE))
    assert listed == {flag for flag in flags if not flag.endswith("-pipeline")}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "code", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name for name in PAGES if f"(docs/{name}.md)" not in readme] == ["README"]
