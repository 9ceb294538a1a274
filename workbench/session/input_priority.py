"""Lets a key go first, since the screen shares one interpreter lock with a large fleet's events."""

import time

_PAUSE_S = 0.12


class InputPriority:
    def __init__(self) -> None:
        self._until = 0.0

    def claim(self) -> None:
        """A key that is held down still leaves the events half the time."""
        if (now := time.monotonic()) > self._until + _PAUSE_S:
            self._until = now + _PAUSE_S

    def yield_to_ui(self) -> None:
        if (left_s := self._until - time.monotonic()) > 0:
            time.sleep(left_s)


SCREEN = InputPriority()
