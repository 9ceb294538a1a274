"""A resolved suite."""

from typing import Any

import msgspec


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    weight: float
    enabled: bool
    selected: bool
    definition: str | None  # the folder's name; None for a command
    config: dict[str, Any]  # every resolved key, safe to write as JSON
    changes: tuple[str, ...]  # how `--set` changed the work or the weight, which makes a run not comparable


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    entries: tuple[Entry, ...]  # in file order, with the disabled ones and without templates
    warnings: tuple[str, ...]

    @property
    def weights(self) -> dict[str, float]:
        """Of the enabled entries, which are those that a Score counts."""
        return {entry.name: entry.weight for entry in self.entries if entry.enabled}
