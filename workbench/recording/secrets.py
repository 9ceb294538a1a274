"""Masks the secrets in events that were recorded with them: by the first version, or by another program."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from workbench.protocol.events import Alert, Benchmark, Event, Job, Log, Node, Note, Run
from workbench.protocol.masking import Masker, masks_for
from workbench.recording.blocks import Block

VERSION_WITH_SECRETS = "0.1.0"
KINDS_WITH_SECRETS = ("benchmark", "job", "log", "note", "alert")


class RecordedSecrets:
    def __init__(self, configs: Iterable[str | None]) -> None:
        """`configs` are those of the recording's benchmarks."""
        self._masker = Masker(masks_for(*map(_parsed, configs)))
        self._config = lru_cache(maxsize=64)(self._masked_config)

    @classmethod
    def among(cls, events: Iterable[Event]) -> "RecordedSecrets | None":
        """None if a later version recorded them. It reads only as far as it must."""
        configs = []
        for event in events:
            if isinstance(event, Run | Node) and event.version not in (None, VERSION_WITH_SECRETS):
                return None
            if isinstance(event, Benchmark):
                configs.append(event.config)
            elif isinstance(event, Job):
                break
        return cls(configs) if configs else None

    def masked(self, event: Event) -> Event:
        if isinstance(event, Benchmark | Job) and event.config:
            event = replace(event, config=self._config(event.config))
        if isinstance(event, Job | Log | Note | Alert) and event.message:
            event = replace(event, message=self._masker.text(event.message))
        return event

    def masked_block(self, block: Block) -> Block:
        return Block(block.start, block.end, lambda: list(map(self.masked, block.load())))

    def _masked_config(self, text: str) -> str:
        config = _parsed(text)
        masked = self._masker.settings(config)
        return text if masked == config else msgspec.json.encode(masked).decode()


def _parsed(config: str | None) -> object:
    try:
        return msgspec.json.decode(config or "null")
    except (msgspec.DecodeError, RecursionError):
        return None
