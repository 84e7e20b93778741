"""The language graph on a GPU: `Decoder`'s weights and results, with Triton kernels between the matrix products.

Outside attention a token needs no other, so a batch's tokens are held as flat partitions of rows:

- The text before the first visual token is the same in every unit, and is computed once a batch.
- In FP8, visual tokens and text tokens are separate partitions, so each goes through one product and not both.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from vadscore.kernels.triton_rows import Rows, add_and_normalise, apply_swiglu, gather_rows, rotate_heads
from vadscore.models.decoder import Decoder, QuantisedLinear, pick_log_probs
from vadscore.models.fp8 import Fp8Linear


@dataclass
class _Partition:
    """Rows that take the same precision through the matrix products."""

    row_indices: Tensor  # [rows], among the batch × T tokens
    hidden: Tensor  # [rows, width]
    deep_features: list[Tensor]  # Each [rows, width], added after the layer of the same index; 0 for text.
    is_quantised: bool
    residual: Tensor | None = None  # The last product's output, which the next norm kernel adds to `hidden`.

    def uses_fp8(self, linear: nn.Module) -> bool:
        return self.is_quantised and isinstance(linear, Fp8Linear)

    def project_normalised(self, norm: nn.RMSNorm, linear: nn.Module) -> Tensor:
        rows = add_and_normalise(self.hidden, norm, self.residual, quantise=self.uses_fp8(linear))
        self.residual = None
        return _apply_linear(linear, rows)

    def accumulate_product(self, linear: nn.Module, rows: Rows) -> None:
        full = _get_full_precision(linear)
        if self.uses_fp8(linear) or full.bias is not None:
            self.residual = _apply_linear(linear, rows)
        else:
            self.hidden.addmm_(rows[0], full.weight.T)


class FusedDecoder(nn.Module):
    """Takes over `decoder`. `grouped_keys` says whether a fused attention kernel takes fewer key than query heads."""

    def __init__(self, decoder: Decoder, grouped_keys: bool) -> None:
        super().__init__()
        # The float32 head was upcast from this type, and its product still accumulates and returns float32.
        self.head_weight = nn.Parameter(decoder.head.weight.to(decoder.embed.weight.dtype), requires_grad=False)
        del decoder.head
        self.decoder = decoder
        self._grouped_keys = grouped_keys

    def partition_tokens(self, slots: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
        """Return the last three inputs of `forward`, which hold each token's index once."""
        indices = np.arange(len(slots))
        is_shared = indices < np.argmax(slots >= 0)
        is_quantised = (slots >= 0) & self.decoder.is_quantised
        return {
            "shared_indices": indices[is_shared],
            "exact_indices": indices[~is_shared & ~is_quantised],
            "quantised_indices": indices[is_quantised],
        }

    def forward(
        self,
        visual: Tensor,
        tokens: Tensor,
        slots: Tensor,
        positions: Tensor,
        mask: Tensor,
        rows: Tensor,
        rounded: Tensor,
        pick_rows: Tensor,
        pick_tokens: Tensor,
        shared_indices: Tensor,
        exact_indices: Tensor,
        quantised_indices: Tensor,
    ) -> Tensor:
        """Return what `Decoder.forward` returns. The further inputs come from `partition_tokens`."""
        batch_size = len(visual)
        shared_count = len(shared_indices)
        unit_offsets = torch.arange(batch_size, device=visual.device)[:, None] * len(tokens)
        exact_rows = torch.cat([shared_indices, (unit_offsets + exact_indices).flatten()])
        partitions = [self._embed_rows(exact_rows, visual, tokens, slots, is_quantised=False)]
        if len(quantised_indices):
            quantised_rows = (unit_offsets + quantised_indices).flatten()
            partitions.append(self._embed_rows(quantised_rows, visual, tokens, slots, is_quantised=True))
        cos, sin = self.decoder.compute_rotary_tables(positions)

        def project_qkv(layer: Any) -> tuple[Tensor, ...]:
            head_counts = [layer.head_count, layer.kv_head_count, layer.kv_head_count]
            heads = partitions[0].hidden.new_empty((batch_size, len(tokens), sum(head_counts), layer.head_size))
            norms = (layer.q_norm, layer.k_norm) if isinstance(layer.q_norm, nn.RMSNorm) else None
            for partition in partitions:
                qkv = partition.project_normalised(layer.attention_norm, layer.qkv)
                rotate_heads(qkv, heads, cos, sin, layer.head_count, partition.row_indices, norms)
            heads[1:, :shared_count] = heads[:1, :shared_count]
            return heads.transpose(1, 2).split(head_counts, dim=1)  # Each [batch, heads, T, head size].

        layers: list[Any] = list(self.decoder.layers)
        last_layer = layers.pop()
        for depth, layer in enumerate(layers):
            attended = self._compute_attention(layer, *project_qkv(layer), mask=mask)
            for partition in partitions:
                _apply_output_and_mlp(layer, partition, attended)
                if depth < len(partition.deep_features):
                    partition.hidden += partition.deep_features[depth]

        # The last layer continues only with the branch tokens that are read. Branch tokens end each unit's exact rows.
        query, key, value = project_qkv(last_layer)
        attended = _attend_branches(last_layer, query[:, :, -len(mask) :][:, :, rows], key, value, mask[rows])
        hidden = partitions[0].hidden[shared_count:].unflatten(0, (batch_size, -1))[:, -len(mask) :][:, rows]
        hidden = self.decoder.norm(last_layer.apply_output_and_mlp(hidden, attended.flatten(2)))
        return pick_log_probs(self._compute_logits(hidden), rounded, pick_rows, pick_tokens)

    def _embed_rows(
        self, row_indices: Tensor, visual: Tensor, tokens: Tensor, slots: Tensor, is_quantised: bool
    ) -> _Partition:
        token_indices = row_indices % len(tokens)
        row_slots = slots[token_indices]
        visual_rows = row_indices // len(tokens) * visual.shape[1] + row_slots.clamp(min=0)
        features = visual.flatten(0, 1).index_select(0, visual_rows)
        hidden, *deep_features = features.split(self.decoder.embed.embedding_dim, dim=1)
        if not is_quantised:  # Quantised rows are all visual.
            is_text = row_slots[:, None] < 0
            features.masked_fill_(is_text, 0)
            hidden = torch.where(is_text, self.decoder.embed(tokens[token_indices]), hidden)
        return _Partition(row_indices, hidden.contiguous(), deep_features, is_quantised)

    def _compute_attention(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, *, mask: Tensor) -> Tensor:
        """Return [batch × T, heads × head size]."""
        causal_key, causal_value = key, value
        if not self._grouped_keys:
            repeats = layer.head_count // layer.kv_head_count
            causal_key, causal_value = (heads.repeat_interleave(repeats, 1) for heads in (key, value))
        # Causal attention over all tokens is correct for the prefix and the first branch token. The other rows are
        # overwritten, which costs less than concatenating two results.
        attended = functional.scaled_dot_product_attention(
            query, causal_key, causal_value, is_causal=True, enable_gqa=self._grouped_keys
        ).transpose(1, 2)
        if len(mask) > 1:
            attended[:, -len(mask) :] = _attend_branches(layer, query[:, :, -len(mask) :], key, value, mask)
        return attended.contiguous().flatten(2).flatten(0, 1)

    def _compute_logits(self, hidden: Tensor) -> Tensor:
        if hidden.dtype == torch.float32:
            return functional.linear(hidden, self.head_weight)
        logits = torch.mm(hidden.flatten(0, 1), self.head_weight.T, out_dtype=torch.float32)
        return logits.unflatten(0, hidden.shape[:2])


def _attend_branches(layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    # These rows are too few to repay the execution plan that cuDNN builds for each shape.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        attended: Tensor = layer.attend_branches(query, key, value, mask)
    return attended


def _apply_output_and_mlp(layer: Any, partition: _Partition, attended: Tensor) -> None:
    partition.accumulate_product(layer.out, gather_rows(attended, partition.row_indices, partition.uses_fp8(layer.out)))
    gate_up = partition.project_normalised(layer.mlp_norm, layer.gate_up)
    partition.accumulate_product(layer.down, apply_swiglu(gate_up, partition.uses_fp8(layer.down)))


def _apply_linear(linear: Any, rows: Rows) -> Tensor:
    values, scales = rows
    full = _get_full_precision(linear)
    if scales is None:
        return functional.linear(values, full.weight, full.bias)
    product: Tensor = linear.multiply_rows(values, scales)
    return product if full.bias is None else product.add_(full.bias)


def _get_full_precision(linear: Any) -> nn.Linear:
    return linear.full if isinstance(linear, QuantisedLinear) else linear
