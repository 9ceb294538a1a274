"""A resolved suite."""

from typing import Any

import msgspec

from workbench.suite.secrets import Redacted


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    weight: float
    enabled: bool
    selected: bool
    definition: str | None  # the folder's name; None for a command
    config: dict[str, Any]  # every resolved key, secrets too; JSON can hold it
    changes: tuple[str, ...]  # how `--set` changed the work or the weight, which makes a run not comparable
    redacted: Redacted = Redacted()  # what may be recorded of `config`


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    entries: tuple[Entry, ...]  # in file order, with the disabled ones and without templates
    warnings: tuple[str, ...]
    path: str | None = None
    accepts: bool = False  # its runs are judged by the acceptance rules

    @property
    def weights(self) -> dict[str, float]:
        """Of the enabled entries, which are those that a Score counts."""
        return {entry.name: entry.weight for entry in self.entries if entry.enabled}
