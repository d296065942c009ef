"""The log of `svir serve`, on standard error, as text or as lines of JSON."""

import json
import logging
import sys
import time
from contextlib import suppress
from functools import lru_cache

from ...gateway import CallRecord
from .._pipes import write_all


class Log(logging.Handler):
    """Writes a line for each call, and for each warning of the `logging` module.

    The lines for calls bypass `logging`, which would cost several times as much. Each line is one
    write, so those of several workers do not mix.
    """

    def __init__(self, log_format: str) -> None:
        super().__init__(logging.WARNING)
        self._is_json = log_format == "json"
        logging.getLogger().addHandler(self)

    def write_call(self, call: CallRecord) -> None:
        if self._is_json:
            _write(json.dumps({"time": _now(), **call.to_dict()}))
        else:
            _write(f"{_now()} {call}")

    def emit(self, record: logging.LogRecord) -> None:
        # A client's warning about an adjustment names the model as the caller wrote it. The call's
        # own line has the adjustments instead.
        if record.name == "svir" and not hasattr(record, "store_error"):
            return
        level, message = record.levelname.lower(), self.format(record)
        if self._is_json:
            _write(json.dumps({"time": _now(), "level": level, "message": message}))
        else:
            _write(f"{_now()} {level}: {message}")


def _write(line: str) -> None:
    with suppress(OSError):  # calls go on even if nobody reads the log any more
        write_all(sys.stderr, line + "\n")


def _now() -> str:
    second, millisecond = divmod(time.time_ns() // 10**6, 1000)
    return f"{_date_and_time(second)}.{millisecond:03}Z"


@lru_cache(maxsize=1)
def _date_and_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
