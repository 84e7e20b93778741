"""The language graph: one decoder for the Llama, Qwen2 and Qwen3 variants.

Its tokens are a flattened tree. The prefix, which all questions share, attends causally. Each later token belongs to
a branch, and a mask restricts its attention to the prefix and its own ancestors.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vadscore.errors import UsageError
from vadscore.models.family import Family, apply_rotary_embedding

_MAX_UNUSED_VISUAL_TOKENS = 8
"""The maximum count of visual tokens that a prompt omits. LLaVA-OneVision uses the newline of only one frame."""


class Decoder(nn.Module):
    """Moves the weights out of `stock` one layer at a time, so that memory never holds two copies."""

    frequencies: Tensor
    axes: Tensor
    is_quantised = False

    def __init__(self, stock: Any, family: Family) -> None:
        super().__init__()
        text_model = stock.get_decoder()
        config = text_model.config
        if config.hidden_act != "silu" or "sliding_attention" in (getattr(config, "layer_types", None) or ()):
            raise UsageError(
                "the checkpoint's decoder uses sliding attention or an activation other than SiLU, "
                "which only the transformers backend runs"
            )
        self.embed = text_model.embed_tokens
        self.layers = nn.ModuleList(Layer(text_model.layers.pop(0)) for _ in range(len(text_model.layers)))
        self.norm = RmsNorm(text_model.norm)
        self.head = create_linear(stock.get_output_embeddings().weight.float(), None)
        self.rotary_scale = float(text_model.rotary_emb.attention_scaling)
        self.register_buffer("frequencies", text_model.rotary_emb.inv_freq.float())
        self.register_buffer("axes", torch.tensor(family.rotary_axes(len(self.frequencies)), device=stock.device))

    def forward(
        self,
        visual: Tensor,  # [B, visual tokens, width × (1 + deep-stack levels)]
        tokens: Tensor,  # [T]
        slots: Tensor,  # [T], a row of `visual`, or -1 for text
        positions: Tensor,  # [3, T]
        mask: Tensor,  # [branch tokens, T], true where a branch token attends
        rows: Tensor,  # [R], the branch tokens after which an answer's token is read
        rounded: Tensor,  # [R], true to round that row's logits to bfloat16
        pick_rows: Tensor,  # [K], among the R
        pick_tokens: Tensor,  # [K]
    ) -> Tensor:
        """Return the picked tokens' log-probabilities under the whole vocabulary, [B, K], in float32."""
        is_visual = (slots >= 0)[None, :, None]
        features = visual.index_select(1, slots.clamp(min=0)).split(self.embed.embedding_dim, dim=-1)
        hidden = torch.where(is_visual, features[0], self.embed(tokens))  # [B, T, width]
        cos, sin = (table.to(hidden.dtype)[:, None] for table in self.compute_rotary_tables(positions))
        text_indices = _find_text_indices(slots, visual.shape[1]) if self.is_quantised else None
        *layers, last_layer = self.layers
        for depth, layer in enumerate(layers, 1):
            hidden = layer(hidden, cos, sin, mask, text_indices=text_indices)
            if depth < len(features):
                hidden = torch.where(is_visual, hidden + features[depth], hidden)
        logits = self.head(self.norm(last_layer(hidden, cos, sin, mask, rows)).float())
        return pick_log_probs(logits, rounded, pick_rows, pick_tokens)

    def compute_rotary_tables(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines, each [T, head size / 2] in float32."""
        angles = positions.index_select(0, self.axes).T.contiguous().float() * self.frequencies
        return angles.cos() * self.rotary_scale, angles.sin() * self.rotary_scale


def pick_log_probs(logits: Tensor, rounded: Tensor, pick_rows: Tensor, pick_tokens: Tensor) -> Tensor:
    """Return [B, K] from `logits` [B, R, vocabulary]. The other arguments are those of `Decoder.forward`."""
    logits = torch.where(rounded[:, None], logits.bfloat16().float(), logits)
    return logits.log_softmax(-1).flatten(1).index_select(1, pick_rows * logits.shape[-1] + pick_tokens)


def _find_text_indices(slots: Tensor, visual_token_count: int) -> Tensor:
    """Return the indices of all text tokens and of a few visual ones, so that their count depends only on shapes."""
    token_count = slots.shape[0]
    indices = torch.arange(token_count, device=slots.device)
    text_counts = (slots < 0).long().cumsum(0)
    # Text tokens are ranked from the front, and visual tokens from the back.
    ranks = torch.where(slots < 0, text_counts - 1, token_count - 1 - (indices - text_counts))
    count = torch.sym_min(token_count, torch.sym_max(token_count - visual_token_count, 0) + _MAX_UNUSED_VISUAL_TOKENS)
    return indices.scatter(0, ranks, indices).index_select(0, torch.arange(count, device=slots.device))


class QuantisedLinear(nn.Module):
    """A linear layer in low precision, which keeps its full-precision weights for text tokens."""

    def __init__(self, full: nn.Linear) -> None:
        super().__init__()
        self.full = full

    def forward_quantised(self, hidden: Tensor) -> Tensor:
        """Return the low-precision product, without the bias."""
        raise NotImplementedError

    def forward(self, hidden: Tensor, text_indices: Tensor) -> Tensor:
        product = self.forward_quantised(hidden)
        if self.full.bias is not None:
            product = product + self.full.bias
        exact = self.full(hidden.index_select(1, text_indices))
        return product.scatter(1, text_indices[None, :, None].expand_as(exact), exact)


class Layer(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        attention = stock.self_attn
        mlp = stock.mlp
        self.head_size = attention.head_dim
        self.head_count = attention.q_proj.out_features // self.head_size
        self.kv_head_count = attention.k_proj.out_features // self.head_size
        self.attention_norm = RmsNorm(stock.input_layernorm)
        self.mlp_norm = RmsNorm(stock.post_attention_layernorm)
        self.q_norm = RmsNorm(attention.q_norm) if hasattr(attention, "q_norm") else nn.Identity()
        self.k_norm = RmsNorm(attention.k_norm) if hasattr(attention, "k_norm") else nn.Identity()
        self.qkv = fuse_linears(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = attention.o_proj
        self.gate_up = fuse_linears(mlp.gate_proj, mlp.up_proj)
        self.down = mlp.down_proj

    def forward(
        self,
        hidden: Tensor,
        cos: Tensor,
        sin: Tensor,
        mask: Tensor,
        rows: Tensor | None = None,
        text_indices: Tensor | None = None,
    ) -> Tensor:
        """Map [B, T, width] to the same shape. With `rows`, only those branch tokens are returned: [B, R, width]."""
        prefix_length = hidden.shape[1] - mask.shape[0]
        query, key, value = self.project_qkv(hidden, cos, sin, text_indices)
        if rows is None:
            prefix = (
                query.narrow(2, 0, prefix_length),
                key.narrow(2, 0, prefix_length),
                value.narrow(2, 0, prefix_length),
            )
            causal = functional.scaled_dot_product_attention(*prefix, is_causal=True, enable_gqa=True)
            branches = self.attend_branches(query.narrow(2, prefix_length, mask.shape[0]), key, value, mask)
            attended = torch.cat([causal.transpose(1, 2), branches], dim=1)
        else:
            hidden = hidden.index_select(1, prefix_length + rows)
            query = query.index_select(2, prefix_length + rows)
            attended = self.attend_branches(query, key, value, mask.index_select(0, rows))
        return self.apply_output_and_mlp(hidden, attended.flatten(2), text_indices)

    def project_qkv(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, text_indices: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, each [B, heads, T, head size]."""
        heads = _apply_linear(self.qkv, self.attention_norm(hidden), text_indices).unflatten(-1, (-1, self.head_size))
        query, key, value = heads.split([self.head_count, self.kv_head_count, self.kv_head_count], dim=2)
        query = apply_rotary_embedding(self.q_norm(query), cos, sin).transpose(1, 2)
        key = apply_rotary_embedding(self.k_norm(key), cos, sin).transpose(1, 2)
        return query, key, value.transpose(1, 2)

    def apply_output_and_mlp(self, hidden: Tensor, attended: Tensor, text_indices: Tensor | None = None) -> Tensor:
        hidden = hidden + _apply_linear(self.out, attended, text_indices)
        gate, up = _apply_linear(self.gate_up, self.mlp_norm(hidden), text_indices).chunk(2, dim=-1)
        return hidden + _apply_linear(self.down, functional.silu(gate) * up, text_indices)

    def attend_branches(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """Return masked attention, [B, rows, heads, head size]."""
        # Query heads that share a key become rows of one head, because fused kernels with a mask take no grouped keys.
        batch_size = query.shape[0]
        group_size = self.head_count // self.kv_head_count
        folded = query.reshape(batch_size, self.kv_head_count, -1, self.head_size)
        attended = functional.scaled_dot_product_attention(folded, key, value, mask.repeat(group_size, 1))
        return attended.reshape(batch_size, self.head_count, -1, self.head_size).transpose(1, 2)


class RmsNorm(nn.RMSNorm):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock.weight.shape, stock.variance_epsilon, device="meta")
        self.weight = stock.weight


def _apply_linear(layer: nn.Module, hidden: Tensor, text_indices: Tensor | None) -> Tensor:
    product: Tensor = layer(hidden, text_indices) if isinstance(layer, QuantisedLinear) else layer(hidden)
    return product


def fuse_linears(*layers: nn.Linear) -> nn.Linear:
    """Return one linear layer whose output is the concatenated outputs of `layers`."""
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return create_linear(torch.cat([layer.weight for layer in layers]), bias)


def create_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer
