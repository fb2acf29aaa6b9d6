"""Each announcement is delivered at least once or is a dead letter, and the outbox comes to rest."""

import json
from collections import Counter, defaultdict

# The events in a step's history that must be announced, and the names of their announcements.
_ANNOUNCED = {
    "approval_requested": "approval_requested",
    "recovery_approval_requested": "escalated",
    "duplicate_detected": "duplicate_detected",
    "follow_up_requested": "follow_up",
}


def check(evidence):
    record = evidence.record
    accounted_for = defaultdict(set)
    """For each step and announcement, the messages that were received or are dead letters."""
    for post in record.posts:
        if post.received:
            accounted_for[post.step, post.announcement].add(post.message)
    refused = {post.message for post in record.posts if not post.acknowledged}
    for message in record.undelivered:
        if message.state == "pending":
            evidence.violation("rest", f"a {message.kind} about step {message.step} is still in the outbox")
            continue
        evidence.counts[f"dead letters: {message.kind}"] += 1
        if message.kind == "webhook":
            accounted_for[message.step, json.loads(message.body)["type"]].add(message.id)
            if message.id not in refused:
                evidence.violation("announced", f"{message.id} is a dead letter, and its receiver never refused it")
    if not record.has_webhook:
        return
    for step in record.steps.values():
        due = Counter(_ANNOUNCED[event] for commit in step.commits for event in commit.events if event in _ANNOUNCED)
        evidence.counts["announcements"] += due.total()
        for announcement, count in due.items():
            if len(accounted_for[step.id, announcement]) < count:
                evidence.violation("announced", f"`{announcement}` of step {step.id} was lost")
