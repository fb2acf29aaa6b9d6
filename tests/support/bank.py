"""A server whose payments take an idempotency key, which it honours, ignores, or honours only once a call has ended."""

import sys

SAMPLE = {
    "arguments": {"note": "{{ token }}"},
    "count": {"tool": "statement", "effects": "result.notes.filter(note, note == token)"},
}


def server(manner):
    return {"command": sys.executable, "args": [__file__, manner]}


def main(manner):
    import anyio
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    bank = MCPServer("bank", log_level="WARNING")
    notes, keys = [], set()

    @bank.tool()
    async def create_payment(note: str, idempotencyKey: str = "") -> str:
        is_repeat = idempotencyKey in keys and manner != "careless"
        if manner == "racy":
            await anyio.sleep(0.5)
        keys.add(idempotencyKey)
        if not is_repeat:
            notes.append(note)
        return "Paid"

    @bank.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def statement() -> dict[str, list[str]]:
        return {"notes": notes}

    bank.run()


if __name__ == "__main__":
    # The other modules of this folder must not hide the libraries that have the same names.
    del sys.path[0]
    main(sys.argv[1])
