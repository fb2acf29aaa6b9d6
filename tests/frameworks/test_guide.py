"""The code in docs/guides/frameworks.md is the examples' own. The examples themselves are tested by `run`."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/frameworks.md").read_text(encoding="utf-8")
# Each framework's heading links to its program.
PROGRAMS = {name: ROOT / path for name, path in re.findall(r"^## \[(.*?)\]\(\.\./\.\./(.*?)\)", GUIDE, re.M)}


def unindented(code):
    return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"


def test_every_example_has_a_recipe():
    assert set(PROGRAMS.values()) == set(ROOT.glob("examples/frameworks/*/agent.*"))


def test_the_guide_quotes_its_example():
    [excerpt] = re.findall(r"^```\w+\n(.*?)^```", GUIDE, re.M | re.S)
    assert unindented(excerpt) in unindented(PROGRAMS["LangGraph"].read_text(encoding="utf-8"))


def test_every_example_pauses_on_the_codes_that_the_guide_names():
    codes = re.findall(r"`(\w+)`", re.search(r"`UNSETTLED` codes, which are (.*?)\.", GUIDE, re.S)[1])
    for program in PROGRAMS.values():
        unsettled = re.search(r"UNSETTLED = (.*)", program.read_text(encoding="utf-8"))[1]
        assert re.findall(r"\w+", unsettled) == codes
