"""Logging for the commands that keep running. It goes to stderr, because stdout may be carrying MCP messages."""

import logging
import sys
from datetime import UTC, datetime

from onceward.common.values import encode
from onceward.policy.secret_shapes import hide


class _TextFormatter(logging.Formatter):
    """Hides secrets, which a server's error or a traceback may quote."""

    def format(self, record: logging.LogRecord) -> str:
        return hide(super().format(record))


class _JsonFormatter(logging.Formatter):
    """Formats each record as one line of JSON, with secrets hidden."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": hide(record.getMessage()),
        }
        if record.exc_info:
            fields["exception"] = hide(self.formatException(record.exc_info))
        return encode(fields)


def log_to_stderr(*, as_json: bool = False) -> None:
    """Log our own messages from INFO upwards, and those of libraries from WARNING upwards."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter("onceward: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    # Python prints warnings as plain text, which would break a log in which every line must be JSON.
    logging.captureWarnings(as_json)
    logging.getLogger("onceward").setLevel(logging.INFO)


def say_waiting_for_client() -> None:
    """Tell a person who typed the command why nothing happens. A proxy that waits on stdio looks as if it had hung."""
    if sys.stdin and sys.stdin.isatty():
        logging.getLogger(__name__).info(
            "waiting for an MCP client on standard input. Put this command in your client's configuration, "
            "or try `onceward demo`. Ctrl-C stops it."
        )
