"""What one small file costs, as Python's imports and a dataset of images meet it."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

_MOST_FILES = 1000
_FILE_BYTES = 4096


class SmallFileTimes(NamedTuple):
    open_ms: float  # to stat, open and read one
    create_ms: float  # to create and write one, and later to delete it


def measure(folder: Path, seconds: float) -> SmallFileTimes:
    """The medians. Creating takes up to half the time, and the rest is quicker on any file system."""
    contents = os.urandom(_FILE_BYTES)
    # Never the last of the file system's inodes. One that counts none gives 0.
    most = min(_MOST_FILES, os.statvfs(folder).f_favail // 4 or _MOST_FILES)
    deadline = time.monotonic() + seconds / 2
    paths, creating_ms = [], []
    for number in range(most):
        paths.append(folder / f"small-{number}")
        creating_ms += _times_ms(lambda path: path.write_bytes(contents), paths[-1:])
        if time.monotonic() > deadline:
            break
    opening_ms, deleting_ms = _times_ms(_stat_and_read, paths), _times_ms(os.unlink, paths)
    return SmallFileTimes(
        statistics.median(opening_ms), statistics.median(creating_ms) + statistics.median(deleting_ms)
    )


def _stat_and_read(path: Path) -> None:
    size = path.stat().st_size
    descriptor = os.open(path, os.O_RDONLY)
    os.read(descriptor, size)
    os.close(descriptor)


def _times_ms(operation: Callable[[Path], object], paths: Iterable[Path]) -> list[float]:
    times_ms = []
    for path in paths:
        begun = time.perf_counter()
        operation(path)
        times_ms.append(1000 * (time.perf_counter() - begun))
    return times_ms
