"""Models of Llama's architecture: their published shapes, and the arithmetic that follows from them."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, MetricSpec, Neutral, Whole

BF16_BYTES = 2
COMPILE_TIME = MetricSpec("compile_s", "s", higher_is_better=False, compared=False)
_SMOKE_VOCABULARY = 1024
# What `auto` leaves for the allocator's slack, and for CUDA's and NCCL's own memory.
_AUTO_SLACK = 1.1
_AUTO_FIXED_BYTES = 3 * 2**30


class LlamaShape(NamedTuple):
    layers: int
    width: int
    mlp: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool = False  # the output layer shares the embedding's weights

    @property
    def kv_width(self) -> int:
        return self.width // self.heads * self.kv_heads

    @property
    def layer_weights(self) -> int:
        """In one layer's matrices: q and the output, k and v, and the MLP's three."""
        return self.width * (2 * self.width + 2 * self.kv_width + 3 * self.mlp)

    @property
    def embedding_weights(self) -> int:
        """With the output layer's."""
        return self.vocabulary * self.width * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        norms = (2 * self.layers + 1) * self.width
        return self.layers * self.layer_weights + self.embedding_weights + norms

    def adapter_parameters(self, rank: int) -> int:
        """LoRA on q, v, the attention's output and the MLP."""
        sides = 2 * (2 * self.width) + (self.width + self.kv_width) + 3 * (self.width + self.mlp)
        return self.layers * rank * sides

    def training_flops_per_token(self, sequence_length: int, lora_rank: int | None) -> int:
        """The matrix products of a forward and a backward pass. Recomputed activations do not count.

        Each weight costs 2 FLOPs in the forward pass, 2 for its input's gradient, and 2 for its own if it is trained.
        As in PaLM's definition of MFU, attention counts in full, although a causal kernel skips half of it.
        """
        matrices = self.layers * self.layer_weights + self.vocabulary * self.width
        attention = 12 * self.layers * self.width * sequence_length
        if lora_rank is None:
            return 6 * matrices + attention
        return 4 * matrices + 6 * self.adapter_parameters(lora_rank) + attention


ModelName: TypeAlias = Literal[
    "auto",
    "smollm2-360m",
    "llama-3.2-1b",
    "llama-3.2-3b",
    "llama-3.1-8b",
    "llama-3.1-70b",
    "llama2-7b",
    "llama2-13b",
    "llama2-70b",
]
SHAPES: dict[ModelName, LlamaShape] = {
    "smollm2-360m": LlamaShape(32, 960, 2560, 15, 5, 49_152, tied=True),
    "llama-3.2-1b": LlamaShape(16, 2048, 8192, 32, 8, 128_256, tied=True),
    "llama-3.2-3b": LlamaShape(28, 3072, 8192, 24, 8, 128_256, tied=True),
    "llama-3.1-8b": LlamaShape(32, 4096, 14_336, 32, 8, 128_256),
    "llama-3.1-70b": LlamaShape(80, 8192, 28_672, 64, 8, 128_256),
    "llama2-7b": LlamaShape(32, 4096, 11_008, 32, 32, 32_000),
    "llama2-13b": LlamaShape(40, 5120, 13_824, 40, 40, 32_000),
    "llama2-70b": LlamaShape(80, 8192, 28_672, 64, 8, 32_000),
}
# What `auto` chooses among, smallest first.
AUTO_MODELS: tuple[ModelName, ...] = ("smollm2-360m", "llama-3.2-1b", "llama-3.2-3b", "llama-3.1-8b", "llama-3.1-70b")
Width: TypeAlias = Annotated[int, msgspec.Meta(ge=128, le=2**16, multiple_of=128, description="a multiple of 128")]


class LanguageModelOptions(BatchedOptions, kw_only=True, frozen=True):
    model: ModelName
    mode: Literal["eager", "compiled"] = "eager"
    shrink_to_fit: Neutral[bool] = False  # a model that runs out of memory gives way to a smaller one
    batch_size: Count = 1
    layers: Count | None = None  # None is the model's own, here and below
    width: Width | None = None
    vocabulary: Count | None = None
    seed: Neutral[Whole] = 1234

    @property
    def shape(self) -> LlamaShape:
        shape = SHAPES[AUTO_MODELS[0] if self.model == "auto" else self.model]
        if self.width:
            heads = self.width // 64
            mlp = shape.mlp * self.width // shape.width
            shape = shape._replace(width=self.width, mlp=mlp, heads=heads, kv_heads=heads // 2)
        return shape._replace(layers=self.layers or shape.layers, vocabulary=self.vocabulary or shape.vocabulary)

    @property
    def label(self) -> str:
        """The model's name in results. One whose shape was changed must not pass for the published model."""
        return self.model if self.shape == SHAPES.get(self.model) else f"{self.model}-resized"

    @property
    def metric_labels(self) -> dict[str, Any]:
        return {"model": self.label, "mode": self.mode}

    def bytes_on_one_gpu(self) -> int:
        """A generous count of the job's tensors, by arithmetic, since the scheduler has no torch."""
        raise NotImplementedError

    def fitted_to(self, gpu_bytes: int | None) -> Self:
        if self.model != "auto":
            return self

        def fits(options: Self) -> bool:
            return options.bytes_on_one_gpu() * _AUTO_SLACK + _AUTO_FIXED_BYTES <= (gpu_bytes or 0)

        return replace(self, model=self._largest_model(fits) or AUTO_MODELS[0], shrink_to_fit=True)

    def lower_memory_flag(self) -> str | None:
        if self.batch > 1:
            return super().lower_memory_flag()
        smaller = self.smaller_model()
        return f"--model={smaller}" if smaller else None

    def smaller_model(self) -> ModelName | None:
        return self._largest_model(lambda options: options.shape.parameters < 0.75 * self.shape.parameters)

    def _largest_model(self, accepts: Callable[[Self], bool]) -> ModelName | None:
        return next((name for name in reversed(AUTO_MODELS) if accepts(replace(self, model=name))), None)

    def for_smoke(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            layers=min(self.layers or 2, 2),
            width=128,
            vocabulary=min(self.vocabulary or _SMOKE_VOCABULARY, _SMOKE_VOCABULARY),
        )
