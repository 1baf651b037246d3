"""Formats logs as JSON lines that include the current call id and no payloads."""

import asyncio
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from toolhub.common.strict_json import escape_unstorable
from toolhub.common.templating import as_text

current_call: ContextVar[str | None] = ContextVar("current_call", default=None)


class DisconnectFilter(logging.Filter):
    """Django cancels a request when its client disconnects, and asyncio logs that as an error of a shielded future."""

    def filter(self, record: logging.LogRecord) -> bool:
        is_cancellation = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], asyncio.CancelledError)
        return not (is_cancellation and "in shielded future" in record.getMessage())


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": escape_unstorable(record.getMessage()),
            "call_id": current_call.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception message may contain the value that caused it, so it is logged only at DEBUG level.
            text = f": {error}" if logging.getLogger("toolhub").isEnabledFor(logging.DEBUG) else ""
            line["error"] = escape_unstorable(type(error).__name__ + text)
            line["stack"] = "Traceback:\n" + "".join(traceback.format_tb(error.__traceback__))
        return as_text({name: value for name, value in line.items() if value is not None})
