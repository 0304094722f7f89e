"""The servers' own log: one line for each message, with its `extra` fields, such as `job_id`."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from batchgauge.quoting import escaped
from batchgauge_store.settings import Settings

_CHATTY = ("alembic", "celery", "httpx", "kombu", "uvicorn")


class JsonLines(JsonFormatter):
    def __init__(self) -> None:
        super().__init__(
            "%(created)s %(levelname)s %(name)s %(message)s",
            rename_fields={"name": "logger", "exc_info": "exception"},
            reserved_attrs=[*RESERVED_ATTRS, "color_message", "data"],
        )

    def process_log_record(self, fields: dict[str, Any]) -> dict[str, Any]:
        time = datetime.fromtimestamp(fields.pop("created"), UTC).isoformat(timespec="milliseconds")
        return {"time": time, "level": fields.pop("levelname").lower(), **fields}


class TextLines(JsonLines):
    def jsonify_log_record(self, fields: dict[str, Any]) -> str:
        start = [fields.pop(key) for key in ("time", "level", "message")]
        trace = fields.pop("exception", None)
        extra = [f"{key}={value}" for key, value in fields.items() if key != "logger"]
        # Users' text must not forge a log line or send escape sequences to the terminal.
        line = escaped(" ".join([*start, *extra]))
        return f"{line}\n{trace}" if trace else line


def configure(settings: Settings) -> None:
    as_json = settings.log_format == "json" if settings.log_format else not sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else TextLines())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    if settings.log_level == "info":
        for library in _CHATTY:
            logging.getLogger(library).setLevel(logging.WARNING)
