"""Which names of fields, variables, headers and options stand for a secret.

A name is judged by its last word, because that says what the value is: `access_token` is a token, while `token_type`
and `password_policy` are only about one.
"""

import re
from functools import lru_cache

# People choose these, so a value of any length may be one.
_PASSWORDS = ("password", "passwd", "passphrase", "passcode", "pwd", "secret", "cvv", "cvc", "passwords", "pw", "psk")
# Programs make these, so a very short value is something else, such as the currency in `"token": "USDC"`.
_GENERATED = (
    *("token", "apikey", "credential", "credentials", "secrets", "authorization", "auth", "bearer", "jwt"),
    *("cookie", "cookies", "mnemonic"),
)
_SHORT_CODES = ("pin", "otp", "totp")
_MIN_GENERATED_LENGTH = 8
_MIN_CODE_LENGTH = 4
_MIN_LENGTH_BY_LAST_WORD = {"pass": 1, "answer": 1, "code": _MIN_CODE_LENGTH, "codes": _MIN_CODE_LENGTH}
# "fa" is what remains of "2fa".
_BEFORE_CODE = {
    *("recovery", "backup", "verification", "security", "access", "secret", "reset", "login", "auth", "authorization"),
    *("mfa", "fa", "factor", "otp", "totp", "pin", "pass"),
}
# These last words mean a secret only after certain others.
_SECRET_AFTER = {
    "key": {
        *("api", "access", "secret", "private", "signing", "encryption", "master", "license", "licence", "auth"),
        *("app", "application", "account", "subscription", "shared", "admin", "session", "service", "role", "hmac"),
        *("recovery", "unseal"),
    },
    "keys": {"api", "access", "secret", "private"},
    "pass": {
        *("db", "database", "smtp", "mail", "ftp", "user", "admin", "root", "auth", "redis", "mysql", "proxy"),
        *("new", "old", "login"),
    },
    "code": _BEFORE_CODE,
    "codes": _BEFORE_CODE,
    "answer": {"security", "secret"},
    "number": {"card"},
    "phrase": {"seed", "recovery", "pass"},
}
# A token or a key with one of these words before it marks a place or names a thing, and opens nothing.
_NOT_SECRET_AFTER = {
    *("page", "paging", "pagination", "next", "prev", "previous", "continuation", "continue", "cursor", "sync"),
    *("resume", "delta", "start", "end", "stop", "change", "progress", "cancellation", "lock", "version", "max", "per"),
    *("idempotency", "idempotence", "dedup", "deduplication", "client", "request", "unexpected", "design"),
    *("public", "publishable", "primary", "foreign", "partition", "sort", "cache", "object", "project", "issue"),
    "meta",
}
# These may follow the word that matters, as in `password_confirmation`.
_SUFFIXES = {"value", "string", "text", "plain", "hash", "confirm", "confirmation", "base", "b", "hex", "pem", "json"}
# In the query of a URL, these grant access too.
SIGNED_URL_PARAMETERS = ("sig", "signature")

LAST_WORDS = (*_PASSWORDS, *_GENERATED, *_SHORT_CODES, *_SECRET_AFTER)
"""Every secret's name contains one of these, so a text that has none of them need not be examined for names."""
MAX_NAME_LENGTH = 100

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Words that are often written with nothing before them to mark where they begin, as in `PGPASSWORD`.
_JOINED_ENDING = re.compile(r"(.+?)(password|passwd|secret|token|apikey|key)")
# Parts of a name that are too common to hide a value for, but are reason enough not to copy it into a file.
_WEAK_HINTS = re.compile(
    r"key|passw|cred|session|signature|private|salt|header|hook|licen[sc]e"
    r"|(?<![a-z])(?:pass|pw|pat|pin|otp|sig|dsn|code|[pk])(?![a-z])",
    re.IGNORECASE,
)


def words_of(name: str) -> list[str]:
    """Split a name in any style, such as `apiKey`, `API_KEY` or `--api-key`, into lowercase words."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def _min_length(name: str) -> int | None:
    words = words_of(name)
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words.pop()
    if not words:
        return None
    if words[-1] not in LAST_WORDS and (joined := _JOINED_ENDING.fullmatch(words[-1])):
        words[-1:] = joined.groups()
    last = words[-1]
    before = words[-2] if len(words) > 1 else ""

    if name == "PWD":  # The shell's working directory.
        return None
    if last in _PASSWORDS:
        return 1
    if last in _SHORT_CODES:
        return _MIN_CODE_LENGTH
    if last in ("token", "key") and before in _NOT_SECRET_AFTER:
        return None
    # Among environment variables, `ANYTHING_KEY` and `ANYTHING_PASS` are nearly always secrets.
    is_variable = name.isupper() and name.endswith(("_KEY", "_PASS"))
    if last in _GENERATED or is_variable or before in _SECRET_AFTER.get(last, ()):
        return _MIN_LENGTH_BY_LAST_WORD.get(last, _MIN_GENERATED_LENGTH)
    return None


def min_secret_length(name: str) -> int | None:
    """Return the length from which a value with this name is a secret, or None if the name is not a secret's."""
    return _min_length(name) if len(name) <= MAX_NAME_LENGTH else None


def is_secret_name(name: str) -> bool:
    return min_secret_length(name) is not None


def mentions_a_secret(description: str) -> bool:
    """Whether any word of a description, such as `Password input` or `input[name=api_key]`, names a secret."""
    words = words_of(description[: 3 * MAX_NAME_LENGTH])
    return any(is_secret_name(f"{before} {word}") for before, word in zip(["", *words], words, strict=False))


def is_secrets_tool(tool: str) -> bool:
    """Whether a tool's name says that it handles secrets, as `set_secret` does and `transfer_token` does not."""
    return any(word in _PASSWORDS for word in words_of(tool))


def might_be_secret_name(name: str) -> bool:
    """A much wider test, for where it costs little to mistake an ordinary name for a secret's."""
    lowercase = name.lower()
    return bool(_WEAK_HINTS.search(name)) or any(word in lowercase for word in (*_PASSWORDS, *_GENERATED))
