"""The one place where the bytes of a user's file become text."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decode_text(data: bytes) -> str:
    """Binary data is read as UTF-8, so that a log with a hole of zeros still gives its lines."""
    import chardet  # Its models take 30 MB, which commands that read no such file are spared.

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    # Files that were joined, or converted twice, have byte-order marks after their start too.
    return data.decode(found["encoding"] or "utf-8", "replace").replace("\ufeff", "")
