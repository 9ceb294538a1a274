"""A foreign file as text, and checks on the values in it."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.decoding import decode_text

MAX_FILE_BYTES = 256 << 20
_MAX_BROKEN_VALUES = 200
# A web page's code view, copied as text, puts each line in a table row.
_TABLE_ROW = re.compile(r"(?m)^\| ?(.*?)(?: \|)? \|[ \t]*$")
_COLOUR_OR_PADDING = re.compile(r"\x1b\[[0-9;]*m|\x00+")
_VALUE_START = re.compile(r"(?m)^[ \t]*[\[{]")
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u201c": '"', "\u201d": '"', "\u2212": "-"})
_BINARY_FORMATS = {
    b"PAR1": "it is a Parquet file; if it is a recording, `workbench report` reads it as it is",
    b"workbench-journal": "it is a recording's journal; name it NAME.parquet.journal, and `workbench report` reads it",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\xfd7zXZ": "it is compressed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it first",
    b"BZh9": "it is compressed with bzip2; unpack it first",
    b"%PDF": "it is a PDF; copy its text into a file",
    b"\xd0\xcf\x11\xe0": "it is an office document; save its table as CSV",
}


class Unusable(Exception):
    """Why a file cannot be imported, with the remedy."""


@dataclass(frozen=True)
class Document:
    name: str
    text: str

    def opening(self) -> str:
        """Its first words, to quote in a message."""
        lines = (line.strip() for line in self.text[:4000].splitlines())
        return " ".join(line for line in lines if any(map(str.isalnum, line)))[:160]

    @cached_property
    def unwrapped(self) -> str:
        """Without the table cells of a pasted code view."""
        return _TABLE_ROW.sub(r"\1", self.text)

    def json_values(self) -> Iterator[tuple[int, Any]]:
        """Each JSON array or object that begins a line, with that line's number. A broken one gives None."""
        text, decoder = self.unwrapped, json.JSONDecoder()
        position = counted = broken = 0
        line = 1
        while (start := _VALUE_START.search(text, position)) and broken < _MAX_BROKEN_VALUES:
            line, counted = line + text.count("\n", counted, start.end()), start.end()
            try:
                value, position = decoder.raw_decode(text, start.end() - 1)
            except (ValueError, RecursionError):
                value, position, broken = None, start.end(), broken + 1
            yield line, value


def number(value: object) -> float | None:
    """A finite number of a sane size, however it is spelled."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        found = float(value)
    except (ValueError, OverflowError):
        return None
    return found if math.isfinite(found) and abs(found) < 1e18 else None


def positive(value: object) -> float | None:
    found = number(value)
    return found if found is not None and found > 1e-18 else None


def whole(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and found == int(found) else None


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def label(value: object) -> str:
    """Any value as short text that can be stored: JSON allows lone surrogates, and Parquet does not."""
    return str(value)[:500].encode(errors="replace").decode()


def read_document(path: Path) -> Document:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES + 1)
    if max(len(data), path.stat().st_size) > MAX_FILE_BYTES:
        raise Unusable(f"it is over {MAX_FILE_BYTES >> 20} MiB, which is the limit; cut it down to the results")
    for magic, refusal in _BINARY_FORMATS.items():
        if data.startswith(magic):
            raise Unusable(refusal)
    if data[257:262] == b"ustar":
        raise Unusable("it is a tar archive; unpack it and name the folder")
    if not data.strip():
        raise Unusable("it is empty; copy it again")
    return to_document(path.name, data)


def to_document(name: str, data: bytes) -> Document:
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    text = _COLOUR_OR_PADDING.sub("", text)
    return Document(label(name), text if text.isascii() else text.translate(_LOOKALIKES))
