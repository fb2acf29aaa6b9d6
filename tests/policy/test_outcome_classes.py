"""Which replies are definite, and which doubts are grave."""

import pytest

from onceward.policy.contracts import Contract
from onceward.policy.outcomes import classify
from onceward.policy.replies import Answered, NeverSent, Rejected, Silent


def said(text, is_error=True):
    return Answered({"content": [{"type": "text", "text": text}], "isError": is_error})


def rpc(code, message="x"):
    return Answered(error={"code": code, "message": message})


def verdict(reply, *rules, **options):
    contract = Contract.model_validate({"outcomes": [{"when": when, "outcome": outcome} for when, outcome in rules]})
    found = classify(reply, contract, "send", {"args": {}}, **options)
    return {"side_effect_unknown": "grave" if found.grave else "mild"}.get(found.outcome, found.outcome)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (said("502 sent", is_error=False), "success"),
        (NeverSent("refused"), "retryable_failure"),
        (Rejected("slow down", 429, 3), "retryable_failure"),
        (Rejected("no", 401), "permission_denied"),
        (Silent("exited"), "grave"),
        (rpc(-32600), "validation_failure"),
        (rpc(-32601), "validation_failure"),
        (rpc(-32600, "Cannot send 'elicitation/create': this transport context has no back-channel"), "mild"),
        (rpc(-32600, "Sampling not supported"), "mild"),
        (rpc(-32600, "API error: 502 Bad Gateway"), "grave"),
        (Answered({"resultType": "task", "taskId": "a", "status": "working"}), "grave"),
        (rpc(-32602, "Invalid params"), "mild"),
        (rpc(-32602, "MCP error -32602: Output validation error: Invalid structured content"), "mild"),
        (said("MCP error -32602: Input validation error: Invalid arguments for tool send: []"), "validation_failure"),
        (said("MCP error -32602: Tool send not found"), "validation_failure"),
        (said("Unknown tool: send"), "validation_failure"),
        (said("Unknown tool: another"), "mild"),
        (said("Error executing tool send: 1 validation error for sendArguments\nto"), "validation_failure"),
        (said("Error executing tool send: 1 validation error for sendOutput\nid"), "mild"),
        (said("Sent, and then: Input validation error: x"), "mild"),
        (said("429 Too Many Requests"), "mild"),
        (said("Ticket 15023 is archived"), "mild"),
        *[(said(text), "grave") for text in ("", " ", "Error executing tool send", "HTTP 503", "Read timed out")],
        *[(said(text), "grave") for text in ("ECONNRESET", "Connection aborted.", "fetch failed", "unexpected EOF")],
    ],
)
def test_without_a_rule(reply, expected):
    assert verdict(reply) == expected


def test_a_tool_that_ran_far_enough_to_ask_has_not_failed_validation():
    assert verdict(rpc(-32601), paused=True) == "mild"


def test_the_first_rule_that_matches_wins_and_can_overrule_is_error_either_way():
    assert verdict(said("no", False), ('text == "no"', "permission_denied"), ("true", "success")) == "permission_denied"
    assert verdict(said("exists"), ('text == "exists"', "success")) == "success"


def test_a_rule_that_cannot_be_evaluated_leaves_a_doubt_unless_a_later_one_is_as_strict():
    broken, denied = "result.status == 1", ("is_error", "permission_denied")
    assert verdict(said("fine", False), (broken, "validation_failure")) == "mild"
    assert verdict(said("fine", False), ("text", "validation_failure"), ("true", "success")) == "mild"
    assert verdict(said("no"), (broken, "retryable_failure"), denied) == "permission_denied"
    assert verdict(said("no"), (broken, "partial_side_effect"), denied) == "mild"
