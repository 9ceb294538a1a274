"""The child of `EarlyWriter`. Its arguments are the journal's descriptor and the recording's path.

Each line of its input gives the journal's length, and either the time before which no more events are expected, or
`finish`. After that word it prints its progress. When its input ends without it, the workbench has gone.
"""

import gc
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from workbench.protocol.events import Event
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.early_writer import FINISH
from workbench.recording.files import draft_path
from workbench.recording.journal import frames_between
from workbench.recording.parquet import write_batches

_STEP_S = 5.0


class JournalFollower:
    def __init__(self, journal: BinaryIO, orders: Iterator[bytes]) -> None:
        self._journal = journal
        self._orders = orders
        self._length = 0
        self._blocks: list[Block] = []
        self._settled = -math.inf
        self.is_complete = False  # every event has been given
        self.is_orphaned = False

    def batches(self) -> Iterator[list[Event]]:
        """From the start, in time order. It ends early if an event comes whose place has been passed."""
        given_until = -math.inf
        while True:
            if self._settled > given_until:
                yield from self._between(given_until, self._settled)
                given_until = self._settled
            if given_until == math.inf:
                self.is_complete = True
                return
            new = self._wait()
            if self.is_orphaned or any(block.start < given_until for block in new):
                return

    def _between(self, start: float, end: float) -> Iterator[list[Event]]:
        blocks = [block for block in self._blocks if block.end >= start and block.start < end]
        first, last = min((b.start for b in blocks), default=0), max((b.end for b in blocks), default=0)
        for events in in_time_order(blocks):
            if end == math.inf:
                print((events[0].time - first) / (last - first or 1), flush=True)
            yield [event for event in events if start <= event.time < end]

    def _wait(self) -> list[Block]:
        """Until a few seconds more have settled, since the blocks at each edge are decoded twice."""
        known, before = len(self._blocks), self._settled
        for line in self._orders:
            length, word = line.split()
            self._blocks += frames_between(self._journal, self._length, int(length))
            self._length = int(length)
            settled = math.inf if word == FINISH else float(word)
            if settled >= before + _STEP_S:
                self._settled = settled
                return self._blocks[known:]
        self.is_orphaned = True
        return []


def main() -> None:
    gc.set_threshold(50_000, 20, 50)  # as the command does
    os.nice(10)
    draft = draft_path(Path(sys.argv[2]), os.getpid())
    follower = JournalFollower(os.fdopen(int(sys.argv[1]), "rb"), iter(sys.stdin.buffer))
    try:
        while not follower.is_complete and not follower.is_orphaned:
            write_batches(follower.batches(), draft)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if follower.is_orphaned:
        draft.unlink(missing_ok=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
