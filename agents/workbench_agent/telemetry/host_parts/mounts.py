"""Whether file systems are mounted, answer, and have room.

A call on a hung mount never returns, and its thread would keep the agent from exiting. So a child asks. It is the
system's `stat`, since the agent's own Python may lie on that mount. A local file system answers from memory, and
needs no child.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.protocol.events import HostPart
from workbench.protocol.text import one_line
from workbench_agent.telemetry.sysfs import read_bytes

DEADLINE_S = 2.0
_ASK = 'stat -f -c "%S %b %a %c %d" -- "$1" && exec readlink -f -- "$1"'
_ANSWER = re.compile(r"([0-9]{1,12}) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20})\n(/.*)\n", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-7]{3})")
_NO_SUCH_PATH = ("No such file", "Not a directory")
_NOT_RUN = 127  # from the shell
_LOCAL = ("ext4", "xfs", "btrfs", "tmpfs")
_MOST_BYTES = 2**63 - 1


class _Mount(NamedTuple):
    point: str
    file_system: str
    is_read_only: bool
    was_made_read_only: bool  # by the kernel, under a mount that is meant to be written to


class _Question:
    def __init__(self, path: str) -> None:
        self.asked_s = time.monotonic()
        self._child = subprocess.Popen(
            ["/bin/sh", "-c", _ASK, "sh", path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={"PATH": os.defpath, "LC_ALL": "C"},
            start_new_session=True,
        )

    def answer(self) -> tuple[int, str] | None:
        """The child's exit code and output. It waits only until the deadline."""
        try:
            output, _ = self._child.communicate(timeout=max(0.01, self.asked_s + DEADLINE_S - time.monotonic()))
        except subprocess.TimeoutExpired:
            return None
        return self._child.returncode, output.decode(errors="replace")

    def give_up(self) -> None:
        if self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)


class MountReader:
    def __init__(self, proc: Path) -> None:
        self._mountinfo = proc / "self/mountinfo"
        self._questions: dict[str, _Question] = {}  # one at most for each path, however long it hangs
        self._were_writable: set[str] = set()

    def points_of(self, folders: Iterable[Path]) -> list[str]:
        mounts = self._mounts()
        return sorted({mount.point for each in folders if (mount := _holder(str(each), mounts))})

    def read(self, paths: Iterable[str]) -> list[HostPart]:
        parts = {path: HostPart(part=path, role="mount") for path in paths}
        mounts = self._mounts()
        for path in parts.keys() - self._questions.keys():
            with suppress(OSError, ValueError):  # its state is then not known
                if _is_local(path, mounts):
                    room = os.statvfs(path)
                    counts = room.f_frsize, room.f_blocks, room.f_bavail, room.f_files, room.f_ffree
                    parts[path] = self._measured(parts[path], mounts[path], counts)
                else:
                    self._questions[path] = _Question(path)
        answers = {path: question.answer() for path, question in tuple(self._questions.items())}
        mounts = self._mounts() if answers else mounts  # a question may have had its path mounted
        for path, answer in answers.items():
            question = self._questions.pop(path) if answer else self._questions[path]
            if path in parts and answer:
                parts[path] = self._answered(parts[path], *answer, mounts)
            elif path in parts:
                silent_s = round(time.monotonic() - question.asked_s, 1)
                parts[path] = replace(parts[path], state="silent", stalled_s=silent_s)
        return list(parts.values())

    def close(self) -> None:
        for question in tuple(self._questions.values()):
            question.give_up()

    def _answered(self, part: HostPart, code: int, output: str, mounts: Mapping[str, _Mount]) -> HostPart:
        if (found := _ANSWER.fullmatch(output)) is None:
            if code == _NOT_RUN or "Permission denied" in output:
                return part
            state = "missing" if any(words in output for words in _NO_SUCH_PATH) else "failing"
            return replace(part, state=state, message=one_line(output.rpartition(": ")[2].strip()))
        mount = _holder(found[6], mounts)
        if mount and mount.point == "/" and found[6] != "/":
            return replace(part, state="missing", message="it is a folder of the root file system")
        return self._measured(part, mount, map(int, found.groups()[:5]))

    def _measured(self, part: HostPart, mount: _Mount | None, counts: Iterable[int]) -> HostPart:
        block_bytes, blocks, free_blocks, inodes, free_inodes = counts
        state = "ok"
        if mount and mount.is_read_only:
            is_fault = mount.was_made_read_only or part.part in self._were_writable
            state = "made read-only" if is_fault else "read-only"
        else:
            self._were_writable.add(part.part)
        return replace(
            part,
            state=state,
            model=mount.file_system if mount else None,
            total_bytes=min(blocks * block_bytes, _MOST_BYTES),
            free_bytes=min(free_blocks * block_bytes, _MOST_BYTES),
            total_inodes=min(inodes, _MOST_BYTES),
            free_inodes=min(free_inodes, _MOST_BYTES),
        )

    def _mounts(self) -> dict[str, _Mount]:
        """By mount point. Of several there, the last hides the others."""
        mounts = {}
        for line in read_bytes(self._mountinfo, 1 << 24).decode(errors="replace").splitlines():
            mount, _, file_system = (half.split(" ") for half in line.partition(" - "))
            if len(mount) >= 6 and len(file_system) >= 3:
                point = _ESCAPE.sub(lambda digits: chr(int(digits[1], 8)), mount[4])
                is_meant = "ro" in mount[5].split(",")
                is_forced = not {"ro", "emergency_ro"}.isdisjoint(file_system[2].split(","))
                mounts[point] = _Mount(point, file_system[0], is_meant or is_forced, is_forced and not is_meant)
        return mounts


def _is_local(path: str, mounts: Mapping[str, _Mount]) -> bool:
    """Whether it is a mount point, with only local file systems on the way to it."""
    on_the_way = (mounts.get(str(each)) for each in (Path(path), *Path(path).parents))
    return path in mounts and all(each.file_system in _LOCAL for each in on_the_way if each)


def _holder(path: str, mounts: Mapping[str, _Mount]) -> _Mount | None:
    return next((mounts[str(each)] for each in (Path(path), *Path(path).parents) if str(each) in mounts), None)
