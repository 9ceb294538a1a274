"""The state at any time of a recording, finished or still growing."""

import math
import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from workbench.protocol.events import Event
from workbench.recording.blocks import Block
from workbench.state.fold import State

_MAX_CHECKPOINTS = 64
_MAX_CHECKPOINT_BYTES = 64 << 20
_decoder = msgspec.msgpack.Decoder(State)


@dataclass(frozen=True)
class Checkpoint:
    """The state after the first `blocks` blocks, none of whose events is later than `time`."""

    blocks: int
    time: float
    packed: bytes


class Timeline:
    """`head` has every event so far. One thread adds to it, and others hold `lock` while they read it."""

    def __init__(self, blocks: Sequence[Block], *, spacing: int = 5000) -> None:
        self.blocks = blocks
        self.head = State()
        self.lock = threading.Lock()
        self._checkpoints = [_pack(0, self.head)]
        self._spacing = spacing  # events between checkpoints
        self._packed_at = 0

    def add(self, events: Sequence[Event]) -> None:
        with self.lock:
            self.head.apply(events)

    def reached(self, blocks: int) -> None:
        """Say that `head` holds exactly the first `blocks` blocks, so that it can serve as a checkpoint."""
        # Packing costs in proportion to the fleet, so a large one must bring more events to be worth it.
        spacing = self._spacing * (1 + len(self.head.nodes) // 16)
        if self.head.events - self._packed_at < spacing:
            return
        self._packed_at = self.head.events
        kept = [*self._checkpoints, _pack(blocks, self.head)]
        if len(kept) > _MAX_CHECKPOINTS or sum(len(each.packed) for each in kept) > _MAX_CHECKPOINT_BYTES:
            kept, self._spacing = kept[::2], 2 * self._spacing
        self._checkpoints = kept

    def read_all(self, stop: threading.Event | None = None) -> State:
        """Fold a finished recording into `head`."""
        for count, block in enumerate(self.blocks, 1):
            if stop and stop.is_set():
                break
            self.add(block.load())
            self.reached(count)
        return self.head

    def checkpoint(self, time: float) -> Checkpoint:
        return next(each for each in reversed(self._checkpoints) if each.time <= time)


class Cursor:
    """A state of its own that can be moved to any time, forwards by reading on and backwards by a checkpoint."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._restore(timeline.checkpoint(-math.inf))

    def seek(self, time: float) -> State:
        checkpoint = self._timeline.checkpoint(time)
        if time < self.state.time or checkpoint.blocks > self._passed + 1:
            self._restore(checkpoint)
        blocks = self._timeline.blocks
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
        self.state = _decoder.decode(zlib.decompress(checkpoint.packed))
        self._passed = checkpoint.blocks  # every block before this one is wholly applied
        self._waiting: dict[int, list[Event]] = {}  # what is left of later blocks that have been opened


def _pack(blocks: int, state: State) -> Checkpoint:
    return Checkpoint(blocks, state.time, zlib.compress(msgspec.msgpack.encode(state), 1))
