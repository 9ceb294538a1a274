"""Single values from sysfs. What cannot be read is None."""

import os
from contextlib import suppress
from pathlib import Path


def read_text(path: Path | str, size: int = 256) -> str | None:
    """Plain system calls: a Python file object costs several times as much, and these are read all day."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, size).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_bytes(path: Path, size: int = 1 << 20) -> bytes:
    """Empty where it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""


def parse_count(text: str | None) -> int | None:
    """A counter that the adapter lacks reads "N/A (no PMA)"."""
    return int(text) if text and text.isascii() and text.isdigit() and int(text) < 2**63 else None
