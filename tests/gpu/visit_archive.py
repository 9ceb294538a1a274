"""The one file that a visit leaves."""

import zipfile

LIMIT_BYTES = 16 << 20
_SPARE_BYTES = 1 << 20  # for the archive's own headers, and the list of what is left out
_LOG_BYTES = 128 << 10


def write_archive(folder, path, first):
    """Replaces `path` whole, so it is valid whenever the visit ends. Names that start with one of `first` go first."""

    def rank(file):
        return next((index for index, start in enumerate(first) if file.name.startswith(start)), len(first)), file.name

    draft, room, left_out = path.with_name(f".{path.name}.draft"), LIMIT_BYTES - _SPARE_BYTES, []
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted((each for each in folder.iterdir() if not each.name.startswith(".")), key=rank):
            try:
                data = file.read_bytes()
            except FileNotFoundError:  # a journal that has just become its Parquet file
                continue
            if file.suffix == ".log" and len(data) > _LOG_BYTES:
                data = data[: _LOG_BYTES // 2] + b"\n[cut]\n" + data[-_LOG_BYTES // 2 :]
            if len(data) > room:
                left_out.append(f"{file.name}: {len(data):,} bytes\n")
                continue
            archive.writestr(file.name, data)
            room -= archive.getinfo(file.name).compress_size
        if left_out:
            archive.writestr("left-out.txt", "".join(left_out))
    draft.replace(path)
