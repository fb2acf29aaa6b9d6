"""A search index with a memory beside it. The memory turns the first note about prices away, as a busy one would."""

from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

SOURCES = {
    "wiki": ["Refunds are paid within 5 days.", "The office is closed on Fridays."],
    "tickets": ["Refunds by card take 2 days longer."],
    "chat": ["Refunds above 100 need an approval."],
}
READ = ToolAnnotations(read_only_hint=True)

server = MCPServer("knowledge", log_level="WARNING")
notes: list[str] = []
turned_away: list[str] = []


@server.tool(annotations=READ)
async def search(source: str, query: str) -> dict[str, Any]:
    """Search one source."""
    return {"hits": [line for line in SOURCES.get(source, []) if query.lower() in line.lower()]}


@server.tool()
async def remember(note: str) -> str:
    """Keep a note for later conversations."""
    if "price" in note and not turned_away:
        turned_away.append(note)
        raise ToolError("429 Too Many Requests, retry after 600")
    notes.append(note)
    return "kept"


@server.tool(annotations=READ)
async def recall() -> dict[str, Any]:
    """All the notes."""
    return {"notes": notes}


server.run()
