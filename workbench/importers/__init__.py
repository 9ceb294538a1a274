"""Foreign results become events. Each format is one module and one line in `_TEXT_FORMATS`."""

from collections.abc import Callable
from pathlib import Path, PurePath

from workbench.importers import dumps, mimic, nccl, ticks
from workbench.importers.documents import Document, Unusable, label, read_document
from workbench.importers.folders import documents_in, is_folder_or_zip
from workbench.importers.milabench import run as milabench
from workbench.importers.milabench import table as milabench_table
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Event
from workbench.recording.blocks import by_time
from workbench.recording.secrets import RecordedSecrets

# Each gives None for a document that is not its own.
_TEXT_FORMATS: tuple[Callable[[Document], list[Event] | None], ...] = (
    milabench.read_one,
    mimic.read,
    ticks.read,
    milabench_table.read,
    nccl.read,
    dumps.read,
)
_NOT_LOGS = {".parquet", ".journal", ".png", ".jpg", ".pdf", ".sh", ".sbatch", ".slurm", ".py", ".md", ".yaml"}


def import_events(path: Path) -> list[Event]:
    """In time order. The format is told from the content."""
    try:
        events = sorted(_read_folder(path) if is_folder_or_zip(path) else _read_file(path), key=by_time)
    except Unusable as error:
        raise InputError(f"Cannot import {path}: {error}.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path} ({error.strerror}): check the name and its permissions."
        ) from None
    secrets = RecordedSecrets(event.config for event in events if isinstance(event, Benchmark))
    return list(map(secrets.masked, events))


def _read_file(path: Path) -> list[Event]:
    document = read_document(path)
    for read in _TEXT_FORMATS:
        if (events := read(document)) is not None:
            return events
    raise Unusable(
        "it is not a recording, a milabench run or table, nccl-tests output, mimic results, a ticks sweep, "
        "or output of nvidia-smi -q, nvidia-smi nvlink -s, ibstat or dmesg; "
        f"it begins {document.opening()!r}"
    )


def _read_folder(path: Path) -> list[Event]:
    events = milabench.read_all(documents_in(path, milabench.is_data_file))
    events = events or nccl.read_folder(documents_in(path, _may_be_a_log))
    events = events or dumps.read_folder(documents_in(path, _may_be_a_dump), label(path.resolve().name))
    if events:
        return events
    if path.is_dir() and any(path.glob("*.parquet")):
        raise Unusable("it is a folder of recordings; name one of them, or give the folder to `workbench trend`")
    raise Unusable("it holds no milabench .data file, nccl-tests output or dump; for another format, name one file")


def _may_be_a_log(name: PurePath) -> bool:
    return _may_be_a_dump(name) and name.suffix.lower() != ".xml"


def _may_be_a_dump(name: PurePath) -> bool:
    return name.suffix.lower() not in _NOT_LOGS
