"""Greedy generation in tensors that never move, so that it can be compiled and replayed as CUDA graphs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from workbench_agent.worker.cuda_graph import warm_up_and_capture

_MASK_ALIGNMENT = 16  # an attention kernel copies a mask whose length is no multiple of this


class _Layer(NamedTuple):
    module: Any
    qkv_weight: Tensor
    gate_up_weight: Tensor
    keys: Tensor
    values: Tensor


class StaticDecoder:
    """It chooses the tokens that `generation.generate` does. No pass reads a value on the host."""

    def __init__(self, llama: Any, batch: int, prompt_tokens: int, new_tokens: int) -> None:
        self._llama = llama
        config, like = llama.config, llama.lm_head.weight
        length = _MASK_ALIGNMENT * math.ceil((prompt_tokens + new_tokens) / _MASK_ALIGNMENT)
        cache = transformers.StaticCache(config, max_cache_len=length)
        cache.early_initialization(batch, config.num_key_value_heads, config.head_dim, like.dtype, like.device)
        self._layers = [
            _layer_of(module, cached) for module, cached in zip(llama.model.layers, cache.layers, strict=True)
        ]
        self._slots = torch.arange(length, device=like.device)
        self._position = self._slots.new_zeros(1)  # of the next token
        self._prompts = self._slots.new_zeros(batch, prompt_tokens)
        self._tokens = self._slots.new_zeros(batch, 1)
        self._logits = like.new_zeros(batch, 1, config.vocab_size)
        self._run_layer: Callable[..., Tensor] = _run_layer
        self._passes: list[Callable[[], None]] = [self.prefill, self.decode]

    def compile(self, *, graphed: bool) -> None:
        """One layer is compiled for each pass, and serves all layers. With `graphed`, a pass is then one launch."""
        self._run_layer = torch.compile(_run_layer, fullgraph=True, dynamic=False)
        for index, work in enumerate(self._passes):
            if graphed:
                self._passes[index] = warm_up_and_capture(work)
            else:
                work()

    def generate(self, prompts: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each next token with its logits, which the one after overwrites. Take no more than `new_tokens`."""
        prefill, decode = self._passes
        self._prompts.copy_(prompts)
        prefill()
        while True:
            yield self._tokens, self._logits
            decode()

    def prefill(self) -> None:
        prompt_tokens = self._prompts.shape[1]
        self._choose_next(self._prompts, self._slots[:prompt_tokens], None)
        self._position.fill_(prompt_tokens)

    def decode(self) -> None:
        # The slots after this one still hold an earlier request.
        mask = torch.where(self._slots > self._position, -math.inf, 0).to(self._logits.dtype)
        self._choose_next(self._tokens, self._position, mask.view(1, 1, 1, -1))
        self._position.add_(1)

    @torch.no_grad()
    def _choose_next(self, tokens: Tensor, positions: Tensor, mask: Tensor | None) -> None:
        body = self._llama.model
        hidden = body.embed_tokens(tokens)
        cos, sin = body.rotary_emb(hidden, positions[None])
        for layer in self._layers:
            hidden = self._run_layer(layer, hidden, cos, sin, positions, mask)
        self._logits.copy_(self._llama.lm_head(body.norm(hidden[:, -1:])))
        self._tokens.copy_(self._logits.argmax(dim=-1))


def _layer_of(module: Any, cached: Any) -> _Layer:
    attention, mlp = module.self_attn, module.mlp
    qkv_weight = _join(attention.q_proj, attention.k_proj, attention.v_proj)
    return _Layer(module, qkv_weight, _join(mlp.gate_proj, mlp.up_proj), cached.keys, cached.values)


def _join(*linears: nn.Linear) -> Tensor:
    """One matrix for projections of the same input, since a small one cannot use a GPU's bandwidth.

    Each projection is left with a view of it, so that the weights are held once.
    """
    joined = torch.cat([linear.weight.detach() for linear in linears])
    for linear, part in zip(linears, joined.split([linear.out_features for linear in linears]), strict=True):  # type: ignore[no-untyped-call]
        linear.weight = nn.Parameter(part, requires_grad=False)
    return joined


def _run_layer(
    layer: _Layer, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, mask: Tensor | None
) -> Tensor:
    """What transformers' layer computes. Under a compiler, that one copies the cache for each head that shares it."""
    module = layer.module
    batch, length, width = hidden.shape
    _, kv_heads, _, head_width = layer.keys.shape
    projected = functional.linear(module.input_layernorm(hidden), layer.qkv_weight)
    heads = projected.view(batch, length, -1, head_width).transpose(1, 2)
    query, key, value = torch.split(heads, [width // head_width, kv_heads, kv_heads], dim=1)
    query, key = apply_rotary_pos_emb(query, key, cos, sin)
    layer.keys.index_copy_(2, positions, key)
    layer.values.index_copy_(2, positions, value)
    if mask is None:
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        attended = attended.transpose(1, 2)
    else:
        # The heads that share a key head stand in for a sequence of queries, so the cache is read once.
        grouped = query.reshape(batch, kv_heads, -1, head_width)
        attended = functional.scaled_dot_product_attention(grouped, layer.keys, layer.values, attn_mask=mask)
    hidden = hidden + module.self_attn.o_proj(attended.reshape(batch, length, width))
    gate, up = functional.linear(module.post_attention_layernorm(hidden), layer.gate_up_weight).chunk(2, dim=-1)
    output: Tensor = hidden + module.mlp.down_proj(module.mlp.act_fn(gate) * up)
    return output
