"""How far the node's wall clock was set during each start of the agent.

An agent stamps events with a clock that never steps, which it sets from the wall clock as it starts. If that was wrong
and is corrected later, all the events of that start are off by the correction, and the next start must know it.
"""

from pathlib import Path

import msgspec

SLACK_S = 0.5


class ClockCorrections:
    """In seconds, by the number of the first event of a start. Each holds until the next one's number."""

    def __init__(self, path: Path, last_seq: int) -> None:
        self._path = path
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=dict[int, float])
        except (OSError, msgspec.DecodeError):
            stored = {}
        self._by_first_seq = {first: seconds for first, seconds in stored.items() if first <= last_seq}
        self._is_saved = self._by_first_seq == stored

    def at(self, seq: int) -> float:
        corrections = self._by_first_seq
        return corrections.get(max((first for first in corrections if first <= seq), default=0), 0.0)

    def note(self, first_seq: int, seconds: float) -> None:
        """Stores the correction of the start that began with `first_seq`, if that has changed."""
        if abs(self.at(first_seq) - seconds) > SLACK_S:
            self._by_first_seq, self._is_saved = self._by_first_seq | {first_seq: round(seconds, 3)}, False
        if not self._is_saved:
            draft = self._path.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(self._by_first_seq))
            draft.replace(self._path)
            self._is_saved = True
