"""A suite file and its includes become one mapping of entries, however people saved them."""

import os
import re
import stat
from pathlib import Path

from workbench.decoding import decode_text
from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, repr_short
from workbench.suite.limits import MAX_FILE_BYTES, MAX_FILES, SizeLimit
from workbench.suite.merging import Marker, Tree, merge
from workbench.suite.parsing import parse

# The folder of the file that gave an entry its command. It is inherited with the command, and never shown.
COMMAND_FOLDER = "\0folder"

_BUILT_IN: Tree = {
    "_defaults": {"group": "${name}", "install_group": "${group}", "enabled": True, "capabilities": {"nodes": 1}}
}
_STARTS_YAML = re.compile(r"""[-{\[%?!&"']|.*:(\s|$)""")
_FENCE = re.compile(r"(?m)^```\w*[ \t]*$")
_MAX_TITLE_LINES = 3


class SuiteReader:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._budget = SizeLimit()
        self._files = 0

    def read(self, path: Path) -> Tree:
        return self._layer(_BUILT_IN, path, ())

    def _layer(self, entries: Tree, path: Path, including: tuple[str, ...]) -> Tree:
        self._files += 1
        if self._files > MAX_FILES:
            raise InputError(f"the suite includes more than {MAX_FILES} files; join some of them")
        document = parse(self._without_title(_read_text(path), path), self._budget)
        if not isinstance(document, dict):
            raise InputError("it holds no benchmarks; a suite maps each benchmark's name to its keys")
        real = os.path.realpath(path)
        if real in including:
            raise InputError("it includes itself; remove the include that closes the circle")
        includes = document.pop("include", None) or []
        for include in includes if isinstance(includes, list) else [includes]:
            if not isinstance(include, str):
                raise InputError(f"include has {repr_short(include)}; give a file name, or a list of them")
            with error_context(f"include {repr_short(include)}"):
                entries = self._layer(entries, path.parent / include, (*including, real))
        entries = dict(entries)
        for name, entry in document.items():
            with error_context(f"entry {repr_short(name)}"):
                if entry is Marker.DELETE:
                    entries.pop(name, None)
                elif not isinstance(entry, dict):
                    raise InputError(
                        f"it is {repr_short(entry)}, not a mapping; indent its keys under it, or remove it"
                    )
                else:
                    entries[name] = merge(entries.get(name), _anchored(entry, path.absolute().parent))
        return entries

    def _without_title(self, text: str, path: Path) -> str:
        """Blanks the lines that a copy from a web page or a mail puts first, so that line numbers still hold."""
        lines = _FENCE.sub("", text).split("\n")
        titles: list[int] = []
        for number, line in enumerate(lines):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            if _STARTS_YAML.match(line.strip()):
                break
            titles.append(number)
        else:
            return text
        if len(titles) > _MAX_TITLE_LINES:
            return text
        for number in titles:
            self.warnings.append(
                f"Line {number + 1} of {path.name}, {repr_short(lines[number])}, was skipped as a title."
            )
            lines[number] = ""
        return "\n".join(lines)


def read_mapping(path: Path) -> Tree:
    """Any other YAML file of a user's, read with a suite's tolerance and limits."""
    with error_context(str(path)):
        return parse_mapping(_read_text(path))


def parse_mapping(text: str) -> Tree:
    document = parse(_FENCE.sub("", text).replace("\xa0", " "), SizeLimit(), unique_keys=True)
    if not isinstance(document, dict):
        raise InputError("it is not a mapping of keys to values; write lines of the form key: value")
    return document


def _anchored(entry: Tree, folder: Path) -> Tree:
    """Ties what is relative to this file to its folder, since the entry may be inherited in another."""
    entry = dict(entry)
    definition = entry.get("definition")
    if isinstance(definition, str) and definition and Path(definition).name in ("", ".."):
        entry["definition"] = os.path.normpath(folder / definition)
    if "command" in entry:
        entry[COMMAND_FOLDER] = str(folder)
    if "matrix" in entry and isinstance(entry.get("job"), dict):
        entry["job"] = _anchored(entry["job"], folder)
    return entry


def _read_text(path: Path) -> str:
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            raise InputError("it is a folder; name the YAML file inside it")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}); check the path and its permissions") from None
    except ValueError:
        raise InputError("no file can have that name; check the path") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(
            f"it is over {MAX_FILE_BYTES // 2**20} MiB, more than any suite; check that it is the right file"
        )
    text = decode_text(data)
    if "\0" in text:
        raise InputError("it is not a text file; a suite is YAML, saved as UTF-8 or UTF-16")
    text = re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a")
    # Web pages indent and separate with no-break spaces, which YAML would take for part of a key or a value.
    return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda gap: " " * len(gap[0]), text)
