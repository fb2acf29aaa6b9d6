"""What `init` and `check` propose for a contract. A proposal is shown to a person, and never acted on."""

from onceward.capabilities.tool import Tool
from onceward.common.values import Json

# Most APIs keep a key for a day. A resend follows its doubt within minutes, so claiming less costs little.
_HONOURED = "1h"


def honoured_key(tool: Tool) -> Json | None:
    """Propose a `send_key` for a tool that creates, and that has an argument of its own for an idempotency key.

    The argument does not show that the server deduplicates on it. Only a drill or the API's manual can.
    """
    creates = any(contract.kind == "create" for contract in tool.writes)
    if not creates or tool.own_key_argument is None:
        return None
    return {"argument": tool.own_key_argument, "honoured": _HONOURED}
