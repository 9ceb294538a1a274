"""How the nodes that share a file system find each other and take turns: through marker files in their own folders.

They need no network, and one that fails delays the others by a bounded time and no more.
"""

import itertools
import os
import time
from pathlib import Path

import msgspec

from workbench_agent.workloads.storage.checkpoint import Checkpoint

_POLL_S = 0.1
_MOST_ENTRIES = 100_000  # of the user's folder that are looked at
_MANIFEST = "written"


class Sharers:
    """The folders of the nodes that run this test in the same place, in an order on which they all agree."""

    def __init__(self, own: Path) -> None:
        self.own = own
        prefix = own.name.rpartition("-")[0]
        try:
            with os.scandir(own.parent) as entries:
                names = {each.name for each in itertools.islice(entries, _MOST_ENTRIES) if each.name.startswith(prefix)}
        except PermissionError:  # a folder that may be written, and not listed
            names = set()
        self.folders = [own.with_name(name) for name in sorted({own.name, *names})]

    def neighbour(self, step: int) -> Path:
        return self.folders[(self.folders.index(self.own) + step) % len(self.folders)]

    def mark(self, marker: str, contents: bytes = b"") -> None:
        draft = self.own / "draft"
        draft.write_bytes(contents)
        draft.rename(self.own / marker)

    def wait_for(self, folder: Path, marker: str, seconds: float) -> bool:
        """False if the time is up, or its node has gone. A listing gets past NFS's cache of names that were absent."""
        deadline = time.monotonic() + seconds
        try:
            while folder / marker not in folder.iterdir():
                if time.monotonic() > deadline:
                    return False
                time.sleep(_POLL_S)
        except OSError:
            return False
        return True

    def exchange(self, own: Checkpoint, seconds: float) -> Checkpoint:
        """The next node's checkpoint, which is in no cache of this one. Its own, if that does not come in time."""
        self.mark(_MANIFEST, msgspec.json.encode((own.seed, own.blocks)))
        folder = self.neighbour(1)
        try:
            if self.wait_for(folder, _MANIFEST, seconds):
                seed, blocks = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=tuple[int, list[int]])
                return Checkpoint(folder, seed, blocks)
        except (OSError, msgspec.DecodeError):
            pass
        return own
