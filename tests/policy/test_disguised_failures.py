# ruff: noqa: RUF001
"""Which replies with `isError` false are failures all the same."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward.policy.errors.disguised import reports_failure

FAILED_SENTENCES = [
    "Error: the mailbox is full",
    "  ERROR - no route to the printer",
    "Error",
    "Error: None",
    "[ERROR] the disk is full",
    "**Error:** the board is locked",
    "### Error\nThe element is hidden",
    "### Result\nError: the element is hidden",
    "Error 1062 (23000): Duplicate entry",
    "Error creating scheduled post: the queue is closed",
    "Error: the invoice was created, but has no number",
    "Error from the billing service",
    "Failed to add the row",
    "Failed to mark the task as done",
    "Failed: wrong currency",
    "Unable to reach the calendar",
    "Could not save the draft.",
    "Cannot change a locked sheet",
    "An unexpected error occurred while booking",
    "There was a problem with the upload",
    "Something went wrong",
    "Database error: no such table: parcels",
    "Shipping API error (422): bad postcode",
    "MCP error -32603: boom",
    "ValueError: not a date",
    "sqlite3.OperationalError: database is locked",
    'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1',
    "❌ The room is taken",
    "⚠️ Failed to send the reminder",
    "Upload failed: the bucket is full",
    "Request failed with status code 500",
    "The request timed out",
    "Workbook /srv/books/q3.xlsx does not exist",
    "Workbook C:\\books\\q3.xlsx does not exist",
    "Customer 'Added Value Ltd' not found",
    "The message could not be sent",
    "A card with that name already exists",
    "Invalid slide index 9. The deck has 3 slides.",
    "Missing recipient",
    "Guest not added: the list is full",
    "Sheet not found. Nothing added.",
    "The selected room does not take bookings",
    "title is required",
    "SHIPPING_TOKEN is not set",
    "Not signed in. Sign in and try again.",
    "Please provide a board",
    "No workbook is open",
    "The room is already booked",
    "This board does not take attachments",
    "Adding a guest requires an email address",
    "The file is too large",
    "API key missing",
    "The carrier rejected the parcel",
    "Only owners can post here",
    "❌ Comment blocked. Ask a moderator.",
    "The draft is stale. Nothing was sent.",
    "The saved login is not valid",
    "Sending was cancelled by the user",
    "QUOTA_EXCEEDED: come back tomorrow",
    "Sending the reminder...\nError: the mailbox is full",
    "Permission denied",
    "Rate limit exceeded",
    "429 Too Many Requests",
    "HTTP 502",
    "Unauthorized",
    "Status: 500\nBody: oops",
    "ENOENT: no such file or directory",
    "创建日程失败：时间冲突",
    "错误: 缺少标题",
    "文件不存在",
    "エラーが発生しました",
    "저장 실패: 권한 없음",
    "Ошибка: нет доступа",
    "Erreur lors de la création",
    "Fehler beim Speichern",
    "No se pudo crear la tarea",
]
FAILED_OBJECTS = [
    {"error": "the mailbox is full"},
    {"error": {"code": 7, "message": "locked"}},
    {"error": True, "message": "locked"},
    {"Error": "locked"},
    {"error": "unknown parcel", "id": "p-9"},
    {"error": "unknown parcel", "parcel_id": "p-9", "tried": 3},
    {"errorMessage": "locked"},
    {"errcode": 40001, "errmsg": "bad credential"},
    {"success": False},
    {"success": False, "id": "p-9"},
    {"ok": False, "error": "is_archived"},
    {"isError": True, "content": [{"type": "text", "text": "locked"}]},
    {"status": "error"},
    {"status": "failed", "reason": "locked", "parcel_id": "p-9"},
    {"object": "error", "status": 429, "code": "rate_limited", "message": "Wait", "request_id": "r"},
    {"statusCode": 503},
    {"code": -1, "msg": "locked", "data": None},
    {"code": 404, "message": "gone"},
    {"id": "api.post.denied", "message": "no", "status_code": 403},
    {"message": "Not Found", "documentation_url": "https://example.com"},
    {"detail": "Invalid token"},
    {"errors": [{"message": "bad field"}]},
    {"data": {"createParcel": None}, "errors": [{"message": "bad field"}]},
    {"jsonrpc": "2.0", "id": 4, "error": {"code": -32000, "message": "no"}},
    {"status": "success", "result": {"error": "locked"}},
    [{"error": "locked"}],
]
SUCCESSFUL_SENTENCES = [
    "Comment must be reviewed by a moderator",
    "",
    "ok",
    "404",
    "Created ticket 7: Error on login",
    'Created ticket "Error: checkout fails"',
    'Ticket "Payment failed" created',
    "Ticket 7: Payment failed",
    "Ticket 7 created\nError: checkout fails",
    "Title: Error on login",
    "Ticket 7: The kettle does not boil. Please try again.",
    "Ticket 7 created but it has no owner",
    'Ticket "The kettle is too small" created',
    "Payment authorized and requires capture",
    "Ticket 7 does not need approval and was created",
    "ORDER_CREATED: Payment failed",
    "Error report created",
    "Error report created with id 7",
    "Error tracking enabled successfully",
    "Invalid rows removed",
    "Failed job retried",
    "Missing translation added",
    "Added a note that the parcel was not found",
    "Font not found, caption added in the default font",
    "Errors: 0, warnings: 2",
    "0 errors",
    "Build ended with no errors",
    "Ran without error",
    "12 passed, 1 failed",
    "500 rows inserted",
    "No results found",
    "✅ Upload failed alert created",
    "🚫 User blocked",
    "[1] Error handling in practice",
    "error_log.txt",
    "已创建工单：登录失败",
    "错误报告创建成功",
    "エラー報告を作成しました",
]
SUCCESSFUL_OBJECTS = [
    {},
    [],
    {"id": 7, "title": "Error: checkout fails"},
    {"id": 7, "message": "Error: checkout fails"},
    {"channel": "alerts", "text": "Failed to back up"},
    {"ok": True, "message": "Failed to back up"},
    {"error": None, "result": "done"},
    {"error": "", "errors": []},
    {"error": False},
    {"errcode": 0, "errmsg": "ok"},
    {"error_code": "0"},
    {"id": "run-4", "status": "failed"},
    {"build_id": 4, "status": "failed"},
    {"id": "run-4", "status": "failed", "error": "out of memory"},
    {"created_at": "2031-02-03", "error": "out of memory"},
    {"id": 7, "last_run": {"success": False, "error": "out of memory"}},
    {"inserted": 9, "errors": ["row 4"]},
    {"data": {"createParcel": {"id": 1}}, "errors": [{"message": "a field is deprecated"}]},
    {"code": 500, "discount": 5},
    {"status": 201},
    {"failed": 0, "sent": 3},
    [{"error": "a"}, {"error": "b"}],
]


def wrappings(value):
    """The ways in which servers deliver one value, as text and structured content."""
    text = value if isinstance(value, str) else json.dumps(value)
    yield text, None
    yield json.dumps(text), None
    yield json.dumps({"result": text}), None
    yield text, {"result": text}
    if not isinstance(value, str):
        yield "", value
        yield repr(value), None
        yield json.dumps(value, indent=2), None
        yield f"```json\n{text}\n```", None
        yield f"Response: {text}", None


@pytest.mark.parametrize("value", FAILED_SENTENCES + FAILED_OBJECTS, ids=str)
def test_a_failure_is_recognised_however_it_is_wrapped(value):
    assert [reply for reply in wrappings(value) if not reports_failure(*reply)] == []


@pytest.mark.parametrize("value", SUCCESSFUL_SENTENCES + SUCCESSFUL_OBJECTS, ids=str)
def test_a_result_that_only_mentions_an_error_is_a_success(value):
    assert [reply for reply in wrappings(value) if reports_failure(*reply)] == []


def test_a_long_reply_is_judged_by_its_beginning():
    filler = "x" * 1_000_000
    assert reports_failure(f"Error: {filler}", None)
    assert reports_failure(json.dumps({"success": False, "log": filler}), None)
    assert reports_failure(repr({"error": {"log": filler}}), None)
    assert reports_failure(json.dumps({"result": json.dumps({"error": filler})}), None)
    assert not reports_failure(json.dumps({"error": None, "log": filler}), None)
    assert not reports_failure(f"{filler}\nError: at the end of a log", None)


@pytest.mark.parametrize("piece", ["[", '{"result":', "{'", "\\'", '"', " ", "9"])
def test_text_that_cannot_be_parsed_is_a_success(piece):
    assert not reports_failure(piece * 100_000, None)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.sampled_from(FAILED_SENTENCES))
def test_no_title_turns_a_created_object_into_a_failure(title):
    ticket = {"id": 7, "title": title}
    assert not reports_failure(json.dumps(ticket), ticket)
    assert not reports_failure(f"Created ticket 7: {title}", None)


NAMES = st.sampled_from(["error", "errors", "status", "code", "id", "result", "data", "success", "type", "message"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(NAMES, values, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_a_value_is_judged_alike_as_text_and_as_structured_content(value):
    assert reports_failure(json.dumps(value), None) == reports_failure("", value)
