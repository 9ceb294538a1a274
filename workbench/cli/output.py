"""Stdout, which carries results, and stderr, which carries words for the user."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from workbench.analysis.results import Report
from workbench.protocol.errors import InputError
from workbench.protocol.events import Event, as_row
from workbench.protocol.text import one_line
from workbench.reports.progress import Progress

INTERRUPTED = 130  # the exit code
_encoder = msgspec.json.Encoder()
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), 0x2028, 0x2029)}


def print_stderr(message: str) -> None:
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
    """Once the reader has gone, so that Python does not complain of it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """A closed pipe ends the printing and nothing else, so a failed check still sets the exit code."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit):  # Rich turns a closed pipe into an exit.
        silence_stdout()


def write_file(path: Path, text: str, *, force: bool) -> None:
    try:
        if path.suffix == ".parquet":
            raise InputError(f"{path} is the name of a recording: write the report to another.")
        with path.open("w" if force else "x", encoding="utf-8", newline="") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} already exists: choose another name, or add --force to overwrite it.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}): choose another place.") from None
    print_stderr(f"Wrote {path}")


class Printer:
    """Events as they come and the report at the end, as JSON Lines or as text."""

    def __init__(self, *, json: bool) -> None:
        self._progress = None if json else Progress()

    def events(self, events: Sequence[Event]) -> None:
        if self._progress is None:
            print_json(map(as_row, events))
        elif lines := list(self._progress.lines(events)):
            print("\n".join(lines), flush=True)

    def report(self, report: Report) -> None:
        if self._progress is None:
            print_json([report])
        else:
            from workbench.reports.text import print_report

            print()
            print_report(report, sys.stdout)
