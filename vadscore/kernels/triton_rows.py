# mypy: allow-untyped-defs
"""Triton kernels for the memory-bound steps between a transformer's matrix products.

Each program handles one token's row, so a row is read once, and its FP8 scale depends on that row alone. All inputs
are contiguous, and all arithmetic is float32. No kernel is specialised on the row count, so new batch sizes, frame
sizes and questions compile nothing.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

Rows = tuple[Tensor, Tensor | None]
"""Values [rows, width], and their float32 scales [rows, 1] if the values are FP8."""

_FP8_MAX = tl.constexpr(448.0)
_MIN_MAGNITUDE = tl.constexpr(1e-12)


def add_and_normalise(
    hidden: Tensor,
    norm: nn.LayerNorm | nn.RMSNorm,
    residual: Tensor | None = None,
    next_bias: Tensor | None = None,
    quantise: bool = False,
) -> Rows:
    """Add `residual` to `hidden` [rows, width] in place, and return `norm(hidden)`.

    `next_bias` [width] is added to `hidden` afterwards, so that the next product can accumulate into it without a bias.
    It requires `residual`.
    """
    row_count, width = hidden.shape
    output, scales = _allocate_rows(hidden, row_count, width, quantise)
    block_size = triton.next_power_of_2(width)
    _add_and_normalise[(row_count,)](
        hidden,
        residual,
        next_bias,
        norm.weight,
        getattr(norm, "bias", None),
        output,
        scales,
        norm.eps,
        width,
        isinstance(norm, nn.LayerNorm),
        block_size,
        num_warps=_count_warps(block_size),
    )
    return output, scales


def apply_swiglu(gate_up: Tensor, quantise: bool = False) -> Rows:
    """Return `silu(gate) * up`, where `gate_up` [rows, 2 × width] holds both side by side."""
    row_count = len(gate_up)
    width = gate_up.shape[1] // 2
    output, scales = _allocate_rows(gate_up, row_count, width, quantise)
    # Two blocks cover widths such as 12,288 exactly. One would leave a quarter of its lanes masked.
    first_size = triton.next_power_of_2(width) // 2
    second_size = triton.next_power_of_2(width - first_size)
    warp_count = _count_warps(first_size)
    _apply_swiglu[(row_count,)](gate_up, output, scales, width, first_size, second_size, num_warps=warp_count)
    return output, scales


def gather_rows(source: Tensor, row_indices: Tensor, quantise: bool = False) -> Rows:
    """Return `source[row_indices]`, where `source` is [rows, width]."""
    width = source.shape[1]
    output, scales = _allocate_rows(source, len(row_indices), width, quantise)
    block_size = triton.next_power_of_2(width)
    warp_count = _count_warps(block_size)
    _gather_rows[(len(row_indices),)](source, row_indices, output, scales, width, block_size, num_warps=warp_count)
    return output, scales


def rotate_heads(
    qkv: Tensor,
    output: Tensor,
    cos: Tensor,
    sin: Tensor,
    head_count: int,
    row_indices: Tensor | None = None,
    norms: tuple[nn.RMSNorm, nn.RMSNorm] | None = None,
) -> None:
    """Normalise and rotate the queries and keys of `qkv` [rows, heads × head size], and copy its values.

    Args:
        qkv: Query, key and value heads side by side.
        output: [batch, tokens, heads, head size]. It may be a view of `qkv` if `row_indices` is None.
        cos: The rotary table, [tokens, head size / 2].
        sin: Likewise.
        head_count: The number of query heads.
        row_indices: For each row, its index among `output`'s batch × tokens rows. Default: its own index.
        norms: The norms of a query head and of a key head.
    """
    _, token_count, total_head_count, head_size = output.shape
    kv_head_count = (total_head_count - head_count) // 2
    _rotate_heads[(len(qkv),)](
        qkv,
        output,
        cos,
        sin,
        row_indices,
        norms[0].weight if norms else None,
        norms[1].weight if norms else None,
        norms[0].eps if norms else 0.0,
        token_count,
        head_count,
        kv_head_count,
        head_size // 2,
        triton.next_power_of_2(head_count),
        triton.next_power_of_2(kv_head_count),
        triton.next_power_of_2(head_size // 2),
        qkv.data_ptr() != output.data_ptr(),
    )


def _allocate_rows(like: Tensor, row_count: int, width: int, quantise: bool) -> Rows:
    if not quantise:
        return like.new_empty((row_count, width)), None
    values = like.new_empty((row_count, width), dtype=torch.float8_e4m3fn)
    return values, like.new_empty((row_count, 1), dtype=torch.float32)


def _count_warps(block_size: int) -> int:
    """Return the warp count at which a thread holds 16 values."""
    return min(max(block_size // 512, 1), 32)


@triton.jit
def _load_float32(pointers, mask):
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def _store_scale(scales, row, magnitude):
    """Store the FP8 scale of a row whose largest absolute value is `magnitude`, and return its reciprocal."""
    scale = tl.maximum(magnitude, _MIN_MAGNITUDE) / _FP8_MAX
    tl.store(scales + row, scale)
    return 1.0 / scale


@triton.jit
def _add_and_normalise(
    hidden,
    residual,
    next_bias,
    weight,
    bias,
    output,
    scales,
    epsilon,
    width: tl.constexpr,
    subtract_mean: tl.constexpr,
    block_size: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, block_size)
    mask = columns < width
    offsets = row * width + columns
    values = _load_float32(hidden + offsets, mask)
    if residual is not None:
        values += _load_float32(residual + offsets, mask)
        if next_bias is not None:
            tl.store(hidden + offsets, values + _load_float32(next_bias + columns, mask), mask)
        else:
            tl.store(hidden + offsets, values, mask)
    if subtract_mean:
        values = tl.where(mask, values - tl.sum(values) / width, 0.0)
    values *= tl.rsqrt(tl.sum(values * values) / width + epsilon)
    values *= _load_float32(weight + columns, mask)
    if bias is not None:
        values += _load_float32(bias + columns, mask)
    if scales is not None:
        values *= _store_scale(scales, row, tl.max(tl.abs(values)))
    tl.store(output + offsets, values.to(output.dtype.element_ty), mask)


@triton.jit
def _load_swiglu(gate_row, columns, width: tl.constexpr):
    gate = _load_float32(gate_row + columns, columns < width)
    return gate * tl.sigmoid(gate) * _load_float32(gate_row + width + columns, columns < width)


@triton.jit
def _apply_swiglu(gate_up, output, scales, width: tl.constexpr, first_size: tl.constexpr, second_size: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    first_columns = tl.arange(0, first_size)
    second_columns = first_size + tl.arange(0, second_size)
    first = _load_swiglu(gate_up + row * 2 * width, first_columns, width)
    second = _load_swiglu(gate_up + row * 2 * width, second_columns, width)
    if scales is not None:
        inverse_scale = _store_scale(scales, row, tl.maximum(tl.max(tl.abs(first)), tl.max(tl.abs(second))))
        first *= inverse_scale
        second *= inverse_scale
    tl.store(output + row * width + first_columns, first.to(output.dtype.element_ty))
    tl.store(output + row * width + second_columns, second.to(output.dtype.element_ty), second_columns < width)


@triton.jit
def _gather_rows(source, row_indices, output, scales, width: tl.constexpr, block_size: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, block_size)
    values = _load_float32(source + tl.load(row_indices + row) * width + columns, columns < width)
    if scales is not None:
        values *= _store_scale(scales, row, tl.max(tl.abs(values)))
    tl.store(output + row * width + columns, values.to(output.dtype.element_ty), columns < width)


@triton.jit
def _rotate_block(
    source,
    target,
    cos,
    sin,
    weight,
    epsilon,
    head_count: tl.constexpr,
    half_size: tl.constexpr,
    head_block: tl.constexpr,
    half_block: tl.constexpr,
):
    """Process `head_count` adjacent heads of one token. `cos` and `sin` point at that token's row."""
    heads = tl.arange(0, head_block)[:, None]
    columns = tl.arange(0, half_block)[None, :]
    column_mask = columns < half_size
    mask = (heads < head_count) & column_mask
    offsets = heads * 2 * half_size + columns
    first = _load_float32(source + offsets, mask)
    second = _load_float32(source + offsets + half_size, mask)
    if weight is not None:
        inverse_rms = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * half_size) + epsilon)[:, None]
        first *= inverse_rms * _load_float32(weight + columns, column_mask)
        second *= inverse_rms * _load_float32(weight + half_size + columns, column_mask)
    cosines = _load_float32(cos + columns, column_mask)
    sines = _load_float32(sin + columns, column_mask)
    tl.store(target + offsets, first * cosines - second * sines, mask)
    tl.store(target + offsets + half_size, second * cosines + first * sines, mask)


@triton.jit(do_not_specialize=["token_count"])
def _rotate_heads(
    qkv,
    output,
    cos,
    sin,
    row_indices,
    query_weight,
    key_weight,
    epsilon,
    token_count,
    head_count: tl.constexpr,
    kv_head_count: tl.constexpr,
    half_size: tl.constexpr,
    head_block: tl.constexpr,
    kv_head_block: tl.constexpr,
    half_block: tl.constexpr,
    copy_values: tl.constexpr,
):
    query_width: tl.constexpr = head_count * 2 * half_size
    key_width: tl.constexpr = kv_head_count * 2 * half_size
    row = tl.program_id(0).to(tl.int64)
    source = qkv + row * (query_width + 2 * key_width)
    if row_indices is not None:
        row = tl.load(row_indices + row)
    target = output + row * (query_width + 2 * key_width)
    table_offset = (row.to(tl.int32) % token_count) * half_size
    cos += table_offset
    sin += table_offset
    _rotate_block(source, target, cos, sin, query_weight, epsilon, head_count, half_size, head_block, half_block)
    source += query_width
    target += query_width
    _rotate_block(source, target, cos, sin, key_weight, epsilon, kv_head_count, half_size, kv_head_block, half_block)
    if copy_values:
        columns = tl.arange(0, kv_head_block * 2 * half_block)
        mask = columns < key_width
        tl.store(target + key_width + columns, tl.load(source + key_width + columns, mask), mask)
