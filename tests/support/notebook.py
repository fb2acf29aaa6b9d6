"""A stdio MCP server with no annotations, which adds notes and lists them in one of several styles.

    python notebook.py FOLDER

`Notebook` sets it up and reads what it has done. It uses only the standard library, so it starts at once.
"""

import json
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
PAGING = {
    "number": {"page": NUMBER},
    "size": {"limit": NUMBER},
    "offset": {"offset": NUMBER},
    "cursor": {"cursor": TEXT},
}
PAGE_SIZE = 5


class Notebook:
    """`form` is json, string, embedded or prose. `paging` is a key of `PAGING`, or "capped" for one silent page."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._cache = {}
        self.command = [sys.executable, "-S", __file__, str(folder)]

    def set_up(self, *, form="json", paging=None, dated=True, clock_ahead=0, blind=False, cached=False, detail=False):
        style = {"form": form, "paging": paging, "dated": dated, "clock_ahead": clock_ahead, "blind": blind}
        (self.folder / "style.json").write_text(json.dumps(style | {"cached": cached, "detail": detail}))

    @property
    def style(self):
        return json.loads((self.folder / "style.json").read_text())

    def fail_next(self, *, lands_after=None, error="504 Gateway Timeout"):
        """The next note gets this error, and lands after so many seconds or never."""
        (self.folder / "fault.json").write_text(json.dumps({"lands_after": lands_after, "error": error}))

    def break_listing(self, how):
        """From now on a listing gets an "error", or else "silence"."""
        self.restyle(broken=how)

    def restyle(self, **changes):
        """`no_ids`, `any_case` (of a book's name), `stamped` (with a request id) and `unstable` (order) are flags."""
        (self.folder / "style.json").write_text(json.dumps(self.style | changes))

    def add(self, note, *, age=0):
        note = {"id": len(self.notes) + 1, **note, "at": time.time() - age}
        self._append("notes", note)
        return note

    def rename(self, title, new_title):
        path = self.folder / "notes.jsonl"
        path.write_text(path.read_text().replace(title, new_title))

    def clear(self):
        (self.folder / "notes.jsonl").unlink()

    @property
    def notes(self):
        return self._rows("notes")

    def count(self, title):
        return sum(note["title"] == title for note in self.notes)

    def calls(self, tool):
        return [call["arguments"] for call in self._rows("calls") if call["name"] == tool]

    def _rows(self, name):
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def _append(self, name, row):
        with (self.folder / f"{name}.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")

    def serve(self):
        for line in sys.stdin:
            request = json.loads(line)
            if "id" in request and (answer := self._answer(request)):
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

    def _answer(self, request):
        method, params = request["method"], request.get("params", {})
        if method == "initialize":
            info = {"name": "notebook", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
        if method == "tools/list":
            return {"result": {"tools": self._tools()}}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": "Method not found"}}
        self._append("calls", params)
        if params["name"] == "list_notes" and (how := self.style.get("broken")):
            return {"error": {"code": -32603, "message": "Internal error"}} if how == "error" else None
        handlers = {"list_notes": self._list, "get_note": self._get}
        text, is_error = handlers.get(params["name"], self._add)(params["arguments"])
        if self.style["cached"] and params["name"] == "list_notes":
            text = self._cache.setdefault(json.dumps(params["arguments"]), text)
        if self.style.get("stamped") and params["name"] == "list_notes":
            text = json.dumps(json.loads(text) | {"request": request["id"]})
        return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}

    def _tools(self):
        def tool(name, description, properties):
            schema = {"type": "object", "properties": {"book": TEXT, **properties}, "required": ["book"]}
            return {"name": name, "description": description, "inputSchema": schema}

        detail = [tool("get_note", "Read one note", {"id": NUMBER})] if self.style["detail"] else []
        for each in detail:
            each["inputSchema"]["required"].append("id")
        return [
            *detail,
            tool("add_note", "Add a note to a book", {"title": TEXT, "pin": TEXT}),
            tool("clear_notes", "Remove all notes", {}),
            tool("list_notes", "List a book's notes", PAGING.get(self.style["paging"], {})),
        ]

    def _add(self, arguments):
        path = self.folder / "fault.json"
        if not path.exists():
            return f"Added note #{self.add(arguments)['id']}", False
        fault = json.loads(path.read_text())
        path.unlink()
        if fault["lands_after"]:
            threading.Timer(fault["lands_after"], self.add, [arguments]).start()
        elif fault["lands_after"] == 0:
            self.add(arguments)
        return fault["error"], True

    def _get(self, arguments):
        note = self.notes[arguments["id"] - 1]
        return json.dumps(note | {"createdAt": datetime.fromtimestamp(note.pop("at"), UTC).isoformat()}), False

    def _list(self, arguments):
        style = self.style
        book = arguments["book"].lower() if style.get("any_case") else arguments["book"]
        notes = [self._shown(note) for note in self.notes if note["book"] == book and not style["blind"]]
        more = {}
        if style["paging"]:
            start = int(arguments.get("cursor", arguments.get("offset", (arguments.get("page", 1) - 1) * PAGE_SIZE)))
            if style["paging"] == "cursor" and start + PAGE_SIZE < len(notes):
                more = {"nextCursor": str(start + PAGE_SIZE)}
            if style.get("unstable") and start:
                notes = notes[-1:] + notes[1:-1] + notes[:1]
            notes = notes[start : start + PAGE_SIZE]
        if style["form"] == "prose":
            lines = [f"- #{note['id']} **{note['title']}** (created {note.get('createdAt')})" for note in notes]
            return "\n".join(["Your notes:", *lines]) if notes else "There are no notes.", False
        document = json.dumps({"notes": notes, **more}, indent=1)
        forms = {"json": document, "string": json.dumps({"result": document}), "embedded": f"Found these:\n{document}"}
        return forms[style["form"]], False

    def _shown(self, note):
        created = datetime.fromtimestamp(note.pop("at") + self.style["clock_ahead"], UTC)
        if self.style.get("no_ids"):
            del note["id"]
        if "pin" in note:
            note["code"] = note.pop("pin")
        return ({"createdAt": created.isoformat(timespec="seconds")} if self.style["dated"] else {}) | note


if __name__ == "__main__":
    Notebook(sys.argv[1]).serve()
