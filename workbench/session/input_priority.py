"""Lets a key go first, since the screen shares one interpreter lock with a large fleet's events."""

import threading
import time

_PAUSE_S = 0.12


class InputPriority:
    def __init__(self) -> None:
        self._until = 0.0
        self._painted = threading.Event()

    def claim(self) -> None:
        """A key that is held down still leaves the events half the time."""
        if (now := time.monotonic()) > self._until + _PAUSE_S:
            self._painted.clear()
            self._until = now + _PAUSE_S

    def release(self) -> None:
        """What the key changed is on the screen."""
        self._painted.set()

    def yield_to_ui(self) -> None:
        if (left_s := self._until - time.monotonic()) > 0:
            self._painted.wait(left_s)


INPUT_PRIORITY = InputPriority()
