"""An export's peak memory above ONNX's 2 GB limit, and its time on a deep model. Run with `pytest -s`."""

import subprocess
import sys

import torch
import transformers

from tests.tiny import write_smolvlm
from vadscore.export import graphs
from vadscore.models.checkpoint import find_checkpoint

# The peak that the system reports for a child begins at its parent's, so the child reads its own.
EXPORT_SCRIPT = """
import re, sys
from vadscore.engine.exporting import export
export(*sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_resized_checkpoint(directory, tower_layers, **decoder):
    config = transformers.AutoConfig.from_pretrained(write_smolvlm(directory))
    config.vision_config.num_hidden_layers = tower_layers
    config.text_config.update(decoder)
    torch.manual_seed(0)
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(directory)
    return directory


def test_export_above_2_gb_peak_memory(monkeypatch, tmp_path):
    """Three layers as wide as an 8B model's."""
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    decoder_sizes = {
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }
    model = write_resized_checkpoint(
        tmp_path / "model", 1, num_hidden_layers=3, head_dim=128, initializer_range=0.02, **decoder_sizes
    )
    size = sum(path.stat().st_size for path in model.glob("*.safetensors"))
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", EXPORT_SCRIPT, model, tmp_path / "out"]))
    print(f"\ncheckpoint {size / 1e9:.2f} GB, peak {peak / 1e9:.2f} GB: {peak / size:.2f} times")
    assert (tmp_path / "out" / "language.onnx.data").stat().st_size > 1 << 31
    check = f"import vadscore; vadscore.Scorer({str(tmp_path / 'out')!r}, device='cpu').backend"
    subprocess.run([sys.executable, "-c", check], check=True)
    assert peak <= 2 * size


def test_write_graphs_smolvlm2_depth_time(benchmark, tmp_path):
    checkpoint = find_checkpoint(write_resized_checkpoint(tmp_path, 12, num_hidden_layers=30))
    benchmark.pedantic(graphs.write_graphs, (checkpoint, "fp32", tmp_path), rounds=1)
