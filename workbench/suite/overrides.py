"""`--set NAME.KEY=VALUE`: the top layer of a suite."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.protocol.errors import InputError
from workbench.suite.errors import error_context, nearest, repr_short
from workbench.suite.inheritance import EVERY_ENTRY, lineage
from workbench.suite.limits import SizeLimit, check_depth
from workbench.suite.matrix import expand_matrices
from workbench.suite.merging import KeyPath, Marker, Tree, leaves, merge, nested, value_at
from workbench.suite.parsing import parse


class Override(NamedTuple):
    text: str
    entry: str
    path: KeyPath
    value: Any

    def leaves(self) -> list[tuple[KeyPath, Any]]:
        return list(leaves(nested(self.path, self.value)))


def apply_overrides(entries: Tree, texts: Sequence[str]) -> tuple[Tree, list[Override]]:
    """The entries with their matrices expanded. An override can name a matrix, or one of the entries it makes."""
    entries = {EVERY_ENTRY: {}, **entries}
    matrices = [name for name, entry in entries.items() if "matrix" in entry and "job" in entry]
    early = [text for text in texts if _entry_named(text, entries) in matrices]
    entries, _ = _apply(entries, early)
    return _apply(expand_matrices(entries), [text for text in texts if text not in early])


def _apply(entries: Tree, texts: Sequence[str]) -> tuple[Tree, list[Override]]:
    entries = dict(entries)
    overrides = []
    for text in texts:
        with error_context(f"--set {repr_short(text)}"):
            override = _parse(text, entries)
            entries[override.entry] = merge(entries[override.entry], nested(override.path, override.value))
        overrides.append(override)
    return entries, overrides


def _entry_named(text: str, entries: Tree) -> str | None:
    # The longest, because a name may hold dots itself.
    return max((name for name in entries if text.startswith(f"{name}.")), key=len, default=None)


def _parse(text: str, entries: Tree) -> Override:
    malformed = InputError("it is not NAME.KEY=VALUE; write it like resnet50.argv.--batch-size=8")
    if "=" not in text or "." not in text.rpartition("=")[0]:
        raise malformed
    if not text.replace("\n", "").replace("\t", "").isprintable():
        raise InputError("it holds characters that cannot be printed; type it again")
    entry = _entry_named(text, entries)
    if entry is None:
        name = text.partition(".")[0]
        raise InputError(f"there is no benchmark {repr_short(name)}; {nearest(name, entries.keys() - {EVERY_ENTRY})}")
    dotted, equals, written = text[len(entry) + 1 :].partition("=")
    path = dotted.strip().split(".")
    if not equals or not all(path):
        raise malformed
    check_depth(len(path))
    for index, key in enumerate(path[:-1]):
        if key in ("argv", "env"):  # their keys may hold dots
            path[index + 1 :] = [".".join(path[index + 1 :])]
            break
    if written.strip() == Marker.DELETE.value:
        return Override(text, entry, tuple(path), Marker.DELETE)
    # YAML would turn a variable's 010 into 8 and its `on` into true.
    verbatim = path[-2:-1] == ["env"] and written != "null"
    return Override(text, entry, tuple(path), written if verbatim else parse(written, SizeLimit()))


def overridden_keys(name: str, entries: Tree, inherited: Tree, overrides: Sequence[Override]) -> set[KeyPath]:
    """The keys of a benchmark whose values came from an override, on it or on an ancestor."""
    sources = {EVERY_ENTRY, *lineage(name, entries)}
    return {
        path
        for override in overrides
        if override.entry in sources
        for path, value in override.leaves()
        if value_at(inherited, path) == (Marker.ABSENT if value is Marker.DELETE else value)
    }


def over_cpu_overlay(config: Tree, overridden: set[KeyPath]) -> Tree:
    """Removes the keys that the user set from `on_cpu`, so that the override applies on a CPU too."""
    for path in overridden:
        overlaid = ("on_cpu", *path)
        if overlaid not in overridden and isinstance(value_at(config, overlaid[:-1]), dict):
            config = merge(config, nested(overlaid, Marker.DELETE))
    return config
