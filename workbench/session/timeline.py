"""The state at any time of a recording, finished or still growing."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

from workbench.protocol.events import Event
from workbench.recording.blocks import Block, blocks_of
from workbench.recording.files import is_foreign, open_recording, recording_path
from workbench.recording.journal import journal_path
from workbench.session.checkpoint_cache import Indexer, load_index
from workbench.session.checkpoints import CLOSE, Checkpoint, Kept, Spacing
from workbench.state.fold import State


class Timeline:
    """`head` has every event so far. One thread adds to it, and others hold `lock` while they read it."""

    def __init__(self, blocks: Sequence[Block], *, spacing: Spacing = CLOSE) -> None:
        self.blocks = blocks
        self.lock = threading.Lock()
        self._indexer = Indexer(spacing=spacing)
        self.checkpoints = self._indexer.checkpoints
        self.finished: Kept = {}  # the head's jobs, if nothing can change them any more
        self._unindexed: Path | None = None

    @classmethod
    def of(cls, recording: Path) -> "Timeline":
        """A finished recording's index is used, or made by `read_all`. Another program's file is imported in memory."""
        if is_foreign(recording):
            from workbench.importers import import_events

            return cls(blocks_of(import_events(recording)))
        path = recording_path(recording)
        index = load_index(path)
        timeline = cls(open_recording(path, index.spans if index else None))
        if index:
            timeline.checkpoints = index.checkpoints
        elif not journal_path(path).exists():
            timeline._unindexed = path
        return timeline

    @property
    def head(self) -> State:
        return self._indexer.state

    def add(self, events: Sequence[Event]) -> None:
        with self.lock:
            self.head.apply(events)

    def reached(self, blocks: int) -> None:
        """Say that `head` holds exactly the first `blocks` blocks, so that it can serve as a checkpoint."""
        if self.checkpoints is self._indexer.checkpoints:
            self.checkpoints.offer(self.head, blocks)

    def read_all(self, stop: threading.Event | None = None) -> State:
        """Bring `head` to the end of the blocks."""
        kept: Kept = {}
        self._indexer.state, start = self.checkpoints.restore(self.checkpoints.known[-1], kept)
        if start == len(self.blocks):
            self.finished = kept
        for count in range(start, len(self.blocks)):
            if stop and stop.is_set():
                return self.head
            self.add(self.blocks[count].load())
            self.reached(count + 1)
        if self._unindexed:
            self._indexer.spans = [(block.start, block.end) for block in self.blocks]
            self._indexer.save(self._unindexed)
        return self.head


class Cursor:
    """A state of its own that can be moved to any time, forwards by reading on and backwards by a checkpoint."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._kept: Kept = {}
        self._restore(timeline.checkpoints.before(-math.inf))

    def seek(self, time: float) -> State:
        checkpoint = self.timeline.checkpoints.before(time)
        if time < self.state.time or checkpoint.blocks > self._passed + 1:
            self._restore(checkpoint)
        blocks = self.timeline.blocks
        for index in range(self._passed, len(blocks)):
            if index not in self._waiting:
                if blocks[index].start > time:
                    continue
                self._waiting[index] = blocks[index].load()
            if events := self._waiting[index]:
                self.state.apply(event for event in events if event.time <= time)
                self._waiting[index] = [event for event in events if event.time > time]
        while self._waiting.get(self._passed) == []:
            del self._waiting[self._passed]
            self._passed += 1
        return self.state

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._kept |= self.timeline.finished
        # Every block before `_passed` is wholly applied, and `_waiting` has what is left of later, opened ones.
        self.state, self._passed = self.timeline.checkpoints.restore(checkpoint, self._kept)
        self._waiting: dict[int, list[Event]] = {}
