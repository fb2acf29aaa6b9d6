"""Turning values into HTML. Every string that a template prints is escaped, with its control characters spelled out."""

import re
from collections.abc import Mapping

import jinja2
from markupsafe import Markup, escape

from onceward.common.values import shown, visible
from onceward.reports import operator_text

# A member's name at the start of a line of indented JSON, once escaped. Its own quotes follow a backslash.
_NAME = re.compile(r"^( *)(&#34;(?:\\.|[^\\\n])*?&#34;):", re.MULTILINE)


def _printed(value: object) -> object:
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _pretty(text: str) -> Markup:
    return Markup(_NAME.sub(r"\1<b>\2</b>:", str(escape(text))))


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("onceward.server.console"),
    autoescape=True,
    finalize=_printed,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals["wording"] = operator_text
_environment.filters |= {"json": lambda value: shown(value, indent=2), "pretty": _pretty, "cut": visible}


def render(template: str, values: Mapping[str, object]) -> str:
    return _environment.get_template(f"{template}.html").render(values)
