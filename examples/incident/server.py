"""An on-call service. Its status page is behind a gateway that fails after passing on the first update."""

from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("oncall", log_level="WARNING")
pages: list[dict[str, str]] = []
updates: list[str] = []


@server.tool()
async def escalate(incident: str, team: str, summary: str) -> dict[str, Any]:
    """Wake whoever is on call for a team."""
    pages.append({"id": f"P-{len(pages) + 1}", "incident": incident, "team": team, "summary": summary})
    return pages[-1]


@server.tool()
async def post_update(text: str) -> str:
    """Publish an update, which is mailed to every subscriber."""
    updates.append(text)
    if len(updates) == 1:
        raise ToolError("502 Bad Gateway")
    return "published"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def history() -> dict[str, Any]:
    """Everyone who was paged, and everything that was published."""
    return {"pages": pages, "updates": updates}


server.run()
