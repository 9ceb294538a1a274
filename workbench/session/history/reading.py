"""Reads a window from the agents, and hands it on as events and as data frames."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from workbench.fleet.fleet import Fleet
from workbench.fleet.recall import Window
from workbench.fleet.sealed_samples import SAMPLE_KINDS, SealedSamples
from workbench.protocol.events import KINDS, Event
from workbench.recording.progress import Progress
from workbench.state.fold import State

if TYPE_CHECKING:
    import polars as pl

Piece: TypeAlias = "list[Event] | dict[str, pl.DataFrame]"  # frames are by kind
_SEGMENTS_AT_ONCE = 192  # about half a million samples, which bounds the memory
_EVENTS_AT_ONCE = 100_000
_SAMPLES = tuple(KINDS[kind] for kind in SAMPLE_KINDS)


def read_state(fleet: Fleet, window: Window, on_progress: Progress) -> State:
    """It has no histories, which only the screens use."""
    state = State()
    for piece in pieces(fleet, window, on_progress):
        if isinstance(piece, list):
            state.apply(piece)
        else:
            from workbench.session.columnar.fold import apply_rows
            from workbench.session.history.frames import FrameRows

            list(apply_rows(state, FrameRows.of(piece), charts=False))
    return state


def pieces(fleet: Fleet, window: Window, on_progress: Progress) -> Iterator[Piece]:
    """Each node's samples come in order, and so do its other events."""
    segments: list[SealedSamples] = []
    waiting: list[Event] = []  # samples that follow their node's segments
    with_segments: set[str | None] = set()
    with_waiting: set[str | None] = set()

    def flush() -> Iterator[Piece]:
        if segments:
            yield _frames(segments)
        yield waiting.copy()
        for each in (segments, waiting, with_segments, with_waiting):
            each.clear()

    while not fleet.finished:
        ready: list[Event] = []
        for event in fleet.poll(0.005):
            if isinstance(event, SealedSamples):
                if event.node in with_waiting:
                    yield ready
                    ready = []
                    yield from flush()
                segments.append(event)
                with_segments.add(event.node)
            elif event.node in with_segments and isinstance(event, _SAMPLES):
                waiting.append(event)
                with_waiting.add(event.node)
            else:
                ready.append(event)
        yield ready
        if len(segments) >= _SEGMENTS_AT_ONCE or len(waiting) >= _EVENTS_AT_ONCE:
            yield from flush()
        on_progress(_share_read(fleet, window))
    yield from flush()


def _frames(segments: list[SealedSamples]) -> "dict[str, pl.DataFrame]":
    from workbench.recording.rows import reading  # These import polars, which a short window does without.
    from workbench.session.history.frames import SOURCE, frames_of

    with reading(SOURCE):
        return frames_of(segments)


def _share_read(fleet: Fleet, window: Window) -> float:
    assert window.until is not None
    reached = sum(window.until if link.finished else link.recalled_until or window.since for link in fleet.links)
    return min(1.0, (reached / len(fleet.links) - window.since) / (window.until - window.since or 1))
