"""Whether this node can write in a folder, without waiting long for a mount that hangs."""

import os
import threading
from pathlib import Path

_PATIENCE_S = 1.0


def why_unwritable(folder: str) -> str | None:
    """None too where the folder does not answer in time: the job that uses it will say more."""
    found: list[str | None] = []
    thread = threading.Thread(target=lambda: found.append(_problem(Path(folder))), name="folder", daemon=True)
    thread.start()
    thread.join(_PATIENCE_S)
    return found[0] if found else None


def _problem(folder: Path) -> str | None:
    probe = folder / f"workbench-probe-{os.urandom(8).hex()}"
    try:
        probe.mkdir(0o700)
        probe.rmdir()
    except OSError as error:
        return error.strerror
    return None
