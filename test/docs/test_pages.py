import re
import subprocess

import pytest
from docs.pages import PAGES, ROOT

import lowering
from docs import api_reference, dialect_reference, pass_reference, stablehlo_reference, tablegen
from lowering.codegen.toolchain import find_tool


@pytest.mark.parametrize(
    "reference",
    [api_reference, pass_reference, dialect_reference, stablehlo_reference],
    ids=lambda r: r.PAGE.stem,
)
def test_the_generated_page_is_current(reference):
    assert reference.PAGE.read_text() == reference.render(), "run `.venv/bin/python test/docs`"


def test_the_api_reference_has_every_public_name():
    listed = {name for part in api_reference.SECTIONS for name in api_reference.names_in(part)}
    assert listed == {*lowering.__all__, "State"}


@pytest.mark.parametrize("phase", pass_reference.PHASES)
def test_a_pass_has_one_name_for_its_file_and_its_flag(phase):
    folder = tablegen.PASSES / phase
    for record in tablegen.instances(tablegen.read_records(folder / "Passes.td"), "PassBase"):
        name = record["!name"]
        assert (folder / f"{name}.cpp").exists()
        assert record["argument"] == "lowering" + re.sub(r"(?=[A-Z])", "-", name).lower()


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
