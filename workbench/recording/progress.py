"""How far long work on a recording has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from workbench.protocol.text import one_line

# Told the share that is done, from 0 to 1. It may raise, to give up.
Progress: TypeAlias = Callable[[float], None]

_BAR_AFTER_S = 1.0
_LINE_EVERY_S = 15.0


def no_progress(_share: float) -> None:
    pass


@contextmanager
def progress_on_stderr(title: str) -> Iterator[Progress]:
    """A bar on a terminal, and a line now and then elsewhere. Quick work shows nothing."""
    title, shown_at = one_line(title), time.monotonic()
    bar: Progress | None = None

    def on_progress(share: float) -> None:
        nonlocal bar, shown_at
        waited_s = time.monotonic() - shown_at
        with suppress(OSError):
            if bar is None and waited_s > _BAR_AFTER_S and sys.stderr.isatty():
                bar = stack.enter_context(_bar(title))
            if bar:
                bar(share)
            elif waited_s > _LINE_EVERY_S:
                shown_at = time.monotonic()
                print(f"{title}: {share:.0%}", file=sys.stderr, flush=True)

    with ExitStack() as stack:
        yield on_progress


@contextmanager
def _bar(title: str) -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    layout = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*layout, console=console, transient=True, auto_refresh=False) as display:
        task = display.add_task(title, total=1)
        yield lambda share: display.update(task, completed=share, refresh=True)
