"""One delivery of a webhook, signed as Standard Webhooks says."""

import asyncio
import base64
import hmac
import html
from typing import NamedTuple

import httpx2

from onceward.common.values import Json, encode, shown, visible
from onceward.policy.config.root import Webhook
from onceward.store.tables import outbox
from onceward.store.tables.outbox import OutboxMessage

TIMEOUT = 15
_HEADLINES = {
    "approval_requested": "Approval needed",
    "escalated": "A person must decide",
    "duplicate_detected": "Duplicate found",
    "follow_up": "Follow-up needed",
}


class Failure(NamedTuple):
    reason: str
    retry_after: float = 0
    final: bool = False


async def post(webhook: Webhook, letter: OutboxMessage, now: float, link: str | None) -> Failure | None:
    event = outbox.body_of(letter)
    if link:
        event["data"]["url"] = link
    body = encode(_for_slack(event) if webhook.format == "slack" else event)
    headers = {"content-type": "application/json", "webhook-id": letter.id, "webhook-timestamp": str(int(now))}
    if webhook.secret:
        signature = hmac.digest(webhook.signing_key, f"{letter.id}.{int(now)}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    try:
        async with (
            asyncio.timeout(TIMEOUT),
            httpx2.AsyncClient(timeout=None) as client,
            client.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            status, retry_after = response.status_code, response.headers.get("retry-after", "")
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        # The message may quote the URL, which for a chat webhook is the secret.
        return Failure(type(error).__name__)
    if 200 <= status < 300:
        return None
    return Failure(f"HTTP {status}", float(retry_after) if retry_after.isdecimal() else 0, final=status == 410)


def _for_slack(event: Json) -> Json:
    """Tool data goes in plain text, so that it can neither mention anyone nor link anywhere."""
    data = event["data"]
    headline = visible(f"{_HEADLINES[event['type']]}: {data['tool']} on {data['server']}, step {data['id']}", 300)
    lines = [headline, data["detail"] or data["state"], shown(data["arguments"], 1500), data.get("url", "")]
    words = "\n".join(filter(None, lines))[:3000]
    return {
        "text": html.escape(headline, quote=False),
        "mrkdwn": False,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": words}}],
    }
