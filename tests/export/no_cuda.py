"""Fake CUDA libraries whose calls succeed and do nothing, built with the C compiler.

On them, ONNX Runtime's real CUDA provider assigns nodes to kernels and validates each kernel's inputs. Run as a
script, this module loads the graphs in its arguments and prints a JSON report.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

IMPLEMENTED_FUNCTIONS = """
#include <stdlib.h>
#include <string.h>
int cudaMalloc(void **at, size_t size) { *at = calloc(size + 1, 1); return 0; }
int cudaMallocHost(void **at, size_t size) { return cudaMalloc(at, size); }
int cudaMemcpy(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaMemGetInfo(size_t *left, size_t *all) { *left = *all = 1L << 36; return 0; }
int cudaGetDeviceProperties(int *fields) {
    for (int at = 72; at < 200; at++) fields[at] = 1024;
    fields[77] = 32, fields[90] = 9, fields[91] = 0;  /* the warp's size, and compute capability 9.0 */
    return 0;
}
int cudnnCreate(void **handle) { return cudaMalloc(handle, 1); }
int cublasCreate_v2(void **handle) { return cudaMalloc(handle, 1); }
long cudnnGetVersion() { return 91300; }
"""


def build_fake_environment(directory):
    """Build the libraries in `directory`, and return an environment in which they replace NVIDIA's."""
    provider = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    command = ["readelf", "--wide", "--dynamic", "--dyn-syms", provider]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    calls = set(re.findall(r" UND (_*cu\w+)", symbols))
    calls |= {name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())}  # by dlsym
    stubs = (f"long {name}() {{ return 0; }}\n" for name in sorted(calls) if f" {name}(" not in IMPLEMENTED_FUNCTIONS)
    (directory / "cuda.c").write_text(IMPLEMENTED_FUNCTIONS + "".join(stubs))
    subprocess.run(["cc", "-w", "-shared", "-fPIC", "-o", directory / "cuda.so", directory / "cuda.c"], check=True)
    for name in {"libcudnn.so.9", "libcudnn.so", *re.findall(r"\[(libcu[^]]+)]", symbols)}:
        (directory / name).symlink_to("cuda.so")
    return os.environ | {"LD_LIBRARY_PATH": str(directory)}


def _inspect_graph(graph):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(graph, options, [("CUDAExecutionProvider", json.loads(sys.argv[1]))])
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == "CPUExecutionProvider")
    return {
        "on_cpu": sorted({node.op_type for part in parts for node in part.get_nodes()}),
        "tf32": session.get_provider_options()["CUDAExecutionProvider"]["use_tf32"],
        "output": None
        if graph.endswith("vision.onnx")
        else _run_session(session),  # A convolution needs the real cuDNN.
    }


def _run_session(session):
    sizes = {"batch": 2, "visual_tokens": 5, "tokens": 17, "branch_tokens": 7}
    types = {"bfloat16": (16, "u2"), "float16": (10, "f2"), "float": (1, "f4"), "int64": (7, "i8"), "bool": (9, "?")}
    types["uint8"] = 2, "u1"
    binding = session.io_binding()
    arrays = []
    for value_info in session.get_inputs():
        number, dtype = types[value_info.type[len("tensor(") : -1]]
        arrays.append(
            np.zeros([size if isinstance(size, int) else sizes.get(size, 4) for size in value_info.shape], dtype)
        )
        binding.bind_input(value_info.name, "cuda", 0, number, arrays[-1].shape, arrays[-1].ctypes.data)
    binding.bind_output(session.get_outputs()[0].name, "cuda", 0)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    output = binding.get_outputs_as_ortvaluevector()[0]
    output.__dlpack__()
    return [output.device_name().lower(), output.shape()[0]]


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(1)
    print(json.dumps({graph: _inspect_graph(graph) for graph in sys.argv[2:]}))
