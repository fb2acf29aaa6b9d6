"""A payment service. It refunds as often as it is asked, and keeps its books in memory."""

from typing import Any

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("payments", log_level="WARNING")
refunds: dict[str, dict[str, Any]] = {}


@server.tool()
async def refund(order: str, amount: int, instant: bool = False, reference: str = "") -> dict[str, Any]:
    """Refund an order. It is paid out tonight, or at once if `instant`."""
    id = f"R-{len(refunds) + 1}"
    status = "paid" if instant else "scheduled"
    refunds[id] = {"id": id, "order": order, "amount": amount, "status": status, "reference": reference}
    return refunds[id]


@server.tool()
async def cancel_refund(id: str) -> dict[str, Any]:
    """Cancel a refund that has not been paid out."""
    if refunds[id]["status"] == "paid":
        raise ValueError(f"{id} has been paid out")
    refunds[id]["status"] = "cancelled"
    return refunds[id]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def list_refunds(order: str = "") -> dict[str, Any]:
    """List the refunds of one order, or of all."""
    return {"refunds": [it for it in refunds.values() if order in ("", it["order"])]}


server.run()
