"""A model's matrix operations, and a device's sustained rate of them."""

import platform
import re
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vadscore.bench.latency.results import Throughput
from vadscore.engine.generative.prompts import Prompt
from vadscore.engine.video import windows
from vadscore.kernels.threads import resolve_thread_count
from vadscore.models.checkpoint import Checkpoint
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip


def compute_flop_rate(checkpoint: Checkpoint, prompt: windows.Prompt, throughput: Throughput) -> float:
    frame_flops, unit_flops = count_flops(checkpoint, prompt)
    return (frame_flops * throughput.encoded_frames + unit_flops * throughput.scored_units) / throughput.seconds


def count_flops(checkpoint: Checkpoint, prompt: windows.Prompt) -> tuple[float, float]:
    """Return the matrix operations of one frame in the tower, and of one unit in the decoder. No weights are loaded."""
    if isinstance(prompt, Prompt):
        return _count_generative_flops(checkpoint, prompt)
    tower = Siglip(checkpoint.directory).vision
    token_count = count_tokens(checkpoint, prompt)
    layer_columns = 4 * tower.hidden_size + 2 * tower.intermediate_size + 2 * token_count
    return 2 * token_count * tower.hidden_size * (tower.num_hidden_layers * layer_columns + 3 * tower.patch_size**2), 0


def count_tokens(checkpoint: Checkpoint, prompt: windows.Prompt) -> int:
    """Return the tokens of one unit: a generative model's whole tree, or a dual encoder's patches."""
    if isinstance(prompt, Prompt):
        return len(prompt.tree.tokens)
    tower = Siglip(checkpoint.directory).vision
    return (tower.image_size // tower.patch_size) ** 2


def measure_matrix_rate(device: str, precision: str, seconds: float) -> tuple[float, str]:
    """Return the operations a second on a large product of random matrices, and their type: float32 on a CPU."""
    if device == "cpu":
        square = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
        matmuls: list[Callable[[], object]] = [partial(np.matmul, square, square)]
        if find_spec("torch"):  # It ships another BLAS library, and which is faster depends on the processor.
            import torch

            matmuls.append(partial(torch.mm, *[torch.from_numpy(square)] * 2))
        rates = [_measure_sustained_rate(matmul, len(square), seconds / 2, lambda: None) for matmul in matmuls]
        return max(rates), "float32"
    import torch

    from vadscore.models.devices import disable_tf32, explain_out_of_memory

    with explain_out_of_memory("a matrix product", device), torch.cuda.device(device), disable_tf32():
        rate = _measure_sustained_rate(_create_gpu_matmul(device, precision), 8192, seconds, torch.cuda.synchronize)
        torch.cuda.empty_cache()
    return rate, "float8" if precision == "fp8" else PRECISIONS[precision].dtype


def get_device_name(device: str) -> str:
    if device != "cpu":
        import torch

        return torch.cuda.get_device_name(device)
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    return f"{match[1] if match else platform.processor() or platform.machine()}, {resolve_thread_count()} cores"


def _count_generative_flops(checkpoint: Checkpoint, prompt: Prompt) -> tuple[float, float]:
    import torch
    from torch.utils.flop_counter import FlopCounterMode
    from transformers import AutoModelForImageTextToText

    from vadscore.models.decoder import Decoder

    family = checkpoint.family
    tree = prompt.tree
    with torch.device("meta"):
        stock = AutoModelForImageTextToText.from_config(
            deepcopy(family.config), dtype=torch.float32, attn_implementation="sdpa", trust_remote_code=False
        ).requires_grad_(False)
    vision = family.vision(stock).to("meta").eval()
    decoder = Decoder(stock, family)
    frame_count = len(prompt.layout.offsets)
    group_size = prompt.sampling.group_size
    shape = frame_count // group_size, group_size, *prompt.sampling.sizes[-1], 3
    with FlopCounterMode(display=False) as vision_counter:
        visual = vision(torch.empty(shape, dtype=torch.uint8, device="meta")).flatten(0, 1)[None]
    with FlopCounterMode(display=False) as language_counter:
        decoder(visual, *(torch.as_tensor(array).to("meta") for array in tree.inputs.values()))
    # The counter takes the prefix's attention as a full square, of which a causal kernel computes half.
    prefix_length = len(tree.tokens) - len(tree.parents)
    width = decoder.get_parameter("layers.0.out.weight").shape[1]
    masked_flops = (len(decoder.layers) - 1) * 2 * prefix_length**2 * width
    return vision_counter.get_total_flops() / frame_count, language_counter.get_total_flops() - masked_flops


def _create_gpu_matmul(device: str, precision: str) -> Callable[[], object]:
    import torch

    from vadscore.models import fp8

    square = torch.randn(8192, 8192, device=device, dtype=getattr(torch, PRECISIONS[precision].dtype))
    if precision != "fp8":
        return partial(torch.mm, square, square.T)
    fp8.require_fp8(device)
    rows, scales = fp8.quantise_rows(square)
    return partial(fp8.select_scaled_matmul(device), rows, scales, rows, scales)


def _measure_sustained_rate(
    matmul: Callable[[], object], side: int, seconds: float, synchronize: Callable[[], None]
) -> float:
    matmul()
    synchronize()
    start_time = time.perf_counter()
    count = 0
    while not count or time.perf_counter() - start_time < seconds:
        for _ in range(8):
            matmul()
        synchronize()
        count += 8
    return count * 2 * side**3 / (time.perf_counter() - start_time)
