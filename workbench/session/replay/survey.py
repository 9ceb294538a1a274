"""Reads a recording to its end while it is being replayed, and then indexes it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from workbench.protocol.errors import InputError
from workbench.session.replay.timeline import Timeline


class _Stopped(Exception):
    pass


@contextmanager
def indexing_in_background(timeline: Timeline, first_frame: threading.Event) -> Iterator[None]:
    """The work is done in a thread. It waits for `first_frame`, which it would only hold up."""
    stop = threading.Event()

    def give_up_if_stopped(_share: float) -> None:
        if stop.is_set():
            raise _Stopped

    def survey() -> None:
        first_frame.wait()
        # Damage is reported when the cursor meets it.
        with suppress(_Stopped, InputError):
            try:
                give_up_if_stopped(0)
                timeline.read_all(give_up_if_stopped)
            finally:
                timeline.is_being_read = False
            timeline.head_analysed.wait()
            timeline.build_index(give_up_if_stopped)

    timeline.is_being_read = True
    thread = threading.Thread(target=survey, name="survey")
    thread.start()
    try:
        yield
    finally:
        for event in (stop, first_frame, timeline.head_analysed):
            event.set()
        thread.join()
