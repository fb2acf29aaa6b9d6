"""One delivery of a webhook, with the headers and signature of the Standard Webhooks specification."""

import asyncio
import base64
import hmac
import html
from typing import NamedTuple

import httpx2

from onceward.common.values import Json, encode, shown, visible
from onceward.policy.config.root import Webhook
from onceward.store.tables.outbox import OutboxMessage

TIMEOUT_SECONDS = 15
# Slack refuses a block with more text than this.
_SLACK_MAX_TEXT = 3000
_HEADLINES = {
    "approval_requested": "Approval needed",
    "escalated": "A person must decide",
    "duplicate_detected": "Duplicate found",
    "follow_up": "Follow-up needed",
}


class Failure(NamedTuple):
    reason: str
    retry_after: float = 0
    """The seconds that the receiver asked us to wait."""
    permanent: bool = False
    """The receiver answered 410 Gone, so the delivery is not tried again."""


async def post(webhook: Webhook, message: OutboxMessage, event: Json, now: float) -> Failure | None:
    """Post a message's event to its receiver. Return None if the receiver accepted it."""
    body = encode(_for_slack(event) if webhook.format == "slack" else event)
    headers = _headers(webhook, message.id, int(now), body)
    try:
        # The response is streamed so that its body, which may be of any size, is never read.
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(timeout=None) as client,
            client.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            status = response.status_code
            retry_after = response.headers.get("retry-after", "")
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        # The error's text may quote the URL, which for a chat webhook is the secret.
        return Failure(type(error).__name__)
    if 200 <= status < 300:
        return None
    return Failure(f"HTTP {status}", float(retry_after) if retry_after.isdecimal() else 0, permanent=status == 410)


def _headers(webhook: Webhook, message_id: str, timestamp: int, body: str) -> dict[str, str]:
    headers = {"content-type": "application/json", "webhook-id": message_id, "webhook-timestamp": str(timestamp)}
    if webhook.secret:
        signature = hmac.digest(webhook.signing_key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers


def _for_slack(event: Json) -> Json:
    """Make a Slack message of an event. It is plain text, so a tool's data can neither mention anyone nor link."""
    step = event["data"]
    headline = visible(f"{_HEADLINES[event['type']]}: {step['tool']} on {step['server']}, step {step['id']}", 300)
    arguments = shown(step["arguments"], 1500) if "arguments" in step else ""
    needed = f"Needs: {step['still_needed']}" if step.get("still_needed") else ""
    lines = [headline, step["detail"] or step["state"], needed, arguments, step.get("url", "")]
    text = "\n".join(line for line in lines if line)[:_SLACK_MAX_TEXT]
    return {
        "text": html.escape(headline, quote=False),
        "mrkdwn": False,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text}}],
    }
