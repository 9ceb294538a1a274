"""The state at any time of a recording, finished or still growing."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

from workbench.protocol.events import Event
from workbench.recording.blocks import Block, blocks_of
from workbench.recording.files import is_foreign, open_recording, recording_path
from workbench.recording.progress import Progress, no_progress
from workbench.session.replay.checkpoint_cache import Index, load_index, remove_index, save_index, scratch_file
from workbench.session.replay.checkpoints import REPLAY_SPACING, Checkpoint, Checkpoints, DecodedJobs, Spacing
from workbench.session.replay.folding import apply_blocks
from workbench.state.fold import State

# The distance between a finished recording's checkpoints. Each costs in proportion to the fleet.
_LEAST_STEP_BLOCKS = 8
_GPUS_PER_STEP_BLOCK = 128


class Timeline:
    """`head` has every event so far. One thread adds to it, and others hold `lock` while they read it."""

    def __init__(self, blocks: Sequence[Block], *, spacing: Spacing = REPLAY_SPACING) -> None:
        self.blocks = blocks
        self.lock = threading.Lock()
        self.head = State()
        self.is_read = not blocks  # whether `head` has reached the end of the blocks
        self.is_being_read = False  # by another thread
        self.share_read = 0.0
        self.head_analysed = threading.Event()  # once a screen has the results at the end
        self.checkpoints = Checkpoints(scratch_file(), spacing=spacing)
        self.finished: DecodedJobs = {}  # the head's jobs, if nothing can change them any more
        self._recording: Path | None = None  # if it is finished
        self._has_index = False

    @classmethod
    def of(cls, recording: Path) -> "Timeline":
        """A finished recording's index is used if there is one. Another program's file is imported in memory."""
        if is_foreign(recording):
            from workbench.importers import import_events

            return cls(blocks_of(import_events(recording)))
        path = recording_path(recording)
        index = load_index(path)
        timeline = cls(open_recording(path, index.spans if index else None))
        if timeline.blocks[0].rows:
            timeline._recording = path
            if index:
                timeline.checkpoints, timeline._has_index = index.checkpoints, True
        return timeline

    def add(self, events: Sequence[Event]) -> None:
        with self.lock:
            self.head.apply(events)

    def reached(self, blocks: int) -> None:
        """Say that `head` holds exactly the first `blocks` blocks, so that it can serve as a checkpoint."""
        self.checkpoints.offer(self.head, blocks)

    def read_all(self, on_progress: Progress = no_progress, *, charts: bool = True) -> State:
        """Bring `head` to the end of the blocks. It changes only once it is there."""

        def note_progress(share: float) -> None:
            self.share_read = share
            on_progress(share)

        kept: DecodedJobs = {}
        state, start = self.checkpoints.restore(self.checkpoints.known[-1], kept)
        self.drop_damaged_index()
        if start == len(self.blocks):
            self.finished = kept
        if self._recording:
            apply_blocks(state, self.blocks[start:], note_progress, charts=charts)
        else:
            for count in range(start, len(self.blocks)):
                note_progress(count / len(self.blocks))
                state.apply(self.blocks[count].load())
                self.checkpoints.offer(state, count + 1)
        with self.lock:
            self.head, self.is_read = state, True
        return state

    def drop_damaged_index(self) -> None:
        if self._has_index and self.checkpoints.damaged and self._recording:
            remove_index(self._recording)
            self.checkpoints, self._has_index = Checkpoints(scratch_file()), False

    def build_index(self, on_progress: Progress = no_progress) -> None:
        """Leave checkpoints all along a finished recording, for seeking. Each serves as soon as it is made."""
        if self._has_index or self._recording is None or len(self.blocks) <= _LEAST_STEP_BLOCKS:
            return
        state, checkpoints = State(), self.checkpoints
        gpus = sum(len(node.gpus) for node in self.head.nodes.values())
        step = max(_LEAST_STEP_BLOCKS, gpus // _GPUS_PER_STEP_BLOCK)
        for start in range(0, len(self.blocks), step):
            done = min(len(self.blocks), start + step)
            apply_blocks(
                state, self.blocks[start:done], lambda _: on_progress(checkpoints.known[-1].blocks / len(self.blocks))
            )
            checkpoints.offer(state, done, always=True)
        save_index(self._recording, Index(checkpoints, [(block.start, block.end) for block in self.blocks]))
        self._has_index = True


class Cursor:
    """A state of its own that can be moved to any time, forwards by reading on and backwards by a checkpoint."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._kept: DecodedJobs = {}
        self._checkpoints = timeline.checkpoints
        self._restore(timeline.checkpoints.before(-math.inf))

    def seek(self, time: float, on_progress: Progress = no_progress) -> State:
        """If `on_progress` raises, the cursor cannot be used again."""
        if self._checkpoints is not self.timeline.checkpoints:
            self._checkpoints, self._kept = self.timeline.checkpoints, {}
        checkpoint = self._checkpoints.before(time)
        if time < self.state.time or checkpoint.blocks > self._passed + 1:
            self._restore(checkpoint)
        blocks = self.timeline.blocks
        for index in range(self._passed, len(blocks)):
            if index not in self._waiting and blocks[index].start <= time:
                self._open(index, time, on_progress)
            if events := self._waiting.get(index):
                self.state.apply(event for event in events if event.time <= time)
                self._waiting[index] = [event for event in events if event.time > time]
        while self._waiting.get(self._passed) == []:
            del self._waiting[self._passed]
            self._passed += 1
        return self.state

    def _open(self, first: int, time: float, on_progress: Progress) -> None:
        """Applies the blocks from `first` on that end by `time`, or else loads that one."""
        blocks, stop = self.timeline.blocks, first
        while stop < len(blocks) and blocks[stop].end <= time and stop not in self._waiting:
            stop += 1
        if stop == first:
            self._waiting[first] = blocks[first].load()
        else:
            apply_blocks(self.state, blocks[first:stop], on_progress)
            self._waiting |= {index: [] for index in range(first, stop)}

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._kept |= self.timeline.finished
        # Every block before `_passed` is wholly applied, and `_waiting` has what is left of later, opened ones.
        self.state, self._passed = self._checkpoints.restore(checkpoint, self._kept)
        self.timeline.drop_damaged_index()
        self._waiting: dict[int, list[Event]] = {}
