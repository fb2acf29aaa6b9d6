"""Stand-ins for hosted web APIs, for `services.stand_in`. Each has only what the drill's writes and reads need."""

import base64
import email
import email.utils
import html
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qs, parse_qsl, urlsplit


def path_and_query(url):
    parts = urlsplit(url)
    return parts.path, dict(parse_qsl(parts.query))


class Jira:
    """Jira Data Center's API for one project, whose search gives the newest issue first."""

    def __init__(self):
        self.issues, self.comments = [], []

    def __call__(self, method, url, body):
        path = urlsplit(url).path.removeprefix("/rest/api/2/")
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")
        times = {"created": now, "updated": now}
        if (method, path) == ("POST", "issue"):
            number = len(self.issues) + 1
            self.issues.append({"id": str(10000 + number), "key": f"OPS-{number}", "fields": body["fields"] | times})
            return 201, self.issues[-1]
        if (method, path) == ("POST", "issue/OPS-1/comment"):
            self.comments.append({"id": str(len(self.comments) + 1), "body": body["body"], **times})
            return 201, self.comments[-1]
        if path == "issue/OPS-1/comment":
            return 200, {"comments": self.comments}
        if path.startswith("issue/OPS-") and path.count("/") == 1:
            found = self.issues[int(path.rpartition("-")[2]) - 1]
            comments = self.comments if found["key"] == "OPS-1" else []
            return 200, found | {"fields": found["fields"] | {"comment": {"comments": comments}}}
        if path == "search":
            query = parse_qs(urlsplit(url).query)
            start, size = int(query.get("startAt", [0])[0]), int(query.get("maxResults", [50])[0])
            page = self.issues[::-1][start : start + size]
            return 200, {"issues": page, "total": len(self.issues), "startAt": start, "maxResults": size}
        return 200, []


class Slack:
    """The Web API's messages. A channel's history is newest first and has no replies; a thread is oldest first."""

    def __init__(self):
        self.messages = []

    def post(self, body):
        message = {"type": "message", "user": "U01", "bot_id": "B01", "ts": f"{time.time():.6f}"}
        message["text"] = html.escape(body["text"], quote=False)
        if "thread_ts" in body:
            message["thread_ts"] = body["thread_ts"]
        self.messages.append(message)
        return message

    def __call__(self, _method, url, body):
        path, query = path_and_query(url)
        if path == "/api/chat.postMessage":
            message = self.post(body)
            return 200, {"ok": True, "channel": body["channel"], "ts": message["ts"], "message": message}
        if path == "/api/conversations.history":
            found = [message for message in reversed(self.messages) if "thread_ts" not in message]
        elif path == "/api/conversations.replies":
            found = [message for message in self.messages if query["ts"] in (message["ts"], message.get("thread_ts"))]
        else:
            return 200, {"ok": False, "error": "unknown_method"}
        limit = int(query.get("limit", 100))
        more = {"response_metadata": {"next_cursor": "bmV4dA=="}} if len(found) > limit else {}
        return 200, {"ok": True, "messages": found[:limit], "has_more": bool(more)} | more


class GoogleCalendar:
    """Calendar API v3 for one calendar in UTC. Events are listed by their start, and their times are whole seconds."""

    CALENDAR = {
        "id": "tests@example.com",
        "summary": "Tests",
        "timeZone": "UTC",
        "accessRole": "owner",
        "primary": True,
    }

    def __init__(self):
        self.events = []

    def __call__(self, method, url, body):
        path, query = path_and_query(url)
        if path.endswith("/calendarList"):
            return 200, {"items": [self.CALENDAR]}
        if not path.endswith("/events"):
            return 200, self.CALENDAR
        if method == "POST":
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z"
            times = {edge: body[edge] | {"dateTime": body[edge]["dateTime"] + "Z"} for edge in ("start", "end")}
            own = {"id": uuid.uuid4().hex[:26], "status": "confirmed", "created": now, "updated": now}
            self.events.append(body | times | own)
            return 200, self.events[-1]
        found = [
            event
            for event in self.events
            if query.get("timeMin", "") < event["end"]["dateTime"]
            and event["start"]["dateTime"] < query.get("timeMax", "9999")
            and query.get("q", "") in event["summary"]
        ]
        return 200, {"items": sorted(found, key=lambda event: event["start"]["dateTime"])}


class Gmail:
    """Gmail API v1. A search finds the mails that have all of its words, sent ones too, newest first."""

    def __init__(self):
        self.mails = {}
        self.labels = [{"id": name, "name": name, "type": "system"} for name in ("INBOX", "SENT", "DRAFT")]

    def __call__(self, method, url, body):
        path, query = path_and_query(url)
        path = path.removeprefix("/gmail/v1/users/me/")
        if path == "labels" and method == "POST":
            self.labels.append(body | {"id": f"Label_{len(self.labels)}", "type": "user"})
            return 200, self.labels[-1]
        if path == "labels":
            return 200, {"labels": self.labels}
        if path == "messages/send":
            mail = email.message_from_bytes(base64.urlsafe_b64decode(body["raw"] + "=="))
            mail["Date"] = email.utils.format_datetime(datetime.now(UTC))
            mail_id = uuid.uuid4().hex[:16]
            self.mails[mail_id] = mail
            return 200, {"id": mail_id, "threadId": mail_id, "labelIds": ["SENT"]}
        if path == "messages":
            words = query["q"].split()
            found = [key for key, mail in reversed(self.mails.items()) if all(word in str(mail) for word in words)]
            return 200, {"messages": [{"id": key, "threadId": key} for key in found[: int(query["maxResults"])]]}
        mail_id = path.removeprefix("messages/")
        headers = [{"name": name, "value": value} for name, value in self.mails[mail_id].items()]
        return 200, {"id": mail_id, "threadId": mail_id, "payload": {"headers": headers}}


class Stripe:
    """Creating and listing in API v1. Lists are newest first, and times are whole seconds."""

    def __init__(self):
        self.objects = []

    def __call__(self, method, url, body):
        path, query = path_and_query(url)
        kind = path.removeprefix("/v1/").removesuffix("s")
        if method == "POST":
            created = int(time.time())
            made = {"id": f"{kind[:3]}_{uuid.uuid4().hex[:14]}", "object": kind, "created": created, "livemode": False}
            made |= {name: int(value) if value.isdigit() else value for name, value in body.items()}
            if kind == "invoice":
                made |= {"status": "draft", "due_date": created + 86400 * made.pop("days_until_due")}
            self.objects.append(made)
            return 200, made
        limit = int(query.pop("limit", 10))
        wanted = query | {"object": kind}
        found = [each for each in reversed(self.objects) if wanted.items() <= each.items()]
        return 200, {"object": "list", "url": path, "has_more": len(found) > limit, "data": found[:limit]}


def _now_in_milliseconds():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Airtable:
    """One table's records, oldest first, and one record's comments, newest first."""

    def __init__(self):
        self.records, self.comments = [], []

    def __call__(self, method, url, body):
        path, query = path_and_query(url)
        is_comment = path.endswith("/comments")
        made = {"id": f"{'com' if is_comment else 'rec'}{uuid.uuid4().hex[:14]}", "createdTime": _now_in_milliseconds()}
        if method == "POST" and is_comment:
            author = {"id": "usr1", "email": "tests@example.com", "name": "Tests"}
            self.comments.append(made | {"text": body["text"], "lastUpdatedTime": None, "author": author})
            return 200, self.comments[-1]
        if method == "POST":
            self.records.append(made | {"fields": body["fields"]})
            return 200, self.records[-1]
        if is_comment:
            if "offset" in query:
                return 422, {"error": {"type": "INVALID_OFFSET_VALUE"}}  # An offset is a token, and none was given out.
            return 200, {"comments": self.comments[::-1][: int(query.get("pageSize", 100))], "offset": None}
        if path.count("/") == 3:
            return 200, {"records": self.records[: int(query.get("maxRecords", 100))]}
        found = [record for record in self.records if path.endswith(record["id"])]
        return (200, found[0]) if found else (404, {"error": "NOT_FOUND"})


class Trello:
    """One list's cards, one card's comments and one board's labels. An id begins with the second of its creation."""

    def __init__(self):
        self.cards, self.comments, self.labels = [], [], []

    def __call__(self, method, url, body):
        path, query = path_and_query(url)
        now = _now_in_milliseconds()
        made = {"id": f"{int(time.time()):08x}{uuid.uuid4().hex[:16]}"}
        match method, path.split("/")[2:]:
            case "POST", ["cards"]:
                self.cards.append(made | {"desc": "", "closed": False, "dateLastActivity": now} | body)
                return 200, self.cards[-1]
            case "POST", ["cards", card, "actions", "comments"]:
                data = {"text": query["text"], "card": {"id": card, "name": "For comments"}}
                self.comments.append(made | {"type": "commentCard", "date": now, "data": data})
                return 200, self.comments[-1]
            case "POST", ["boards", board, "labels"]:
                self.labels.append(made | {"idBoard": board, "uses": 0} | body)
                return 200, self.labels[-1]
            case "GET", ["lists", _, "cards"] | ["members", "me", "cards"]:
                return 200, self.cards if "lists" in path else []
            case "GET", ["cards", _, "actions"]:
                return 200, self.comments[::-1][: int(query.get("limit", 50))]
            case "GET", ["boards", _, "labels"]:
                return 200, self.labels
        return 404, {"message": "The requested resource was not found."}
