import re
import shlex
from pathlib import Path

import click

from onceward.cli import onceward

DOCS = Path(__file__).parents[2] / "docs"


def test_every_command_line_in_the_manual_is_one_that_the_program_takes():
    text = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("cli.md", "console.md"))
    examples = [shlex.split(line) for line in re.findall(r"^    onceward (.+)", text, re.MULTILINE)]
    assert len(examples) > 15
    for name, *words in examples:
        onceward.get_command(click.Context(onceward), name).make_context(name, words)
