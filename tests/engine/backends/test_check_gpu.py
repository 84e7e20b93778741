"""The first-run check on a real GPU, for both kinds of model on every backend."""

import pytest

from tests.engine.backends.windows import skip_unless_gpu_supports
from vadscore import Scorer
from vadscore.engine.scoring.check import require_agreement
from vadscore.models.shapes import random_checkpoint

pytestmark = pytest.mark.gpu

CONFIGURATIONS = [
    *(("tiny-siglip", "torch", precision) for precision in ("bf16", "fp16", "fp32")),
    *(("tiny-siglip", backend, "bf16") for backend in ("transformers", "onnx", "tensorrt")),
    *(("tiny-qwen3_vl", "torch", precision) for precision in ("bf16", "fp8")),
    *(("tiny-smolvlm", backend, "fp16") for backend in ("onnx", "tensorrt")),
]


@pytest.mark.parametrize(("shape", "backend", "precision"), CONFIGURATIONS)
def test_require_agreement_correct_backend_passes_without_fallback(shape, backend, precision, caplog):
    skip_unless_gpu_supports(precision)
    scorer = Scorer(random_checkpoint(shape), backend=backend, precision=precision, device="cuda")
    assert require_agreement(scorer.model) <= 1
    assert "could not be" not in caplog.text
