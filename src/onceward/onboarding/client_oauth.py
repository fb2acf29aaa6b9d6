"""Finding the OAuth settings in a client's entry for a server. Each client spells them in its own way."""

import re
from typing import NamedTuple

from onceward.common.values import Json
from onceward.policy.expressions import as_text

# For each of our settings, the places where an entry may have it. Claude Code, VS Code and Gemini CLI use an `oauth`
# block, Cursor uses an `auth` block, and Codex puts its keys in the entry itself.
_LOCATIONS = {
    "client_id": ("oauth.clientId", "oauth.client_id", "auth.CLIENT_ID"),
    "client_secret": ("oauth.clientSecret", "auth.CLIENT_SECRET"),
    "scopes": ("oauth.scopes", "auth.scopes", "scopes"),
    "resource": ("oauth_resource",),
    "issuer": ("oauth.issuer", "oauth.authServerMetadataUrl"),
    "redirect_uri": ("oauth.redirectUri", "oauth.callbackPort"),
}
# Removing this from the URL of an issuer's metadata leaves the issuer. It can be in the middle of the URL, because
# RFC 8414 puts it before the issuer's path, whereas OpenID Connect puts it after.
_WELL_KNOWN_PATH = re.compile(r"/\.well-known/(?:oauth-authorization-server|openid-configuration)")


class Setting(NamedTuple):
    text: str
    location: str
    """Where the entry has it, such as `oauth.clientSecret`."""


def settings(entry: Json) -> dict[str, Setting]:
    """Return the OAuth settings that an entry has, under the names that our configuration uses."""
    found = {}
    for name, locations in _LOCATIONS.items():
        for location in locations:
            if value := _value_at(entry, location):
                found[name] = Setting(_our_form(name, location, value), location)
                break
    return found


def _value_at(entry: Json, location: str) -> object:
    """Return the value at a location, or None if there is none or its block is switched off."""
    block_name, _, key = location.rpartition(".")
    block = entry.get(block_name) if block_name else entry
    if not isinstance(block, dict) or block.get("enabled") is False:
        return None
    return block.get(key)


def _our_form(name: str, location: str, value: object) -> str:
    text = " ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    if location == "oauth.callbackPort":
        return f"http://localhost:{text}/callback"
    if name == "issuer":
        return _WELL_KNOWN_PATH.sub("", text)
    return text
