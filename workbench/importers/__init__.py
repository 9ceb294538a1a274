"""Foreign results become events. Each format is one module and one line in `_TEXT_FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from workbench.importers import mimic, ticks
from workbench.importers.documents import Document, Unusable, is_collection, read_document, run_files
from workbench.importers.milabench import run as milabench
from workbench.importers.milabench import table as milabench_table
from workbench.importers.nccl import json_report as nccl_json
from workbench.importers.nccl import text_log as nccl_text
from workbench.protocol.errors import InputError
from workbench.protocol.events import Event
from workbench.recording.blocks import by_time

# Each gives None for a document that is not its own.
_TEXT_FORMATS: tuple[Callable[[Document], list[Event] | None], ...] = (
    milabench.read_one,
    mimic.read,
    ticks.read,
    nccl_json.read,
    milabench_table.read,
    nccl_text.read,
)


def import_events(path: Path) -> list[Event]:
    """In time order. The format is told from the content."""
    try:
        if is_collection(path):
            return sorted(milabench.read_all(run_files(path)), key=by_time)
        document = read_document(path)
        for read in _TEXT_FORMATS:
            if (events := read(document)) is not None:
                return sorted(events, key=by_time)
        raise Unusable(
            "it is not a milabench run or table, nccl-tests output, mimic results or a ticks sweep; "
            f"it begins {document.opening()!r}"
        )
    except Unusable as error:
        raise InputError(f"Cannot import {path}: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the name and its permissions.") from None
