"""One sampler process, as the agent sees it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable

import msgspec

from workbench_agent.telemetry.messages import WITH_DIAGNOSTICS, Message, SamplerOptions, SamplerSetup, Serving

_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class Sampler:
    """Make it in a thread that outlives it: Linux kills it when that thread ends. Only `stop` blocks."""

    def __init__(self, options: SamplerOptions, uuids: dict[int, str]) -> None:
        self.fd, theirs = os.pipe()
        setup = msgspec.json.encode(SamplerSetup(os.getpid(), theirs, options, uuids)).decode()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "workbench_agent.telemetry.sampler_main", setup],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs],
                start_new_session=True,  # Ctrl+C is for the agent to handle
            )
        except OSError:
            os.close(self.fd)
            raise
        finally:
            os.close(theirs)
        assert self._process.stdin and self._process.stderr
        self._pipes = (self._process.stdin, self._process.stderr)
        self._requests, self._errors = (pipe.fileno() for pipe in self._pipes)
        for fd in (self.fd, self._requests, self._errors):
            os.set_blocking(fd, False)
        self._partial = b""
        self._stderr = b""
        self._threads: dict[int, int] = {}
        self.ended = False

    def ask(self, gpus: Iterable[int], *, diagnostics: bool) -> None:
        flags = WITH_DIAGNOSTICS if diagnostics else 0
        self._drain_stderr()
        with contextlib.suppress(OSError):  # it is frozen or dead, which a timeout or the end of its pipe shows
            os.write(self._requests, bytes(gpu | flags for gpu in gpus))

    def read(self) -> list[Message]:
        try:
            chunk = os.read(self.fd, 65536)
        except BlockingIOError:
            return []
        self.ended = not chunk
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        messages: list[Message] = []
        for line in lines:
            with contextlib.suppress(msgspec.DecodeError):  # a value out of range costs one sample
                messages.append(_DECODER.decode(line))
        self._threads.update((message.thread, message.gpu) for message in messages if isinstance(message, Serving))
        return messages

    def stop(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a call stuck in the kernel outlasts even SIGKILL
            self._process.wait(0.5)
        self._drain_stderr()
        os.close(self.fd)
        for pipe in self._pipes:
            pipe.close()

    @property
    def gone(self) -> bool:
        return self._process.poll() is not None

    @property
    def culprit(self) -> int | None:
        """The GPU in whose call it crashed, once stopped."""
        found = re.search(rb"Current thread 0x([0-9a-f]+)", self._stderr)
        return self._threads.get(int(found[1], 16)) if found else None

    @property
    def cause(self) -> str:
        code = self._process.returncode
        if code is not None and code < 0:
            return (signal.strsignal(-code) or f"signal {-code}").lower()
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        return lines[-1][:200] if lines else f"exit code {code}"

    def _drain_stderr(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._stderr = (self._stderr + os.read(self._errors, 65536))[-65536:]
