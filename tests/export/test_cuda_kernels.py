import json
import subprocess
import sys

import pytest

from tests.export import no_cuda
from tests.export.tiny_graphs import EXPORTS, get_tiny_graphs
from vadscore.engine.backends.onnx_cuda import PROVIDER_OPTIONS
from vadscore.engine.scoring.defaults import SUPPORTED_PRECISIONS
from vadscore.export.directory import get_graph_directory
from vadscore.models.checkpoint import find_checkpoint

SHAPE_ARITHMETIC = {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Greater",
    "Concat",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Gather",
}


@pytest.mark.skipif(sys.platform != "linux", reason="builds shared libraries for Linux")
def test_cuda_provider_exported_graphs_has_kernel_for_every_node(tiny_siglip, tmp_path):
    exports = [export for export in EXPORTS if export[1] in SUPPORTED_PRECISIONS["onnx", "cuda"]]
    assert {precision for _, precision in exports} == set(SUPPORTED_PRECISIONS["onnx", "cuda"])
    graphs = [str(path) for export in exports for path in get_tiny_graphs(*export).glob("*.onnx")]
    dual_encoder = find_checkpoint(tiny_siglip)
    graphs += [
        str(get_graph_directory(dual_encoder, precision) / "image.onnx")
        for precision in SUPPORTED_PRECISIONS["onnx", "cuda"]
    ]
    command = [sys.executable, no_cuda.__file__, json.dumps(PROVIDER_OPTIONS), *graphs]
    result = subprocess.run(command, env=no_cuda.build_fake_environment(tmp_path), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert "CUDA kernel not actual" not in result.stderr
    assert "[I:onnxruntime" in result.stderr, "the log must be on"
    for graph in graphs:
        report = json.loads(result.stdout)[graph]
        assert report["tf32"] == "0"
        assert report["output"] == ["cuda", 2] or graph.endswith("vision.onnx")
        assert set(report["on_cpu"]) <= SHAPE_ARITHMETIC
