"""Copies each agent's spool to its history, from a thread of its own, so that no disk can hold an agent up."""

import threading
from collections.abc import Iterator, Sequence

import msgspec

from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert
from workbench_agent.agent import Agent
from workbench_agent.history.store import HistoryStore

_PERIOD_S = 1.0
_CLOSE_S = 5.0


class HistoryWriter:
    def __init__(self, agents: Sequence[Agent]) -> None:
        self._copiers = [_Copier(agent, agent.history) for agent in agents if agent.history]
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_S)

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_PERIOD_S)
            for copier in self._copiers:
                copier.catch_up()


class _Copier:
    """What cannot be written stays in the spool, and is written once the disk has room again."""

    def __init__(self, agent: Agent, store: HistoryStore) -> None:
        self._agent = agent
        self._store = store
        self._failing = False

    def catch_up(self) -> None:
        try:
            more = True
            while more:
                events, _, more = self._agent.spool.read(self._store.last)
                for piece in _pieces(events, self._store.segment_bytes // 2):
                    self._store.append(piece, self._agent.inventory())
            self._failing = False
        except (OSError, InputError) as error:
            self._report(error)

    def _report(self, error: OSError | InputError) -> None:
        if not self._failing:
            cause = error.strerror if isinstance(error, OSError) else error
            message = (
                f"Cannot write history to {self._store.folder} ({cause}). The agent goes on from memory: "
                "free some space, and what it still holds is written too."
            )
            self._agent.emit([Alert(code="history", message=message)])
        self._failing = True


def _pieces(events: list[msgspec.Raw], limit_bytes: int) -> Iterator[list[msgspec.Raw]]:
    piece: list[msgspec.Raw] = []
    size = 0
    for event in events:
        if piece and size + len(event) > limit_bytes:
            yield piece
            piece, size = [], 0
        piece.append(event)
        size += len(event)
    if piece:
        yield piece
