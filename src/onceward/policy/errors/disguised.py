"""Failures that a server sends as successes, with `isError` false."""

import re
from itertools import islice

from onceward.common.values import Json
from onceward.policy.errors.documents import MAX_PARSED, leading_value
from onceward.policy.errors.sentences import announces_failure

_MAX_WRAPPINGS = 6
_MAX_FIELDS = 60

# A line such as "Sending...", a heading or a code fence, which only introduce the reply.
_INTRODUCTION = re.compile(
    r"\s*(?:[A-Z][a-z]+ing\b[^\n:]{0,100}(?:\.\.\.|…) *\n+)?"
    r"(?:[#* ]*(?:(?:API )?[Rr]esponse|Result)\**[:\n][*\s]*)?(?:```\w*\s*)?"
)

# The names of fields are in lower case and without underscores, so `status_code` and `statusCode` are one name.
_SUCCESS_FLAGS = {"success", "ok", "succeeded", "successful", "issuccess"}
_FAILURE_FLAGS = {"iserror", "haserror", "failed"}
_ERROR_FIELDS = {"error", "err", "errormessage", "errormsg", "errordescription", "exception", "traceback", "错误"}
_ERROR_CODES = {"errorcode", "errcode"}
_ERROR_LISTS = {"errors", "errormessages"}
_STATUS_FIELDS = {"status", "statuscode", "httpstatus", "httpcode"}
_MESSAGE_FIELDS = {"message", "msg", "errmsg", "detail", "details", "reason"}
_PAYLOAD_FIELDS = {"result", "data", "response", "body", "content", "text", "output"}
_OWN_IDS = {"id", "uuid", "sid", "number"}
_CREATION_TIMES = {"createdat", "createdtime", "createdon", "datecreated", "createtime"}
_TELLING_FIELDS = (
    _SUCCESS_FLAGS
    | _FAILURE_FLAGS
    | _ERROR_FIELDS
    | _ERROR_CODES
    | _ERROR_LISTS
    | _STATUS_FIELDS
    | _MESSAGE_FIELDS
    | _PAYLOAD_FIELDS
    | {"object", "type"}
)
# An object with only these fields describes the request's outcome, and holds no thing of its own.
_ENVELOPE_FIELDS = _TELLING_FIELDS | {"code", "requestid", "traceid", "timestamp", "documentationurl", "extensions"}

_FAILED_STATUSES = re.compile(
    r"(?:\w+[ _])?(?:error|err|fail|failed|failure|timeout)|not[ _]found|unauthorized|forbidden|invalid\w*|失败|错误"
)
_EMPTY_WORDS = {"", "0", "none", "null", "false", "ok", "success", "no error", "n/a"}


def reports_failure(text: str, structured: object) -> bool:
    """Say whether the reply as a whole has the form of a failure. One that only mentions an error does not."""
    return _is_failure(structured, _MAX_WRAPPINGS) or _is_failure(text, _MAX_WRAPPINGS)


def _is_failure(value: object, wrappings_left: int) -> bool:
    if not wrappings_left:
        return False
    if isinstance(value, str):
        head = _INTRODUCTION.sub("", value[:MAX_PARSED], count=1)
        document = leading_value(head)
        return announces_failure(head) if document is None else _is_failure(document, wrappings_left - 1)
    if isinstance(value, list):
        return len(value) == 1 and _is_failure(value[0], wrappings_left - 1)
    if isinstance(value, dict):
        fields = {name[:40].lower().replace("_", ""): item for name, item in islice(value.items(), _MAX_FIELDS)}
        return not _TELLING_FIELDS.isdisjoint(fields) and _object_is_failure(fields, wrappings_left - 1)
    return False


def _object_is_failure(fields: Json, wrappings_left: int) -> bool:
    if _is_stored_record(fields):
        return False
    flags = [fields[name] for name in _SUCCESS_FLAGS.intersection(fields)]
    if any(flag in (False, "false") for flag in flags):
        return True
    claims_success = any(flags) or fields.get("status") in ("success", "ok")
    if not claims_success and (_has_error(fields) or _has_failed_status(fields)):
        return True
    if not fields.keys() <= _ENVELOPE_FIELDS:
        return False

    inner = [fields[name] for name in (_PAYLOAD_FIELDS | _MESSAGE_FIELDS).intersection(fields)]
    if claims_success:
        # Text beside a claim of success is often the message that was sent, quoted back.
        inner = [item for item in inner if isinstance(item, dict)]
    return any(_is_failure(item, wrappings_left) for item in inner)


def _is_stored_record(fields: Json) -> bool:
    """A job, a payment or a log entry that was stored can have failed, or hold an error, and still have been made."""
    if _any_filled(fields, _CREATION_TIMES):
        return True
    if "jsonrpc" in fields or not _any_filled(fields, _OWN_IDS):
        return False
    # An error may carry an id too, either its own or the one that it was asked about.
    is_explained = _any_filled(fields, _ERROR_FIELDS | _MESSAGE_FIELDS | _ERROR_LISTS)
    if not is_explained:
        return _SUCCESS_FLAGS.isdisjoint(fields)
    state = fields.get("status", fields.get("state"))
    return isinstance(state, str) and state not in ("error", "ERROR") and not _is_error_status(state)


def _has_error(fields: Json) -> bool:
    if _any_filled(fields, _ERROR_FIELDS | _ERROR_CODES):
        return True
    if any(fields[name] is True for name in _FAILURE_FLAGS.intersection(fields)):
        return True
    # A batch or a GraphQL reply lists errors beside what it did. It has failed only if it shows nothing done.
    return _any_filled(fields, _ERROR_LISTS) and not _shows_work(fields)


def _shows_work(fields: Json) -> bool:
    data = fields.get("data")
    if isinstance(data, dict):
        return any(islice(data.values(), _MAX_FIELDS))
    return _any_filled(fields, (fields.keys() - _ENVELOPE_FIELDS - {"failedcount", "total"}) | _PAYLOAD_FIELDS)


def _has_failed_status(fields: Json) -> bool:
    is_explained = _any_filled(fields, _MESSAGE_FIELDS)
    if any(_is_error_status(fields[name]) for name in _STATUS_FIELDS.intersection(fields)):
        return True
    code = fields.get("code")
    if is_explained and (_is_error_status(code) or (isinstance(code, int) and code < 0)):
        return True
    if fields.get("object") == "error" or (fields.get("type") == "error" and fields.keys() <= _ENVELOPE_FIELDS):
        return True
    status = fields.get("status")
    if status is False or (isinstance(status, str) and _FAILED_STATUSES.fullmatch(status[:40].lower())):
        # With no reason given, the status may be that of a thing which the reply names.
        names_a_thing = any(name.endswith(("id", "name")) for name in fields.keys() - _ENVELOPE_FIELDS)
        return is_explained or not names_a_thing
    return False


def _is_error_status(value: object) -> bool:
    if isinstance(value, str) and len(value) == 3 and value.isdecimal():
        value = int(value)
    return isinstance(value, int) and 400 <= value <= 599


def _any_filled(fields: Json, names: set[str]) -> bool:
    for name in names.intersection(fields):
        value = fields[name]
        if value and not (isinstance(value, str) and value[:20].lower() in _EMPTY_WORDS):
            return True
    return False
