"""Adds a storage test for each folder to a suite as it was written."""

from collections.abc import Sequence

from workbench.protocol.errors import InputError
from workbench.suite.merging import Tree

_DEFAULT: Tree = {"definition": "storage", "max_duration": 120, "weight": 0}


def with_storage(written: Tree, folders: Sequence[str]) -> Tree:
    """They come first, as `storage`, `storage-2` and so on, with the settings of the suite's own `storage`."""
    if not folders:
        return written
    template = written.get("storage", _DEFAULT)
    if template.get("definition") != "storage" or not isinstance(template.get("argv", {}), dict):
        raise InputError("--storage needs the name of its entry storage; rename that entry")
    added = {
        "storage" if number == 1 else f"storage-{number}": template
        | {"argv": template.get("argv", {}) | {"--folder": folder.replace("${", "\\${")}}
        for number, folder in enumerate(folders, 1)
    }
    if taken := next((name for name in added if name != "storage" and name in written), None):
        raise InputError(f"--storage needs the name of its entry {taken}; rename that entry")
    return added | {name: entry for name, entry in written.items() if name not in added}
