"""Llama from transformers and LoRA from peft, built from a config, with random bf16 weights."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from workbench.catalog.language_models import LlamaShape
from workbench_agent.worker.memory.estimate import META

_ADAPTED = ["q_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_LOSS_CHUNKS = 8


def build_llama(shape: LlamaShape, lora_rank: int | None = None) -> Any:
    """On the meta device, so that it can be sharded before it takes any memory. `materialize` gives it weights."""
    config = transformers.LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.tied,
    )
    with META:
        llama = transformers.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        )
        if lora_rank:
            import peft  # It takes seconds to import, which generation and full training are spared.

            adapters = peft.LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules=_ADAPTED)
            peft.inject_adapter_in_model(adapters, llama)
            llama.bfloat16()  # peft makes the adapters fp32, and would cast every input of theirs to it
    return llama


def materialize(llama: Any, device: torch.device) -> None:
    """Allocates this rank's part of the weights, and fills it as a new model's would be."""
    llama.to_empty(device=device)
    if llama.config.tie_word_embeddings:
        llama.lm_head.weight = llama.model.embed_tokens.weight
    rotary = llama.model.rotary_emb
    llama.model.rotary_emb = type(rotary)(llama.config).to(device)
    with torch.no_grad():
        for name, weight in llama.named_parameters():
            own = weight.to_local() if hasattr(weight, "to_local") else weight
            if "norm" in name:
                own.fill_(1)
            elif "lora_B" in name:
                own.zero_()
            else:
                own.normal_(std=llama.config.initializer_range)


class NextTokenLoss(nn.Module):
    """Runs the layers itself, since the library's loop waits for the device to look for packed texts."""

    def __init__(self, llama: Any, recomputed_layers: int) -> None:
        super().__init__()
        self.llama = llama
        self.recomputed_layers = recomputed_layers  # the first ones keep only their input for the backward pass
        self._head_loss: Callable[[Any, Tensor, Tensor], Tensor] = _chunked_loss

    @property
    def layers(self) -> Any:
        return self.llama.model.layers

    def compile_parts(self) -> None:
        """The layers share one compiled graph. FSDP's hooks and the choice to recompute stay outside it."""
        for layer in self.layers:
            layer.forward = torch.compile(layer.forward, fullgraph=True, dynamic=False)
        self._head_loss = torch.compile(_whole_loss, fullgraph=True, dynamic=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Each row is a sequence and one token more, since every position has the next one as its target."""
        body, inputs, targets = self.llama.model, tokens[:, :-1], tokens[:, 1:]
        hidden = body.embed_tokens(inputs)
        positions = body.rotary_emb(hidden, torch.arange(inputs.shape[1], device=tokens.device)[None])
        for index, layer in enumerate(self.layers):
            if index < self.recomputed_layers:
                hidden = checkpoint(
                    layer, hidden, position_embeddings=positions, use_reentrant=False, preserve_rng_state=False
                )
            else:
                hidden = layer(hidden, position_embeddings=positions)
        return self._head_loss(self.llama, hidden.flatten(0, 1), targets.flatten())


def _chunked_loss(llama: Any, hidden: Tensor, targets: Tensor) -> Tensor:
    """In chunks, so that the fp32 logits and their gradient never exist for the whole batch at once."""
    chunks = zip(llama.model.norm(hidden).chunk(_LOSS_CHUNKS), targets.chunk(_LOSS_CHUNKS), strict=True)
    losses = [
        nn.functional.cross_entropy(llama.lm_head(states).float(), wanted, reduction="sum") for states, wanted in chunks
    ]
    return torch.stack(losses).sum() / len(targets)


def _whole_loss(llama: Any, hidden: Tensor, targets: Tensor) -> Tensor:
    """For the compiler, which keeps the logits in bf16 and needs no chunks."""
    return nn.functional.cross_entropy(llama.lm_head(llama.model.norm(hidden)).float(), targets)
