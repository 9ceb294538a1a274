"""Files, folders and zips as text, however they were saved."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from workbench.protocol.decoding import decode_text

MAX_FILE_BYTES = 256 << 20
MAX_RUN_BYTES = 2 << 30
MAX_RUN_FILES = 20_000
_MAX_BROKEN_VALUES = 200
# A web page's code view, copied as text, puts each line in a table row.
_TABLE_ROW = re.compile(r"(?m)^\| ?(.*?)(?: \|)? \|[ \t]*$")
_VALUE_START = re.compile(r"(?m)^[ \t]*[\[{]")
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u201c": '"', "\u201d": '"', "\u2212": "-", "\ufeff": None})


class Unusable(Exception):
    """Why a file cannot be imported, with the remedy."""


@dataclass(frozen=True)
class Document:
    name: str
    text: str

    def opening(self) -> str:
        lines = (line.strip() for line in self.text[:4000].splitlines())
        return " ".join(line for line in lines if any(map(str.isalnum, line)))[:160]

    @cached_property
    def unwrapped(self) -> str:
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
    return str(value)[:500].encode(errors="replace").decode()


def is_collection(path: Path) -> bool:
    if path.is_dir():
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_document(path: Path) -> Document:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES + 1)
    if max(len(data), path.stat().st_size) > MAX_FILE_BYTES:
        raise Unusable(f"it is over {MAX_FILE_BYTES >> 20} MiB, which is the limit; cut it down to the results")
    if data.startswith(b"PAR1"):
        raise Unusable("it is a Parquet file; if it is a recording, `workbench report` reads it as it is")
    if data.startswith(b"\x1f\x8b"):
        raise Unusable("it is compressed with gzip; unpack it first")
    if not data.strip():
        raise Unusable("it is empty; copy it again")
    return _document(path.name, data)


def run_files(path: Path) -> Iterator[Document]:
    """The `.data` files of a milabench run, in a folder or a zip."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*.data") if _wanted(file.relative_to(path)) and file.is_file())
        _check_size([file.stat().st_size for file in files])
        yield from (_document(str(file.relative_to(path)), file.read_bytes()) for file in files)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if _wanted(PurePath(each.filename.replace("\\", "/")))]
            _check_size([member.file_size for member in members])
            for member in sorted(members, key=lambda each: each.filename):
                yield _document(member.filename.replace("\\", "/"), archive.read(member))
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError) as error:
        raise Unusable(f"the zip cannot be read ({error}); copy it again, or unpack it and name the folder") from None


def _wanted(name: PurePath) -> bool:
    set_up = any(folder.startswith(("install", "prepare", "__MACOSX")) for folder in name.parts[:-1])
    return name.suffix == ".data" and not set_up and not name.name.startswith("._")


def _check_size(sizes: list[int]) -> None:
    if not sizes:
        raise Unusable("it holds no .data file; name a milabench run folder, or one file of another format")
    if len(sizes) > MAX_RUN_FILES or sum(sizes) > MAX_RUN_BYTES or max(sizes) > MAX_FILE_BYTES:
        raise Unusable(
            f"it is over the limit of {MAX_RUN_FILES:,} files, {MAX_FILE_BYTES >> 20} MiB each and "
            f"{MAX_RUN_BYTES >> 30} GiB in all; import one run at a time"
        )


def _document(name: str, data: bytes) -> Document:
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    return Document(label(name), text if text.isascii() else text.translate(_LOOKALIKES))
