"""Large files that are written and read past the page cache, a thread for each, with every byte checked."""

import ctypes
import errno
import mmap
import os
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

BLOCK_BYTES = 4 * 2**20
SAMPLE_BYTES = 128 * 2**10
_PAGE_BYTES = 4096
_PAGE_WORDS = _PAGE_BYTES // 8

_Result = TypeVar("_Result")
# Python's own comparison would hold the interpreter's lock, and the threads would take turns.
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Checkpoint(NamedTuple):
    """All that is needed to check it, on any node."""

    folder: Path
    seed: int
    blocks: Sequence[int]  # of each file

    def path(self, file: int) -> Path:
        return self.folder / f"checkpoint-{file}"


class Transfer(NamedTuple):
    gb_s: float
    wrong_reads: int = 0


class _Contents:
    """What one file holds: a random block, with a number of its own in every page.

    So nothing can be compressed or deduplicated, and a page from another place or an earlier run is wrong.
    """

    def __init__(self, random_block: bytes, seed: int, file: int) -> None:
        self._first = seed << 32 ^ file << 56
        self._block = _aligned_buffer(BLOCK_BYTES)
        self._block[:] = random_block

    def at(self, offset: int, size: int) -> memoryview:
        """Valid until the next call. It must not cross the end of a block."""
        view = self._block[offset % BLOCK_BYTES :][:size]
        first = self._first + offset // _PAGE_BYTES
        view.cast("Q")[::_PAGE_WORDS] = array("Q", range(first, first + size // _PAGE_BYTES))
        return view


def write(folder: Path, files: int, most_bytes: int, seconds: float) -> tuple[Checkpoint, Transfer]:
    """Until there are `most_bytes` or the time is up. The rate includes the closing fsync."""
    files = max(1, min(files, most_bytes // BLOCK_BYTES))
    most_blocks = max(1, most_bytes // BLOCK_BYTES // files)
    planned = Checkpoint(folder, Random().getrandbits(24), [most_blocks] * files)
    contents = _contents_of(planned)

    def write_file(file: int, deadline: float) -> int:
        with _opened(planned.path(file), os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            for number in range(most_blocks):
                rest = contents[file].at(number * BLOCK_BYTES, BLOCK_BYTES)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                if time.monotonic() > deadline:
                    break
            os.fsync(descriptor)
        return number + 1

    blocks, elapsed_s = _at_once(write_file, files, seconds)
    return planned._replace(blocks=blocks), Transfer(sum(blocks) * BLOCK_BYTES / elapsed_s / 1e9)


def restore(checkpoint: Checkpoint, seconds: float) -> Transfer:
    offsets = [range(0, blocks * BLOCK_BYTES, BLOCK_BYTES) for blocks in checkpoint.blocks]
    return _read(checkpoint, offsets, BLOCK_BYTES, seconds)


def read_shuffled(checkpoint: Checkpoint, seconds: float) -> Transfer:
    """No sample is read twice, so none comes from a cache that this has filled."""
    places = [range(0, blocks * BLOCK_BYTES, SAMPLE_BYTES) for blocks in checkpoint.blocks]
    return _read(checkpoint, [Random(0).sample(each, len(each)) for each in places], SAMPLE_BYTES, seconds)


def remove(checkpoint: Checkpoint) -> None:
    for file in range(len(checkpoint.blocks)):
        checkpoint.path(file).unlink()


def _read(checkpoint: Checkpoint, offsets: Sequence[Iterable[int]], size: int, seconds: float) -> Transfer:
    contents = _contents_of(checkpoint)
    buffers = [_aligned_buffer(size) for _ in contents]

    def read_file(file: int, deadline: float) -> tuple[int, int]:
        reads = wrong = 0
        with _opened(checkpoint.path(file), os.O_RDONLY) as descriptor:
            for offset in offsets[file]:
                is_whole = _fill(buffers[file], descriptor, offset)
                reads += 1
                wrong += not (is_whole and _are_equal(buffers[file], contents[file].at(offset, size)))
                if time.monotonic() > deadline:
                    break
        return reads, wrong

    counts, elapsed_s = _at_once(read_file, len(contents), seconds)
    return Transfer(sum(reads for reads, _ in counts) * size / elapsed_s / 1e9, sum(wrong for _, wrong in counts))


def _at_once(work: Callable[[int, float], _Result], files: int, seconds: float) -> tuple[list[_Result], float]:
    """Calls `work(file, deadline)` in a thread for each file. Returns the results, and how long the last took."""
    begun = time.monotonic()
    with ThreadPoolExecutor(files) as threads:
        results = list(threads.map(work, range(files), [begun + seconds] * files))
    return results, time.monotonic() - begun


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    """Where a file system refuses O_DIRECT, each write is synchronous and the file's cached pages are dropped."""
    try:
        descriptor = os.open(path, flags | os.O_DIRECT, 0o600)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        # The refusal comes after the file has been created.
        descriptor = os.open(path, flags & ~os.O_EXCL | os.O_DSYNC, 0o600)
    try:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        yield descriptor
    finally:
        os.close(descriptor)


def _fill(buffer: memoryview, descriptor: int, offset: int) -> bool:
    """False if the file ends first."""
    done = 0
    while done < len(buffer) and (count := os.preadv(descriptor, [buffer[done:]], offset + done)):
        done += count
        if count % _PAGE_BYTES:
            break
    return done == len(buffer)


def _contents_of(checkpoint: Checkpoint) -> list[_Contents]:
    random_block = Random(checkpoint.seed).randbytes(BLOCK_BYTES)
    return [_Contents(random_block, checkpoint.seed, file) for file in range(len(checkpoint.blocks))]


def _aligned_buffer(size: int) -> memoryview:
    """O_DIRECT needs one that starts on a page."""
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))


def _are_equal(left: memoryview, right: memoryview) -> bool:
    addresses = (ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in (left, right))
    return not _memcmp(*addresses, len(left))
