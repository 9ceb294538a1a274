"""Generating text with a language model."""

from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import Count, MetricSpec
from workbench.catalog.language_models import BF16_BYTES, COMPILE_TIME, LanguageModelOptions, ModelName
from workbench.protocol.jobs import ObservationWindows


class LlamaOptions(LanguageModelOptions, kw_only=True, frozen=True):
    ignored: ClassVar[tuple[str, ...]] = ("cache", "pretrained")
    host_bound: ClassVar[bool] = True
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("time_to_first_token_ms", "ms", higher_is_better=False, words="time to first token"),
        MetricSpec("time_between_tokens_ms", "ms", higher_is_better=False, words="time between tokens"),
        MetricSpec("time_between_tokens_p99_ms", "ms", higher_is_better=False, words="p99 between tokens"),
        MetricSpec("bandwidth_share", "%", compared=False),
        MetricSpec("copy_gb_s", "GB/s", words="memory bandwidth"),
        COMPILE_TIME,
    )

    model: ModelName = "llama2-7b"
    prompt_tokens: Count = 256
    new_tokens: Annotated[int, msgspec.Meta(ge=2, le=2**20, description="a whole number of 2 or more")] = 256
    count_new_tokens_only: bool = False  # milabench's rate counts the prompt too

    @property
    def counted_tokens(self) -> int:
        """Of one batch of requests."""
        prompt_tokens = 0 if self.count_new_tokens_only else self.prompt_tokens
        return self.batch_size * (prompt_tokens + self.new_tokens)

    @property
    def cache_bytes(self) -> int:
        """The keys and values of every layer, once the last token is there."""
        tokens = self.batch_size * (self.prompt_tokens + self.new_tokens)
        return BF16_BYTES * 2 * self.shape.layers * self.shape.kv_width * tokens

    @property
    def bytes_read_per_token(self) -> float:
        """What a decoding step must read: the weights but for the embedding's table, and the cache at its mean size."""
        shape = self.shape
        table = 0 if shape.tied else shape.vocabulary * shape.width
        filled = (self.prompt_tokens + self.new_tokens / 2) / (self.prompt_tokens + self.new_tokens)
        return BF16_BYTES * (shape.parameters - table) + filled * self.cache_bytes

    @property
    def metric_labels(self) -> dict[str, Any]:
        return super().metric_labels | {"batch": self.batch_size}

    def in_words(self) -> tuple[str, str]:
        return f"Generation, batch {self.batch_size}", self.label

    def windows(self, asked: ObservationWindows) -> ObservationWindows:
        """A batch of requests takes seconds, so each is one observation, and one is enough to warm up."""
        return ObservationWindows(interval_steps=1, skip=min(asked.skip, 1), stop=asked.stop)

    def bytes_on_one_gpu(self) -> int:
        shape = self.shape
        prefill_values = self.batch_size * self.prompt_tokens * (8 * shape.width + 4 * shape.mlp)
        return BF16_BYTES * (shape.parameters + prefill_values) + self.cache_bytes

    def for_smoke(self) -> Self:
        return replace(
            super().for_smoke(), prompt_tokens=min(self.prompt_tokens, 16), new_tokens=min(self.new_tokens, 8)
        )
