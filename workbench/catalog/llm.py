"""Training a language model, with LoRA or in full."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import Count, MetricSpec, Whole
from workbench.catalog.language_models import BF16_BYTES, COMPILE_TIME, LanguageModelOptions

_RECIPES = {
    "lora_finetune_single_device.py": "lora",
    "lora_finetune_distributed.py": "lora",
    "full_finetune_distributed.py": "full",
}
_CONFIG = re.compile(r"llama3_(8|70)B_(lora|full)(_single_device)?\.yaml")
# These say where the text, the weights and the logs are, and for how long the original may go on.
_IGNORED_KEYS = re.compile(
    r"(epochs|output_dir|repo_id|safetensors|no_pretrained|device|tokenizer\.path|(checkpointer|metric_logger)\.\w+)="
)


class LlmOptions(LanguageModelOptions, kw_only=True, frozen=True):
    metrics: ClassVar[tuple[MetricSpec, ...]] = (
        MetricSpec("model_tflops", "TFLOP/s", words="arithmetic of each device"),
        MetricSpec("mfu", "%", words="MFU"),
        MetricSpec("recomputed_layers", "layers", higher_is_better=False, compared=False),
        COMPILE_TIME,
    )

    method: Literal["lora", "full"] = "full"
    lora_rank: Count = 8  # alpha is twice this
    gradient_accumulation_steps: Count = 1
    recomputed_layers: Whole | None = None  # None is all in eager mode, and as few as fit in compiled mode
    sequence_length: Annotated[int, msgspec.Meta(ge=2, le=2**20, description="a whole number of 2 or more")] = 512

    @classmethod
    def as_flags(cls, words: Sequence[str]) -> list[str]:
        """milabench gives a torchtune command line: a recipe, `--config FILE`, and overrides as KEY=VALUE."""
        flags: list[str] = []
        remaining = iter(words)
        for word in remaining:
            if word.partition("=")[0] == "--config":
                flags += _config_flags(word.partition("=")[2] or next(remaining, ""))
            elif word.startswith("-") or not ("=" in word or word.endswith(".py")):
                flags.append(word)
            elif "=" not in word:
                flags.append(_recipe_flag(word))
            elif not _IGNORED_KEYS.match(word):
                flags.append(f"--{word}")
        return flags

    @property
    def adapter_rank(self) -> int | None:
        return self.lora_rank if self.method == "lora" else None

    @property
    def most_recomputed_layers(self) -> int:
        layers = self.shape.layers
        return layers if self.recomputed_layers is None else min(self.recomputed_layers, layers)

    @property
    def trained_parameters(self) -> int:
        return self.shape.adapter_parameters(self.lora_rank) if self.method == "lora" else self.shape.parameters

    @property
    def flops_per_token(self) -> int:
        return self.shape.training_flops_per_token(self.sequence_length, self.adapter_rank)

    @property
    def state_bytes(self) -> int:
        """The weights, and a gradient and AdamW's two moments for each that is trained."""
        return BF16_BYTES * (self.shape.parameters + 3 * self.trained_parameters)

    def in_words(self) -> tuple[str, str]:
        return "LoRA training" if self.method == "lora" else "Training", self.label

    def bytes_on_one_gpu(self) -> int:
        shape = self.shape
        # Each layer's input, one recomputed layer, and the log-probabilities in fp32 with their gradient.
        values_per_token = shape.layers * shape.width + 24 * shape.width + 8 * shape.mlp + 3 * shape.vocabulary
        return self.state_bytes + BF16_BYTES * self.batch_size * self.sequence_length * values_per_token

    def for_smoke(self) -> Self:
        return replace(
            super().for_smoke(),
            sequence_length=min(self.sequence_length, 32),
            gradient_accumulation_steps=min(self.gradient_accumulation_steps, 2),
        )


def _recipe_flag(path: str) -> str:
    name = PurePosixPath(path).name
    if name not in _RECIPES:
        raise ValueError(f"{name[:50]!r} is not a recipe that this workload has; it has {', '.join(_RECIPES)}")
    return f"--method={_RECIPES[name]}"


def _config_flags(path: str) -> Iterator[str]:
    """The file is not read. Its name says which of milabench's it is."""
    name = PurePosixPath(path).name
    found = _CONFIG.fullmatch(name)
    if not found:
        raise ValueError(f"--config {name[:50]!r} is not one of milabench's; give --model and --method in its place")
    yield from (f"--model=llama-3.1-{found[1]}b", f"--method={found[2]}", "--batch-size=2")
    if (found[1], found[2]) == ("70", "lora"):
        yield "--lora-rank=16"
