"""Which errors are refusals, and which leave the write in doubt."""

import itertools
import json

import pytest

from onceward.policy.errors.meaning import ErrorMeaning, meaning_of, retry_delay

ERRORS = {
    "bad_request": [
        "Binder Error: table t has 2 columns but 3 values were supplied",
        "INSERT has more expressions than target columns",
        "Error pushing value to list 's': WRONGTYPE Operation against a key holding the wrong kind of value",
        '{"ok":false,"error":"no_text"}',
        "400 Bad Request",
        "Request failed with status code 422",
        "Client error '404 Not Found' for url 'https://example.com/timeout/502'",
        "Shipping API error (409)",
        '{"error": {"status": 400, "message": "no such depot"}}',
        '{"ok": false, "error": "channel_not_found"}',
        "No workbook is open",
        "Not connected. Call connect first.",
        "A card with that name already exists",
        "UNIQUE constraint failed: parcels.code",
        "ENOENT: no such file or directory, open '/srv/network/timeout.txt'",
        "The parcel could not be created: the weight is invalid",
        "Invalid address. Nothing was sent.",
        "Order 502 not found",
        "Error: 500 characters is too long",
        "Invalid amount: 500",
        "No parcel with id 7",
        "Line 503 is malformed",
        "connection_id is required",
        "created_at must be a date",
        "timeout must be a number",
        "timeout_ms should be positive",
        "Missing required parameter: timeout",
        "'timeout' is a required property",
        "Ticket 'Gateway timeout on checkout' already exists",
        '{"error": "invalid label", "subject": "Connection reset"}',
        '{"error": "invalid address", "sent": false}',
        "Error executing tool ship: 1 validation error for shipArguments\ntimeout\n  Input should be a valid integer",
        'MCP error -32602: Invalid arguments for tool ship: [{"path": ["timeout"], "code": "invalid_type"}]',
        "Input validation error: 504 is not of type 'string'",
        "创建失败: 标题不能为空",
        "Invoice 7 requires approval",
        "Refunds over 500 need a manager's sign-off",
        "This feature requires a paid plan",
        "The quote needs to be approved before it can be sent",
        "The vendor has not been approved",
        "Order 7 is not eligible for a refund",
        "Pull request is not mergeable",
        "The invoice is not in draft status",
        "Email address is not verified",
        "Only open invoices can be paid",
        "Cannot comment on a locked issue",
        "Cannot add a task: the project is archived",
        "The account is frozen and cannot make payments",
        "Not enough credits",
        "SKU-7 is out of stock",
    ],
    "forbidden": [
        "401",
        "HTTP 403",
        "Not signed in",
        "Missing API key",
        "SHIPPING_API_KEY environment variable is not set",
        "The token has expired",
        "Bad credentials",
        "You do not have permission to post here",
        "EACCES: permission denied",
        '{"ok": false, "error": "invalid_auth"}',
        "AccessDeniedException",
        "未登录",
    ],
    "rate_limited": [
        "Error: 429",
        "Too many requests",
        "403: API rate limit exceeded",
        "You exceeded your current quota",
        '{"code": "rate_limited"}',
        "ThrottlingException",
        "503 Service Unavailable. Retry-After: 30",
        "Server error '503 Service Unavailable', try again in 5 seconds",
        "请求过于频繁",
    ],
    "may_have_arrived": [
        "Error: Backend Error",
        '{"ok":false,"error":"fatal_error"}',
        'Email failed to send: {"statusCode":null,"message":"Unable to fetch data."}',
        "",
        " \n",
        "Error",
        "Error: undefined",
        "Error executing tool ship: ",
        "Error calling tool 'ship'",
        "Error creating parcel: ",
        "MCP error -32603: ",
        '{"error": ""}',
        "Read timed out",
        "ReadTimeout",
        "timeout of 5000ms exceeded",
        "Request failed: 'timeout'",
        'Post "https://example.com/parcels": context deadline exceeded',
        "('Connection aborted.', RemoteDisconnected('closed'))",
        "read ECONNRESET",
        "socket hang up",
        "unexpected EOF",
        "TypeError: fetch failed",
        "HTTP 500",
        "Error: 502",
        "Failed to ship: 504",
        "status=520",
        "408 Request Timeout",
        "503 Service Unavailable",
        "503 Service Unavailable. Please try again later.",
        "502 Bad Gateway. Retry-After: 3",
        '{"statusCode": 500, "message": "invalid state"}',
        "Internal error: not found",
        "Parcel 7 was created, but the label does not exist",
        "The label does not exist but the parcel was created",
        "Depot 500: not found",
        "Created parcel 7. Label not found.",
        "Mail sent to 2 recipients; invalid address: x",
        "Could not attach the file to the created issue: 403 Forbidden",
        "Error creating parcel: Error retrieving parcel P-7: 404 Not Found",
        "2 of 5 rows failed: invalid date",
        "Partial success: missing label",
        "Failed to parse the response: invalid date",
        "Invalid response from the depot",
        "Unexpected token < in JSON at position 0",
        "MCP error -32602: Output validation error: Invalid structured content",
        "Error executing tool ship: 1 validation error for shipOutput\nid\n  Field required",
        "The read-back failed: not found",
        "post-commit hook: command not found",
        "409 Conflict: a request with this key is still in progress",
        "请求超时",
        "创建成功, 但标签不存在",
    ],
    "unclear": [
        "The depot is closed",
        "Failed to ship the parcel",
        "Order 404 is on hold",
        "The new invoice requires approval",
        "Invoice 7 is a draft now, and requires approval",
        "We have your order, but it needs review",
        "Step 2 requires approval",
        "Row 14: the vendor has not been approved",
        "The remaining items are out of stock",
        "The change needs approval to take effect",
        "Cannot notify the owner: the account is disabled",
        "Cannot operate on a closed database",
        "Transaction 7 is not verified",
        "The payment requires action",
        '{"id": "inv_7", "status": "requires_approval"}',
        "Invoice 7 is awaiting approval",
        "Your comment must be approved before it appears",
        "Approval required. The payment is held for review.",
        "assert 401 == 502",
        "Parcel 15029 weighs 4.503 kg",
        "Could not ship 'Invalid chair, forbidden fruit' today",
        "KeyError: 'id'",
        "TypeError: label() missing 1 required positional argument",
        "1 validation error for Parcel\nid\n  Field required",
        'Invalid input: [{"code": "invalid_type", "expected": "string", "received": "null"}]',
        'Traceback (most recent call last):\n  File "a.py", line 502, in ship\n    post(timeout=5)\nOSError: jammed',
    ],
}
REFUSALS = ERRORS["bad_request"] + ERRORS["forbidden"] + ERRORS["rate_limited"]


@pytest.mark.parametrize(("text", "kind"), [(text, kind) for kind, texts in ERRORS.items() for text in texts])
def test_the_meaning_of_an_error(text, kind):
    assert meaning_of(text).kind == kind


def test_a_sign_of_arrival_wins_over_every_refusal():
    signs = ["The request timed out", "HTTP 502", "Connection reset by peer", "The parcel was created"]
    for sign, refusal in itertools.product(signs, REFUSALS):
        assert meaning_of(f"{sign}. {refusal}").kind == "may_have_arrived", (sign, refusal)


def test_a_reply_that_was_sent_as_a_success_may_describe_what_was_made():
    assert meaning_of("Invoice 7 requires approval", marked_as_error=False).kind == "unclear"
    assert meaning_of("Error: invoice 7 requires approval", marked_as_error=False).kind == "bad_request"


def test_structured_content_is_read_with_the_text():
    assert meaning_of("", {"error": {"statusCode": 403}}).kind == "forbidden"
    assert meaning_of("Invalid state", {"cause": {"status": 504}}).kind == "may_have_arrived"
    assert meaning_of("Slow down", {"retry_after": 2.5}) == ErrorMeaning("rate_limited", 2.5)
    assert meaning_of("", {"result": ""}).kind == "may_have_arrived"


def test_json_inside_a_string_is_read():
    assert (
        meaning_of(json.dumps({"result": json.dumps({"status": 502, "detail": "invalid"})})).kind == "may_have_arrived"
    )


def test_both_ends_of_a_long_error_are_read():
    filler = " lorem" * 200_000
    assert meaning_of(f"Invalid parcel{filler}").kind == "bad_request"
    assert meaning_of(f"Invalid parcel{filler} timed out").kind == "may_have_arrived"


def test_only_a_rate_limit_has_a_delay():
    assert meaning_of("429, retry after 3") == ErrorMeaning("rate_limited", 3)
    assert meaning_of("429") == ErrorMeaning("rate_limited", None)
    assert meaning_of("504 Gateway Timeout, retry after 3") == ErrorMeaning("may_have_arrived", None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("retry after 3", 3),
        ("Retry-After: 120\nDate: today", 120),
        ('{"retryAfter": 1.5}', 1.5),
        ('{"retry_after_ms": 250}', 0.25),
        ('{"retryDelay": "37s"}', 37),
        ("Please try again in 2 minutes.", 120),
        ("Try again in 250ms", 0.25),
        ("Retry in 1 hour and 5 minutes", 3900),
        ("Please retry your request after 7 seconds", 7),
        ("Wait 30 seconds", 30),
        ("[rate reset in 42m10s]", 2530),
        ("try again in 1h2m3.5s", 3723.5),
        ("请30秒后重试", 30),
        ("Try again later", None),
        ("Timed out after 30 seconds", None),
        ("Gave up the retry after 3 attempts", None),
        ("Retry after 2031-02-03T04:05:06Z", None),
        ("Retry-After: Mon, 03 Feb 2031 04:05:06 GMT", None),
        ("Retry after 14:30", None),
        (f"Retry after {'9' * 400}", None),
    ],
)
def test_the_delay_that_an_error_asks_for(text, seconds):
    assert retry_delay(text) == seconds
