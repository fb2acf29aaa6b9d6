"""Renders the templates. Every string that one prints is HTML-escaped, and has its control characters made visible."""

import re
from collections.abc import Mapping

import jinja2
from markupsafe import Markup, escape

from onceward.common.values import shown, visible
from onceward.policy.redaction import hide_secrets
from onceward.reports import operator_text

# Matches a key at the start of a line of indented JSON, after HTML escaping has turned each quote into `&#34;`.
_JSON_KEY = re.compile(r"^( *)(&#34;(?:\\.|[^\\\n])*?&#34;):", re.MULTILINE)


def _finalize(value: object) -> object:
    """Jinja calls this on each value just before it escapes and prints it."""
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _highlight_keys(text: str) -> Markup:
    """Escape indented JSON for HTML, and put its keys in bold."""
    return Markup(_JSON_KEY.sub(r"\1<b>\2</b>:", str(escape(text))))


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("onceward.server.console"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals["wording"] = operator_text
_environment.filters |= {
    "json": lambda value: shown(value, indent=2),
    "pretty": _highlight_keys,
    "cut": visible,
    "without_secrets": hide_secrets,
}


def render(template: str, values: Mapping[str, object]) -> str:
    return _environment.get_template(f"{template}.html").render(values)
