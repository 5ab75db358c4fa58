"""One JSON object a line. No caller logs a key, a prompt or a picture."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _JsonFormatter(logging.Formatter):
    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__()
        self._fields = fields

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **self._fields,
            **getattr(record, "fields", {}),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def configure_logs(**fields: str) -> None:
    """`fields` go into every line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(fields))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("same_server").setLevel(logging.INFO)
