"""A recording as a list of blocks: pieces that are small enough to load whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from workbench.protocol.events import Event

if TYPE_CHECKING:
    from workbench.recording.rows import Rows

FORMAT_VERSION = 1
Span = tuple[float, float]  # the times of a block's first and last events
by_time = attrgetter("time")


@dataclass(frozen=True, slots=True)
class Block:
    """Blocks are in arrival order, and may overlap in time, since events come late after a broken link."""

    start: float
    end: float
    load: Callable[[], list[Event]]
    rows: "Rows | None" = None  # the same events as columns, in a finished recording


def span_of(events: Sequence[Event]) -> Span:
    return min(map(by_time, events)), max(map(by_time, events))


def blocks_of(events: Sequence[Event], size: int = 4096) -> list[Block]:
    """Events that are already in memory."""
    pieces = (events[start : start + size] for start in range(0, len(events), size))
    return [Block(*span_of(piece), partial(list, piece)) for piece in pieces]


def in_time_order(blocks: Sequence[Block]) -> Iterator[list[Event]]:
    """Merge blocks, holding only those that overlap. Events of equal time keep their arrival order."""
    order = sorted(range(len(blocks)), key=lambda index: blocks[index].start)
    held: dict[int, list[Event]] = {}
    for position, index in enumerate(order):
        held[index] = blocks[index].load()
        limit = blocks[order[position + 1]].start if position + 1 < len(order) else float("inf")
        ready = [event for key in sorted(held) for event in held[key] if event.time < limit]
        held = {key: rest for key, events in held.items() if (rest := [e for e in events if e.time >= limit])}
        if ready:
            yield sorted(ready, key=by_time)
