"""The files of a folder or a zip, within the limits."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from workbench.importers.documents import MAX_FILE_BYTES, Document, Unusable, to_document

MAX_FOLDER_BYTES = 2 << 30
MAX_FOLDER_FILES = 20_000


def is_folder_or_zip(path: Path) -> bool:
    if path.is_dir():
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def documents_in(path: Path, wanted: Callable[[PurePath], bool]) -> Iterator[Document]:
    """In the order of their names, without hidden files."""

    def is_chosen(name: PurePath) -> bool:
        return wanted(name) and not any(part.startswith((".", "__MACOSX")) for part in name.parts)

    if path.is_dir():
        files = []
        for file in path.rglob("*"):
            if is_chosen(file.relative_to(path)) and file.is_file():
                files.append(file)
                _check_count(len(files))
        _check_sizes([file.stat().st_size for file in files])
        yield from (to_document(str(file.relative_to(path)), file.read_bytes()) for file in sorted(files))
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = {each.filename.replace("\\", "/"): each for each in archive.infolist() if not each.is_dir()}
            if "[Content_Types].xml" in members or "mimetype" in members:
                raise Unusable("it is an office document; save its table as CSV")
            names = sorted(name for name in members if is_chosen(PurePath(name)))
            _check_count(len(names))
            _check_sizes([members[name].file_size for name in names])
            yield from (to_document(name, archive.read(members[name])) for name in names)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError) as error:
        raise Unusable(f"the zip cannot be read ({error}); copy it again, or unpack it and name the folder") from None


def _check_count(count: int) -> None:
    if count > MAX_FOLDER_FILES:
        raise Unusable(f"it is over the limit of {MAX_FOLDER_FILES:,} files; import one run at a time")


def _check_sizes(sizes: list[int]) -> None:
    if sum(sizes) > MAX_FOLDER_BYTES or max(sizes, default=0) > MAX_FILE_BYTES:
        raise Unusable(
            f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB a file and {MAX_FOLDER_BYTES >> 30} GiB in all; "
            "import one run at a time"
        )
