"""A client's OAuth settings for one server, under our names."""

import re

from onceward.common.values import Json
from onceward.policy.expressions import as_text

# Claude Code, VS Code and Gemini CLI have an `oauth` block, Cursor an `auth` block, and Codex keys in the entry itself.
_PLACES = {
    "client_id": ("oauth.clientId", "oauth.client_id", "auth.CLIENT_ID"),
    "client_secret": ("oauth.clientSecret", "auth.CLIENT_SECRET"),
    "scopes": ("oauth.scopes", "auth.scopes", "scopes"),
    "resource": ("oauth_resource",),
    "issuer": ("oauth.issuer", "oauth.authServerMetadataUrl"),
    "redirect_uri": ("oauth.redirectUri", "oauth.callbackPort"),
}
# RFC 8414 puts this before the issuer's path, and OpenID Connect after it.
_WELL_KNOWN = re.compile(r"/\.well-known/(?:oauth-authorization-server|openid-configuration)")


def settings(entry: Json) -> dict[str, tuple[str, str]]:
    """Each setting's text, and where in the entry it stands."""
    found = {}
    for name, places in _PLACES.items():
        for where in places:
            block, _, key = where.rpartition(".")
            holder = entry.get(block) if block else entry
            if isinstance(holder, dict) and holder.get("enabled") is not False and (value := holder.get(key)):
                text = " ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
                text = f"http://localhost:{text}/callback" if key == "callbackPort" else text
                found[name] = (_WELL_KNOWN.sub("", text) if name == "issuer" else text, where)
                break
    return found
