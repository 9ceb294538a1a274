"""Reads the host's parts in a thread of its own, since a mount may keep it waiting."""

import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from workbench.protocol.events import Emit, HostPart
from workbench_agent.telemetry.host_parts.memory import MemoryReader
from workbench_agent.telemetry.host_parts.mounts import MountReader
from workbench_agent.telemetry.host_parts.pcie import PcieReader

_MOST_MOUNTS = 64
_FORGET_S = 120.0  # a mount that no reader has named for so long


class HostPartSampler:
    """Emits every part whenever it is asked to. `folders` are the agent's own, whose mounts are always watched."""

    def __init__(self, sysfs: Path, proc: Path, folders: Iterable[Path], emit: Emit) -> None:
        self._sysfs, self._proc, self._folders = sysfs, proc, tuple(folders)
        self._emit = emit
        self._mounts = MountReader(proc)
        self._named: dict[str, float] = {}  # when a reader last named each. It is replaced, and never changed
        self._asked = threading.Event()
        self._emitting = threading.Lock()
        self._closed = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="host parts", daemon=True).start()

    def ask(self) -> None:
        self._asked.set()

    def watch_mounts(self, paths: Iterable[str]) -> None:
        now_s = time.monotonic()
        kept = {path: named_s for path, named_s in self._named.items() if now_s - named_s < _FORGET_S}
        named = kept | {path: now_s for path in paths if path.startswith("/")}
        self._named = dict(list(named.items())[:_MOST_MOUNTS])
        if self._named.keys() != kept.keys():
            self.ask()

    def close(self) -> None:
        with self._emitting:
            self._closed = True
        self._asked.set()
        self._mounts.close()

    def _run(self) -> None:
        memory, pcie = MemoryReader(self._sysfs, self._proc), PcieReader(self._sysfs)
        own = self._mounts.points_of((Path("/"), Path(tempfile.gettempdir()), *self._folders))
        while self._asked.wait() and not self._closed:
            self._asked.clear()
            parts = [*pcie.read(), *memory.read(), *self._read_mounts(own)]
            with self._emitting:
                if not self._closed:
                    self._emit(parts)
        self._mounts.close()

    def _read_mounts(self, own: list[str]) -> list[HostPart]:
        now_s = time.monotonic()
        named = [path for path, named_s in self._named.items() if now_s - named_s < _FORGET_S]
        parts = self._mounts.read(dict.fromkeys([*own, *named]))
        return [part if part.part in own else replace(part, requested=True) for part in parts]
