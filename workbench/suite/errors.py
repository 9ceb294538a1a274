"""How a fault in a suite is put into words."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from workbench.protocol.errors import InputError


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Puts the file or the entry in front of an error, so that the code that finds one need not know either."""
    try:
        yield
    except InputError as error:
        # A path or an argument that is not UTF-8 would otherwise make the message itself unprintable.
        raise InputError(f"{place}: {error}".encode(errors="backslashreplace").decode()) from None


def repr_short(value: object) -> str:
    """A value on one short line, as YAML would take it."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence that offers the closest known word."""
    closest = difflib.get_close_matches(word[:200], sorted(set(known)), n=1, cutoff=0)
    return f"the nearest is {repr_short(closest[0])}" if closest else "there are none to choose from"
