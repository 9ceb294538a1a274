"""`--log-file`, for both commands. Nothing may log the cluster key, or the values of a job's environment."""

import logging
import os
import sys
from pathlib import Path

from workbench.protocol import VERSION
from workbench.protocol.errors import InputError
from workbench.protocol.text import one_line

_LOGGERS = tuple(map(logging.getLogger, ("workbench", "workbench_agent")))
_FORMAT = "%(asctime)s.%(msecs)03d %(levelname)s [%(process)d] %(name)s: %(message)s"


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


def discard_logs() -> None:
    """With no handler, Python would print warnings to stderr, over the screen."""
    for logger in _LOGGERS:
        logger.addHandler(logging.NullHandler())


def log_to_file(path: Path) -> None:
    """Appends, so that several processes can share the file."""
    try:
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the log {path} ({error.strerror}): choose another place.") from None
    handler.setFormatter(_Formatter(_FORMAT, "%Y-%m-%dT%H:%M:%S"))
    logging.raiseExceptions = False  # A full disk costs the log, and no more.
    for logger in _LOGGERS:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    _LOGGERS[0].info("Version %s, Python %s, on %s", VERSION, sys.version.split()[0], os.uname().nodename)


def log_file() -> str | None:
    files = (handler.baseFilename for handler in _LOGGERS[0].handlers if isinstance(handler, logging.FileHandler))
    return next(files, None)
