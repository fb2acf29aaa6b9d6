"""Which replies are definite, and which doubts are grave."""

import pytest

from onceward.policy.config.layering import layers_for, resolve
from onceward.policy.config.root import Config
from onceward.policy.outcomes import Sent, classify
from onceward.policy.replies import Answered, NeverSent, Rejected, Silent

REFUSALS = {
    -32600: [
        "Invalid request",
        "MCP error -32600: Invalid Request",
        "JSON RPC invalid request",
        "Bad Request: Missing session ID",
        "Bad Request: No valid session ID provided",
        "Bad Request: Server not initialized",
        "Bad Request: the request body is not a valid JSON-RPC message",
        "Not Found: Invalid or expired session ID",
        "Not Acceptable: Client must accept application/json",
        "Unsupported Media Type: Content-Type must be application/json",
        "Body must be a single JSON-RPC message",
        "this connection serves the handshake protocol era; requests carrying the 2026-07-28 envelope are not accepted",
        "The message is larger than 32 MiB. Nothing was run.",
    ],
    -32601: ["Method not found", "Unknown method: tools/call", "MCP error -32601: Unknown tool: send", "Unknown tool"],
    -32020: ["mcp-name header does not match the request body's 'name' parameter"],
    -32022: ["Unsupported protocol version"],
}
# Tools raise the protocol's codes too, so these are judged by their words alone.
FROM_TOOLS = {
    "Failed to attach the file": "mild",
    "Unknown tool: another": "mild",
    "Created, and then: Invalid request": "grave",
    "MCP error -32600: Invalid request: the attachment is too large": "validation_failure",
    "Bad Request: the label does not exist": "validation_failure",
    "Method not found: attachFile": "validation_failure",
    "The index is not initialized": "validation_failure",
}


def said(text, is_error=True):
    return Answered({"content": [{"type": "text", "text": text}], "isError": is_error})


def rpc(code, message="x"):
    return Answered(error={"code": code, "message": message})


def verdict(reply, *rules, **options):
    outcomes = [{"when": when, "outcome": outcome} for when, outcome in rules]
    config = Config.model_validate({"tools": {"send": {"outcomes": outcomes}}})
    contract = resolve(config, "", layers_for(config, "desk", "send"))
    found = classify(reply, contract, Sent("send", {"args": {}}, **options))
    return {"side_effect_unknown": "grave" if found.grave else "mild"}.get(found.outcome, found.outcome)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (said("502 sent", is_error=False), "success"),
        (NeverSent("refused"), "retryable_failure"),
        (Rejected("slow down", 429, 3), "retryable_failure"),
        (Rejected("come back later", 503, 3), "retryable_failure"),
        (Rejected("no", 401), "permission_denied"),
        (Silent("exited"), "grave"),
        *[(rpc(code, text), "validation_failure") for code, texts in REFUSALS.items() for text in texts],
        *[(rpc(code, text), expected) for code in REFUSALS for text, expected in FROM_TOOLS.items()],
        (rpc(-32601, ""), "grave"),
        (rpc(-32603, "Method not found"), "mild"),
        (rpc(-32600, "Sampling not supported"), "mild"),
        (said("Error: Client does not support form elicitation."), "mild"),
        (rpc(-32600, "Cannot send 'elicitation/create': this transport context has no back-channel"), "mild"),
        (rpc(-32600, "API error: 502 Bad Gateway"), "grave"),
        (Answered({"resultType": "task", "taskId": "a", "status": "working"}), "grave"),
        (rpc(-32602, "Invalid params"), "validation_failure"),
        (rpc(-32602, "MCP error -32602: Output validation error: Invalid structured content"), "grave"),
        (said("MCP error -32602: Input validation error: Invalid arguments for tool send: []"), "validation_failure"),
        (said("MCP error -32602: Tool send not found"), "validation_failure"),
        (said("Unknown tool: send"), "validation_failure"),
        (said("Unknown tool: another"), "mild"),
        (said("Error executing tool send: 1 validation error for sendArguments\nto"), "validation_failure"),
        (said("Error executing tool send: 1 validation error for sendOutput\nid"), "grave"),
        (said("Sent, and then: Input validation error: x"), "grave"),
        (said("429 Too Many Requests"), "retryable_failure"),
        (said("Ticket 15023 is archived"), "mild"),
        (said("Invoice 7 requires approval"), "validation_failure"),
        (said("Invoice 7 requires approval", is_error=False), "mild"),
        *[(said(text), "grave") for text in ("", " ", "Error executing tool send", "HTTP 503", "Read timed out")],
        *[(said(text), "grave") for text in ("ECONNRESET", "Connection aborted.", "fetch failed", "unexpected EOF")],
    ],
)
def test_without_a_rule(reply, expected):
    assert verdict(reply) == expected


@pytest.mark.parametrize(
    "reply",
    [
        *(rpc(-32600, text) for text in FROM_TOOLS),
        rpc(-32602, "Invalid params"),
        said("429 Too Many Requests"),
        said("Error: 403 Forbidden", is_error=False),
    ],
)
def test_a_contract_with_rules_takes_no_error_for_a_refusal_by_its_words(reply):
    assert verdict(reply, ("false", "validation_failure")) in ("mild", "grave")


def test_a_tool_that_ran_far_enough_to_ask_has_not_failed_validation():
    assert verdict(rpc(-32601, "Method not found"), tool_started=True) == "mild"


def test_the_first_rule_that_matches_wins_and_can_overrule_is_error_either_way():
    assert verdict(said("no", False), ('text == "no"', "permission_denied"), ("true", "success")) == "permission_denied"
    assert verdict(said("exists"), ('text == "exists"', "success")) == "success"


def test_a_rule_that_cannot_be_evaluated_leaves_a_doubt_unless_a_later_one_is_as_strict():
    broken, denied = "result.status == 1", ("is_error", "permission_denied")
    assert verdict(said("fine", False), (broken, "validation_failure")) == "mild"
    assert verdict(said("fine", False), ("text", "validation_failure"), ("true", "success")) == "mild"
    assert verdict(said("no"), (broken, "retryable_failure"), denied) == "permission_denied"
    assert verdict(said("no"), (broken, "partial_side_effect"), denied) == "mild"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)", "side_effect_unknown"),
        (["INSERT INTO t VALUES (1) -- first", "SELECT * FROM u"], "side_effect_unknown"),
        ("BEGIN; INSERT INTO t VALUES (1); COMMIT; INSERT INTO u VALUES (1)", "side_effect_unknown"),
        ("BEGIN; INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); COMMIT;", "validation_failure"),
        ("USE shop; INSERT INTO u VALUES ('a; b');", "validation_failure"),
    ],
)
def test_a_refusal_of_one_statement_says_nothing_of_those_before_it(sql, expected):
    contract = resolve(Config(), "", [])
    reply = said("Catalog Error: Table with name u does not exist!")
    assert classify(reply, contract, Sent("run", {"args": {"sql": sql}})).outcome == expected
