"""A worker's output as lines, in bounded memory however much it prints."""

import time
from collections import deque

from workbench.protocol.events import Log
from workbench.protocol.masking import Masker

_MAX_LINE_BYTES = 1 << 16
_MAX_LOG_CHARS = 1000
_TAIL_LINES = 12
_BURST_LINES = 1000
_LINES_PER_S = 50


class Lines:
    """Splits a byte stream. Of an endless line only the start is kept."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """An empty chunk is the end of the stream."""
        lines = (self._partial + chunk.replace(b"\r", b"\n")).split(b"\n")
        self._partial = lines.pop()[:_MAX_LINE_BYTES] if chunk else b""
        return list(filter(None, lines))


class LogRateLimiter:
    """Passes a worker's lines on at a bounded pace, counts the rest, and keeps the end of its stderr."""

    def __init__(self, prefix: str, masker: Masker) -> None:
        self._masker = masker
        self._prefix = prefix
        self._allowance = float(_BURST_LINES)
        self._refilled = self._counted = time.monotonic()
        self._dropped = 0
        self._tail: deque[bytes] = deque(maxlen=_TAIL_LINES)

    @property
    def stderr_tail(self) -> list[str]:
        return [self._text(line) for line in self._tail]

    def write(self, stream: str, lines: list[bytes]) -> list[Log]:
        if stream == "stderr":
            self._tail.extend(lines[-_TAIL_LINES:])
        now = time.monotonic()
        self._allowance = min(_BURST_LINES, self._allowance + (now - self._refilled) * _LINES_PER_S)
        self._refilled = now
        kept = lines[: int(self._allowance)]
        self._allowance -= len(kept)
        self._dropped += len(lines) - len(kept)
        logs = [Log(message=self._prefix + self._text(line), stream=stream) for line in kept]
        return logs + self.count_dropped() if now - self._counted >= 1 else logs

    def count_dropped(self) -> list[Log]:
        dropped, self._dropped, self._counted = self._dropped, 0, time.monotonic()
        message = f"{self._prefix}{dropped} lines dropped: the job prints more than {_LINES_PER_S} a second."
        return [Log(message=message, stream="agent")] if dropped else []

    def _text(self, line: bytes) -> str:
        """It is masked before it is cut, or the start of a secret could stay."""
        text = self._masker.text(line[: 8 * _MAX_LOG_CHARS].decode(errors="replace"))
        return text if len(text) <= _MAX_LOG_CHARS else f"{text[:_MAX_LOG_CHARS]}… (line cut)"
