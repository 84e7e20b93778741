"""A vision tower's layers on a GPU: one QKV product, Triton kernels between the products, and GELU inside one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vadscore.kernels.triton_rows import add_and_normalise, apply_swiglu, rotate_heads
from vadscore.models.decoder import RmsNorm, create_linear, fuse_linears

_ALIGNMENT = 8
"""Tensor cores run at full rate only on matrices whose sides are multiples of this."""


def fuse_tower(tower: nn.Module) -> None:
    """Replace `tower`'s encoder layers and patch embedding in place. A layer of an unknown type is left as it is."""
    for parent in list(tower.modules()):
        for name, child in parent.named_children():
            if (
                isinstance(child, nn.Conv2d)
                and child.kernel_size == child.stride
                and child.padding in ("valid", (0, 0))
            ):
                setattr(parent, name, _PatchEmbedding(child))
            elif convert_layer := _LAYER_CONVERTERS.get(type(child).__name__):
                setattr(parent, name, convert_layer(child))
    if hasattr(tower, "apply_layer"):  # A Qwen tower calls its layers' submodules itself.
        tower.apply_layer = _apply_rotary_layer  # type: ignore[assignment]


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    heads_first = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    return functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)


class FusedEncoderLayer(nn.Module):
    """A pre-norm encoder layer. `activate(up, normalised)` computes the MLP's first product and its activation."""

    def __init__(
        self,
        *,
        attention_norm: nn.Module,
        qkv: nn.Linear,
        out: nn.Linear,
        head_count: int,
        mlp_norm: nn.Module,
        up: nn.Linear,
        activate: Callable[[nn.Linear, Tensor], Tensor],
        down: nn.Linear,
    ) -> None:
        super().__init__()
        self.attention_norm = _convert_norm(attention_norm)
        self.qkv = qkv
        self.out = out
        self.head_count = head_count
        self.mlp_norm = _convert_norm(mlp_norm)
        self.up = up
        self.activate = activate
        self.down = down

    def forward(
        self,
        hidden: Tensor,
        attention_mask: None = None,
        rotary_tables: tuple[Tensor, Tensor] | None = None,
        attend: Callable[[Tensor, Tensor, Tensor], Tensor] = _compute_attention,
        **_: object,
    ) -> Tensor:
        """Return the layer's output [frames, patches, width], which overwrites `hidden` if that is contiguous."""
        rows = hidden.contiguous().flatten(0, 1)
        qkv = self.qkv(add_and_normalise(rows, self.attention_norm)[0])
        heads = qkv.view(*hidden.shape[:2], 3 * self.head_count, -1)
        if rotary_tables:
            cos, sin = (table.contiguous() for table in rotary_tables)
            rotate_heads(qkv, heads, cos, sin, self.head_count)
        attended = attend(*heads.chunk(3, dim=2)).reshape(rows.shape)
        normalised = add_and_normalise(rows, self.mlp_norm, self.out(attended), self.down.bias)[0]
        return rows.addmm_(self.activate(self.up, normalised), self.down.weight.T).view(hidden.shape)


class _PatchEmbedding(nn.Module):
    """A convolution whose stride is its kernel size, as one matrix product. cuDNN is slow on three input channels."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.patch_size = convolution.kernel_size
        self.weight = nn.Parameter(convolution.weight.permute(0, 2, 3, 1).flatten(1), requires_grad=False)
        self.bias = convolution.bias

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = self.patch_size
        patches = pixels.unfold(2, height, height).unfold(
            3, width, width
        )  # [N, channels, rows, columns, height, width]
        return functional.linear(patches.movedim(1, -1).flatten(3), self.weight, self.bias).movedim(-1, 1)


def _apply_rotary_layer(layer: nn.Module, hidden: Tensor, rotary_tables: tuple[Tensor, Tensor], attend: Any) -> Tensor:
    output: Tensor = layer(hidden, rotary_tables=rotary_tables, attend=attend)
    return output


def _convert_norm(norm: nn.Module) -> nn.LayerNorm | nn.RMSNorm:
    return norm if isinstance(norm, nn.LayerNorm) else RmsNorm(norm)


def _select_activation(activation: Callable[[Tensor], Tensor]) -> Callable[[nn.Linear, Tensor], Tensor]:
    """transformers has several classes for GELU's tanh approximation, so `activation` is recognised by its values."""
    samples = torch.linspace(-4, 4, 33, device="cpu")
    if torch.allclose(activation(samples), functional.gelu(samples, approximate="tanh"), rtol=0, atol=1e-6):
        return _activate_in_epilogue
    return partial(_activate_after_product, activation)


def _activate_in_epilogue(up: nn.Linear, rows: Tensor) -> Tensor:
    return torch._addmm_activation(up.bias, rows, up.weight.T, use_gelu=True)  # On CUDA, the tanh approximation.


def _activate_after_product(activation: Callable[[Tensor], Tensor], up: nn.Linear, rows: Tensor) -> Tensor:
    return activation(up(rows))


def _activate_swiglu(gate_up: nn.Linear, rows: Tensor) -> Tensor:
    return apply_swiglu(gate_up(rows))[0]


def _scale_outputs(linear: nn.Linear, scales: Tensor) -> nn.Linear:
    return create_linear(linear.weight * scales[:, None], linear.bias * scales)


def _pad_outputs(linear: nn.Linear, count: int) -> nn.Linear:
    return create_linear(functional.pad(linear.weight, (0, 0, 0, count)), functional.pad(linear.bias, (0, count)))


def _convert_siglip_layer(layer: Any) -> nn.Module:
    attention = layer.self_attn
    return FusedEncoderLayer(
        attention_norm=layer.layer_norm1,
        qkv=fuse_linears(attention.q_proj, attention.k_proj, attention.v_proj),
        out=attention.out_proj,
        head_count=attention.num_heads,
        mlp_norm=layer.layer_norm2,
        up=layer.mlp.fc1,
        activate=_select_activation(layer.mlp.activation_fn),
        down=layer.mlp.fc2,
    )


def _convert_internvl_layer(layer: Any) -> nn.Module:
    attention = layer.attention
    if not isinstance(attention.q_norm, nn.Identity):  # The 6B tower normalises across heads, which no kernel does.
        return layer
    return FusedEncoderLayer(
        attention_norm=layer.layernorm_before,
        qkv=fuse_linears(attention.q_proj, attention.k_proj, attention.v_proj),
        out=_scale_outputs(attention.projection_layer, layer.lambda_1),
        head_count=attention.num_heads,
        mlp_norm=layer.layernorm_after,
        up=layer.mlp.fc1,
        activate=_select_activation(layer.mlp.activation_fn),
        down=_scale_outputs(layer.mlp.fc2, layer.lambda_2),
    )


def _convert_qwen_layer(layer: Any, **mlp: Any) -> nn.Module:
    return FusedEncoderLayer(
        attention_norm=layer.norm1,
        qkv=layer.attn.qkv,
        out=layer.attn.proj,
        head_count=layer.attn.num_heads,
        mlp_norm=layer.norm2,
        **mlp,
    )


def _convert_qwen3_layer(layer: Any) -> nn.Module:
    mlp = layer.mlp
    return _convert_qwen_layer(layer, up=mlp.linear_fc1, activate=_select_activation(mlp.act_fn), down=mlp.linear_fc2)


def _convert_qwen2_5_layer(layer: Any) -> nn.Module:
    mlp = layer.mlp
    padding = -mlp.intermediate_size % _ALIGNMENT  # The published size is 3,420.
    gate_up = fuse_linears(_pad_outputs(mlp.gate_proj, padding), _pad_outputs(mlp.up_proj, padding))
    down = create_linear(functional.pad(mlp.down_proj.weight, (0, padding)), mlp.down_proj.bias)
    return _convert_qwen_layer(layer, up=gate_up, activate=_activate_swiglu, down=down)


_LAYER_CONVERTERS: dict[str, Callable[[Any], nn.Module]] = {
    "SiglipEncoderLayer": _convert_siglip_layer,
    "SmolVLMEncoderLayer": _convert_siglip_layer,
    "InternVLVisionLayer": _convert_internvl_layer,
    "Qwen3VLVisionBlock": _convert_qwen3_layer,
    "Qwen2_5_VLVisionBlock": _convert_qwen2_5_layer,
}
"""By the name of transformers' class."""
