"""Finding, naming and opening recordings."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from workbench.protocol.errors import InputError
from workbench.recording.blocks import Block, Span
from workbench.recording.journal import journal_path
from workbench.recording.recovery import recover
from workbench.recording.secrets import RecordedSecrets


def data_folder() -> Path:
    return platformdirs.user_data_path("workbench") / "recordings"


def recordings_folder() -> Path:
    here = Path("recordings")
    return here if here.is_dir() else data_folder()


def fresh_name(label: str) -> Path:
    stem = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', label)[:60]}"
    return unused(recordings_folder() / f"{stem}.parquet")


def unused(path: Path) -> Path:
    """The path, or the first of NAME-2, NAME-3, … that is free."""
    candidate, number = path, 1
    while candidate.exists() or journal_path(candidate).exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def list_recordings() -> list[Path]:
    """Newest first, from both default folders. A journal stands for the recording that it will become."""
    folders = {recordings_folder(), data_folder()}
    files = [file for folder in folders for pattern in ("*.parquet", "*.journal") for file in folder.glob(pattern)]
    newest = sorted((file for file in files if file.is_file()), key=lambda file: file.stat().st_mtime, reverse=True)
    return list(dict.fromkeys(map(recording_path, newest)))


def recordings_in(folder: Path) -> list[Path]:
    """By name. There are none in what is not a folder."""
    try:
        entries = sorted(folder.iterdir()) if folder.is_dir() else ()
    except OSError as error:
        raise InputError(f"Cannot read {folder} ({error.strerror}): check its permissions.") from None
    files = (each for each in entries if each.suffix in (".parquet", ".journal") and not each.name.startswith("."))
    return list(dict.fromkeys(map(recording_path, files)))


def recording_path(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".journal" else path


def is_foreign(path: Path) -> bool:
    """Whether it is a file or folder that neither its name nor its first bytes make a recording."""
    try:
        if path.suffix in (".parquet", ".journal") or (path.name and journal_path(path).exists()):
            return False
        if path.is_file():
            with path.open("rb") as file:
                return not b"PAR1".startswith(file.read(4))
        return path.is_dir() or path.is_fifo()
    except OSError:
        return False


def open_recording(path: Path, spans: Sequence[Span] | None = None, *, masked: bool = True) -> list[Block]:
    """The blocks of a recording. A journal left by a crash is finished first, where that is possible.

    Without `masked`, a recording of the first version gives the secrets that it holds.
    """
    from workbench.recording.parquet import read_parquet

    path = recording_path(path)
    try:
        blocks = recover(path) if path.name else None
        if blocks is None:
            _check_is_parquet(path)
            blocks = read_parquet(path, spans, masked=masked)
        elif masked and (secrets := RecordedSecrets.among(event for block in blocks for event in block.load())):
            blocks = list(map(secrets.masked_block, blocks))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the name and its permissions.") from None
    if not blocks:
        raise InputError(f"{path} holds no events: record the run again.")
    return blocks


def _check_is_parquet(path: Path) -> None:
    if not path.exists():
        raise InputError(f"There is no recording at {path}: check the name, or run `workbench replay` to pick one.")
    if not path.is_file():
        raise InputError(f"{path} is not a file: name a .parquet recording.")
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path} is empty: copy it again from where it was recorded.")
    with path.open("rb") as file:
        head = file.read(4)
        file.seek(max(0, size - 4))
        tail = file.read(4)
    if not b"PAR1".startswith(head):
        raise InputError(f"{path} is not a Parquet file: name a recording that `workbench` wrote.")
    if tail != b"PAR1" or size < 12:
        raise InputError(f"{path} is truncated (its footer is missing): copy it again from where it was recorded.")
