import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from vadscore.engine.scoring import defaults
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import VadscoreError
from vadscore.models.checkpoint import SMALL_MODEL, Checkpoint, find_checkpoint

MODEL = Checkpoint("model", "revision", Path("nowhere"), "smolvlm", 1)


@pytest.fixture
def resolve_config(monkeypatch):
    def resolve(gpu=None, exported=None, model_type="smolvlm", quantised=False, name="model", **options):
        """`gpu` is a compute capability."""
        monkeypatch.setattr(defaults, "count_gpus", lambda: int(gpu is not None))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: gpu)
        model = replace(MODEL, name=name, exported_precision=exported, model_type=model_type, is_quantised=quantised)
        config = defaults.resolve_runtime_config(Settings(model, **options))
        return f"{config.backend} {config.precision} {config.device}"

    return resolve


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "onnx fp32 cpu"),
        ({"model_type": "siglip"}, "onnx int8 cpu"),
        ({"model_type": "siglip", "backend": "torch"}, "torch fp32 cpu"),
        ({"model_type": "siglip", "gpu": (9, 0)}, "torch bf16 cuda"),
        ({"gpu": (9, 0)}, "torch bf16 cuda"),
        ({"gpu": (7, 5)}, "torch fp16 cuda"),
        ({"gpu": (9, 0), "device": "cpu"}, "onnx fp32 cpu"),
        ({"gpu": (9, 0), "precision": "int8"}, "onnx int8 cpu"),
        ({"gpu": (9, 0), "backend": "tensorrt"}, "tensorrt bf16 cuda"),
        ({"gpu": (9, 0), "exported": "fp16"}, "onnx fp16 cuda"),
        ({"gpu": (9, 0), "exported": "fp8"}, "tensorrt fp8 cuda"),
        ({"gpu": (9, 0), "exported": "int8"}, "onnx int8 cpu"),
        ({"model_type": "gemma3"}, "transformers fp32 cpu"),
        ({"gpu": (9, 0), "quantised": True}, "transformers bf16 cuda"),
    ],
)
def test_resolve_runtime_config_fills_in_defaults(resolve_config, options, expected):
    assert resolve_config(**options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tensorrt"}, "needs an NVIDIA GPU.*nvidia-smi.*driver"),
        ({"device": "cuda"}, "sees 0 GPUs.*driver.*--device cpu"),
        ({"gpu": (9, 0), "device": "cuda:1"}, "sees 1 GPUs"),
        ({"gpu": (9, 0), "name": SMALL_MODEL, "precision": "fp8"}, "changes the ranking"),
        ({"exported": "bf16"}, "bf16 needs onnx on cuda"),
        ({"exported": "fp32", "precision": "int8"}, "export again for int8"),
        ({"exported": "fp32", "backend": "torch"}, "holds graphs and no checkpoint"),
        ({"gpu": (9, 0), "backend": "onnx", "precision": "fp8"}, "fp8 needs torch on cuda, tensorrt on cuda"),
        ({"gpu": (7, 5), "exported": "bf16"}, "no bfloat16.*fp16"),
        ({"model_type": "gemma3", "backend": "onnx"}, "only the transformers backend"),
        ({"quantised": True, "backend": "torch"}, "quantised already, which only the transformers backend"),
    ],
)
def test_resolve_runtime_config_invalid_combination_names_remedy(resolve_config, options, message):
    with pytest.raises(VadscoreError, match=message):
        resolve_config(**options)


def test_find_checkpoint_quantised_config_has_no_graphs(tiny_model, tmp_path):
    config = shutil.copytree(tiny_model, tmp_path / "awq") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "awq"}}))
    assert find_checkpoint(tiny_model).has_graphs and not find_checkpoint(config.parent).has_graphs
