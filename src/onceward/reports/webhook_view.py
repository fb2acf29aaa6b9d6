"""What a webhook's receiver is sent."""

from onceward.common.values import Json, encode, shown
from onceward.policy.config.root import Webhook
from onceward.policy.redaction import hide_secrets
from onceward.reports import slack_view
from onceward.store import redaction
from onceward.store.tables import outbox, payloads, steps
from onceward.store.tables.outbox import OutboxMessage
from onceward.store.tx import Tx

MAX_ARGUMENTS = 16_000
"""A webhook carries longer arguments as text that is cut to this many characters."""


def payload(tx: Tx, message: OutboxMessage, webhook: Webhook, console_url: str | None) -> Json:
    """Return the body of a delivery, in the webhook's format."""
    event = _event(tx, message, console_url, with_arguments=webhook.arguments)
    if webhook.format == "standard":
        return event
    if webhook.operators and event["type"] == "approval_requested":
        step = event["data"]
        if with_buttons := slack_view.approval(tx, step["id"], step["approval"], webhook, console_url):
            return with_buttons.body
    return slack_view.announcement(event)


def _event(tx: Tx, message: OutboxMessage, console_url: str | None, *, with_arguments: bool) -> Json:
    """Complete a message's event for delivery. The arguments are added now, so that the outbox has no copy of them."""
    body = outbox.body_of(message)
    data = body["data"]
    step = steps.get(tx, message.step or "")
    redact = redaction.redactor(tx, step) if step else hide_secrets
    # A message that the first release queued has its arguments, and hides no secrets.
    data.pop("arguments", None)
    data |= {name: redact(data.get(name)) for name in ("detail", "caller_key", "external_id")}
    if with_arguments and step:
        arguments = redact(payloads.intent(tx, step).arguments)
        data["arguments"] = shown(arguments, MAX_ARGUMENTS) if len(encode(arguments)) > MAX_ARGUMENTS else arguments
    if console_url:
        data["url"] = console_url
    return body
