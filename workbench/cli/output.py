"""Results go to stdout or a file, and messages for the user to stderr."""

import errno
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from workbench.analysis.results import Report
from workbench.protocol.errors import InputError
from workbench.protocol.events import Event, as_row
from workbench.protocol.text import one_line
from workbench.reports.formats import render, without_checks
from workbench.reports.progress import Progress

if TYPE_CHECKING:
    from workbench.analysis.gates import GateResult
    from workbench.analysis.verdicts.present import FindingChange

INTERRUPTED = 130  # the exit code
_encoder = msgspec.json.Encoder()
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), 0x2028, 0x2029)}


def print_stderr(message: str) -> None:
    logging.getLogger(__name__).info("%s", message)
    with suppress(OSError):
        print(one_line(message), file=sys.stderr, flush=True)


def on_terminal() -> bool:
    return sys.stdout.isatty() and sys.stdin.isatty() and os.environ.get("TERM") != "dumb"


def print_json(records: Iterable[object]) -> None:
    """msgspec writes NaN as null. It leaves C1 controls raw, and a terminal would act on those."""
    data = _encoder.encode_lines(records)
    if b"\xc2" in data or b"\xe2\x80" in data:
        data = data.decode().translate(_ESCAPES).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def silence_stdout() -> None:
    """After a failed write, so that Python does not fail again when it flushes stdout at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """A closed pipe ends the printing and nothing else, so a failed check still sets the exit code."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit):  # Rich turns a closed pipe into an exit.
        silence_stdout()


def output_error(error: OSError) -> InputError:
    return InputError(f"Cannot write the output ({error.strerror}): free some space, or send it elsewhere.")


def check_writable(path: Path, *, force: bool) -> None:
    """Cheap enough to ask before a long run."""
    if path.suffix == ".parquet":
        raise InputError(f"{path} is the name of a recording: write the report to another.")
    try:
        if path.exists() and not force:
            raise InputError(f"{path} already exists: choose another name, or add --force to overwrite it.")
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path} ({error.strerror}): choose another place.")


def write_file(path: Path, text: str, *, force: bool) -> None:
    check_writable(path, force=force)
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(text.encode())
        else:
            _replace(path.resolve(), text.encode())
    except OSError as error:
        raise _unwritable(path, error) from None
    print_stderr(f"Wrote {path}")


def _replace(path: Path, data: bytes) -> None:
    """A full disk leaves neither half a file nor a hole where the old one was."""
    draft = path.with_name(f".workbench-{os.getpid()}.draft")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def gate_exit_code(result: "GateResult") -> int:
    for message in result.messages:
        print_stderr(message)
    return result.exit_code


class Printer:
    """Events as they come and the report at the end, as JSON Lines or as text."""

    def __init__(
        self, *, json: bool, style: str = "text", checks: bool = False, quiet: bool = False, report_only: bool = False
    ) -> None:
        """Where the report is for a program to read, progress goes to stderr. With `quiet` there is none.

        `report_only` keeps all else off stdout: the events of JSON too.
        """
        self._progress = None if json else Progress()
        self._style = style
        self._checks = checks
        self._quiet = quiet
        self._report_only = report_only
        self.failure: InputError | None = None

    def give_up(self, error: OSError) -> None:
        """Discard all further output, and keep the error for the exit code."""
        silence_stdout()
        self.failure = output_error(error)

    def events(self, events: Sequence[Event]) -> None:
        if self._progress is None:
            print_json(map(as_row, () if self._report_only else events))
        elif not self._quiet and (lines := list(self._progress.lines(events))):
            is_for_stdout = self._style == "text" and not self._report_only
            print("\n".join(lines), flush=True, file=sys.stdout if is_for_stdout else sys.stderr)

    def findings(self, changes: Sequence["FindingChange"]) -> None:
        if self._progress is None:
            print_json(change.as_row() for change in changes)
        else:
            print("\n".join(map(self._progress.finding_line, changes)), flush=True)

    def report(self, report: Report) -> None:
        if self._progress is None:
            print_json([report if self._checks else without_checks(report)])
        elif self._style != "text":
            sys.stdout.buffer.write(render(report, self._style, checks=self._checks).encode())
        else:
            from workbench.reports.report_page import report_page
            from workbench.reports.text import print_page

            if not self._quiet:
                print()
            print_page(report_page(report, checks=self._checks), sys.stdout)
