"""The manual's examples work, and its tables say what the code does."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import typing
from collections import defaultdict
from pathlib import Path

import click
import pytest
from pydantic import BaseModel
from ruamel.yaml import YAML

from onceward.cli import onceward
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config
from onceward.policy.figures import FIGURES
from onceward.policy.refusals import Code
from onceward.policy.states import MOVES
from onceward.reports.event_text import SENTENCES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(language, pages=PAGES):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in pages
        for number, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```", text(page), re.M | re.S))
    ]


def is_configuration(block):
    return not Config.model_fields.keys().isdisjoint(YAML(typ="safe").load(block))


class Anything(defaultdict):
    def __contains__(self, name):
        return True

    def __missing__(self, name):
        return "https://hooks.example/" if name.endswith("URL") else (name.replace("_", "") * 40)[:44]


@pytest.mark.parametrize("block", [block for block in blocks("yaml") if is_configuration(*block.values)])
def test_a_configuration_loads(block):
    assert yaml_loader.parse(block, Config, "example", Anything()).model_fields_set


@pytest.mark.parametrize("block", blocks("python"))
def test_python_runs(block, tmp_path):
    (tmp_path / "example.py").write_text(block, encoding="utf-8")
    if "asyncio.run" in block:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {"PATH": path, "HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
        command = [sys.executable, "-W", "error", "example.py"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    else:
        assert any(map(callable, runpy.run_path(str(tmp_path / "example.py")).values()))


@every_page
def test_each_command_and_option_exists(page):
    for line in re.findall(r"(?:^|`|\$ )onceward ([a-z][^`\n#|]*)", text(page), re.M):
        name, *words = shlex.split(line.partition(" -- ")[0].rstrip("\\ "))
        command = onceward.get_command(click.Context(onceward), name)
        assert command, line
        known = {
            flag for it in (command, *getattr(command, "commands", {}).values()) for p in it.params for flag in p.opts
        }
        assert {*re.findall(r"--[a-z-]+", " ".join(words))} <= known | {"--help"}, line


@every_page
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", text(target), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_the_readme_lists_every_page():
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages <= {*re.findall(r"\]\((.*?)\)", text(PAGES[0]))}


def test_each_file_that_the_architecture_names_exists():
    paths = re.findall(r"`(\w+/[\w/.]*)`", text(ROOT / "docs/design/architecture.md"))
    assert paths
    assert [path for path in paths if not any((base / path).exists() for base in (ROOT, ROOT / "src/onceward"))] == []


def test_the_state_diagram_is_the_state_table():
    moves = "".join(f"    {state} --> {to}: {move}\n" for (state, move), to in MOVES.items())
    assert f"```mermaid\nstateDiagram-v2\n    [*] --> planned\n{moves}```" in text(ROOT / "docs/design/concepts.md")


def test_every_code_event_and_figure_is_in_the_manual():
    words = set(re.findall(r"`(\w+)`", " ".join(map(text, PAGES))))
    assert {*typing.get_args(Code), *SENTENCES, *FIGURES} <= words


def test_every_key_and_command_is_in_the_manual():
    def keys(annotation):
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            for name, field in annotation.model_fields.items():
                yield field.alias or name
                yield from keys(field.annotation)
        for member in typing.get_args(annotation):
            yield from keys(member)

    words = set(re.findall(r"\w+", " ".join(map(text, PAGES))))
    assert {key for key in keys(Config) if not re.match(r"(concurrent_)?per_", key)} <= words
    for name in onceward.list_commands(click.Context(onceward)):
        assert re.search(rf"`(onceward )?{name}\b", text(ROOT / "docs/reference/cli.md")), name
