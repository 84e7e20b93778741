"""A fake GPU machine on the CPU. Its engines accept only shapes within their profile, and use raw addresses."""

import ctypes
import json
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tests.fakes.gpu import FakeCudaDevice
from vadscore.engine.backends import cuda_runtime
from vadscore.engine.scoring import defaults
from vadscore.export import engines


class FakeGpuMachine:
    def __init__(self, trt):
        self.trt = trt
        self.gpu = FakeCudaDevice()
        self.name = "NVIDIA H100"
        self.capability = (9, 0)
        self.built_engines = []
        self.batch_sizes = []
        self.max_batch_size = 1000  # A larger batch runs out of memory. If negative, so does loading an engine.

    def build_engine(self, graph, engine, profile, typical_sizes, size_step):
        model = onnx.load(graph)
        limits = {}
        for graph_input in model.graph.input:
            declared = [size.dim_value or -1 for size in graph_input.type.tensor_type.shape.dim]
            limits[graph_input.name] = profile.get_shape_range(graph_input.name, declared, typical_sizes, size_step)
        engine.write_bytes(json.dumps([self.name, limits]).encode() + b"\n" + model.SerializeToString())
        self.built_engines.append(engine.name)

    def log_error(self, message):
        engines._get_logger(self.trt).log(self.trt.ILogger.Severity.ERROR, message)


class Runtime:
    def __init__(self, machine):
        self._machine = machine

    def deserialize_cuda_engine(self, plan):
        header, _, model = bytes(plan).partition(b"\n")
        name, limits = json.loads(header)
        if name != self._machine.name:
            return self._machine.log_error("The engine plan file is generated on an incompatible device")
        if self._machine.max_batch_size < 0:
            return self._machine.log_error("Error Code 2: OutOfMemory (Requested size was 17179869184 bytes.)")
        return ICudaEngine(self._machine, limits, model)


class ICudaEngine:
    def __init__(self, machine, limits, model):
        self._machine = machine
        self._limits = limits
        self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        self._names = [*limits, self._session.get_outputs()[0].name]

    @property
    def num_io_tensors(self):
        return len(self._names)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_dtype(self, name):
        return self._machine.trt.float32

    def create_execution_context(self, strategy):
        assert strategy == self._machine.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self._machine, self._limits, self._session)


class IExecutionContext:
    def __init__(self, machine, limits, session):
        self._machine = machine
        self._limits = limits
        self._session = session
        self._shapes = {}
        self._addresses = {}
        self._memory_bytes = 0
        types = {"tensor(float)": "f4", "tensor(int64)": "i8", "tensor(bool)": "?", "tensor(uint8)": "u1"}
        self._types = {graph_input.name: types[graph_input.type] for graph_input in session.get_inputs()}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        minimum, _, maximum = self._limits[name]
        return all(low <= size <= high for low, size, high in zip(minimum, shape, maximum, strict=True))

    def get_tensor_shape(self, name):
        zeros = {key: np.zeros(shape, self._types[key]) for key, shape in self._shapes.items()}
        return self._session.run([name], zeros)[0].shape

    def update_device_memory_size_for_shapes(self):
        return 256 * next(iter(self._shapes.values()))[0]

    def set_device_memory(self, memory, size):
        self._memory_bytes = size

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return memory % 64 == 0

    def execute_async_v3(self, stream_handle):
        assert stream_handle and self._memory_bytes >= self.update_device_memory_size_for_shapes()
        inputs = {name: self._view_buffer(name, shape, self._types[name]) for name, shape in self._shapes.items()}
        (output,) = self._session.run(None, inputs)
        if len(output) > self._machine.max_batch_size:
            return bool(self._machine.log_error("Error Code 1: Cuda Runtime (out of memory)"))
        self._view_buffer(self._session.get_outputs()[0].name, output.shape, "f4")[...] = output
        self._machine.batch_sizes.append(len(output))
        return True

    def _view_buffer(self, name, shape, dtype):
        memory = (ctypes.c_char * int(np.prod(shape) * np.dtype(dtype).itemsize)).from_address(
            self._addresses.pop(name)
        )
        return np.frombuffer(memory, dtype).reshape(shape)


@contextmanager
def use_fake_gpu_machine(trt):
    """Make the device `cuda` run on the CPU, and the module `trt` replace `tensorrt`."""
    machine = FakeGpuMachine(trt)
    gpu = machine.gpu
    stream = SimpleNamespace(cuda_stream=1, wait_stream=lambda other: None, synchronize=lambda: None)
    cuda_functions = {
        "get_device_name": lambda device: machine.name,
        "get_device_capability": lambda device: machine.capability,
        "Stream": lambda device, priority: stream,
        "current_stream": lambda device: stream,
    }
    with ExitStack() as patches:
        patches.enter_context(pytest.MonkeyPatch.context()).setitem(sys.modules, "tensorrt", trt)
        patches.enter_context(mock.patch.multiple(torch.cuda, **cuda_functions))
        patches.enter_context(mock.patch.object(defaults, "count_gpus", lambda: 1))
        patches.enter_context(
            mock.patch("vadscore.models.devices.upload", lambda array, device: torch.as_tensor(array))
        )
        patches.enter_context(mock.patch.object(cuda_runtime, "CudaDevice", lambda device: gpu))
        patches.enter_context(
            mock.patch.multiple(engines, build_engine=machine.build_engine, _get_runtime=lambda trt: Runtime(machine))
        )
        yield machine
