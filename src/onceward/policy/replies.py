"""What became of one request to a downstream server."""

from msgspec import Struct

from onceward.common.values import Json, load


class NeverSent(Struct, frozen=True):
    """Provably, no complete request left this process."""

    reason: str


class Rejected(Struct, frozen=True):
    """The MCP endpoint turned the request away before any tool saw it, as its HTTP status shows."""

    reason: str
    status: int
    retry_after: float | None = None


class Silent(Struct, frozen=True):
    """The request may have arrived, and no answer will come."""

    reason: str


class Answered(Struct, frozen=True):
    """A JSON-RPC response as it came: a result, or else an error."""

    result: Json | None = None
    error: Json | None = None

    @property
    def is_error(self) -> bool:
        return self.result is None or bool(self.result.get("isError"))

    @property
    def text(self) -> str:
        if self.result is None:
            return str((self.error or {}).get("message") or "")
        content = self.result.get("content")
        blocks = content if isinstance(content, list) else []
        return "\n".join(str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block)

    def variables(self) -> Json:
        """What an expression sees of this reply."""
        text = self.text
        value = (self.result or {}).get("structuredContent")
        if value is None:
            try:
                value = load(text)
            except (ValueError, RecursionError):
                value = None
        return {"text": text, "result": value, "is_error": self.is_error, "error": self.error}


Reply = NeverSent | Rejected | Silent | Answered
