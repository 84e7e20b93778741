# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The transformer layers of SigLIP's int8 graph, for x86-64 CPUs with AVX2 and FMA but no VNNI.

The whole module is compiled for AVX2, so check for AVX2 before importing it.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport INFINITY, M_LOG2E, M_PI, sqrt, sqrtf
from libc.stdint cimport INT16_MAX, int8_t, int32_t, uint8_t, uintptr_t
from libc.string cimport memcpy

import numpy as np

include "_avx2.pxi"
include "_int8_matmul.pxi"
include "_attention.pxi"

cdef extern from "cpuid.h":
    int __get_cpuid_count(unsigned leaf, unsigned subleaf, unsigned *eax, unsigned *ebx, unsigned *ecx, unsigned *edx)


def read_cpuid(unsigned leaf, unsigned subleaf):
    """Return the registers of the CPUID instruction by name. They are 0 for a leaf that the CPU lacks."""
    cdef unsigned eax = 0, ebx = 0, ecx = 0, edx = 0
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx)
    return {"eax": eax, "ebx": ebx, "ecx": ecx, "edx": edx}


@cython.final
cdef class LayerNorm:
    cdef const float[::1] weight, bias
    cdef float epsilon

    def __init__(self, const float[::1] weight, const float[::1] bias, float epsilon):
        if weight.shape[0] != bias.shape[0]:
            raise ValueError(f"weight and bias must have the same length, got {len(weight), len(bias)}")
        self.weight = weight
        self.bias = bias
        self.epsilon = epsilon

    cdef void normalise_row(self, const float *values, float *output) noexcept nogil:
        cdef Py_ssize_t index, width = self.weight.shape[0]
        cdef Floats centred, mean, factor, weight, total = broadcast_f32(0)
        for index in range(width // LANES):
            total = add_f32(total, load_f32(&values[index * LANES]))
        mean = broadcast_f32(reduce_sum(total) / width)
        total = broadcast_f32(0)
        for index in range(width // LANES):
            centred = subtract_f32(load_f32(&values[index * LANES]), mean)
            total = multiply_add_f32(centred, centred, total)
        factor = broadcast_f32(1 / sqrt(reduce_sum(total) / width + self.epsilon))
        for index in range(width // LANES):
            centred = multiply_f32(subtract_f32(load_f32(&values[index * LANES]), mean), factor)
            weight = load_f32(&self.weight[index * LANES])
            store_f32(&output[index * LANES], multiply_add_f32(centred, weight, load_f32(&self.bias[index * LANES])))


cdef float apply_gelu(const float *values, Py_ssize_t count, float *output) noexcept nogil:
    """Write the tanh approximation of GELU, as `x / (1 + exp(-2u))`, to `output`, and return its maximum."""
    cdef float linear = -2 * sqrt(2 / M_PI) * M_LOG2E
    cdef Floats x, exponent, maximum = broadcast_f32(0)
    cdef Py_ssize_t index
    for index in range(count // LANES):
        x = load_f32(&values[index * LANES])
        exponent = multiply_add_f32(multiply_f32(x, x), broadcast_f32(0.044715 * linear), broadcast_f32(linear))
        x = divide_f32(x, add_f32(broadcast_f32(1), exp2(multiply_f32(x, exponent))))
        store_f32(&output[index * LANES], x)
        maximum = max_f32(maximum, x)
    return reduce_max(maximum)


@cython.final
cdef class Workspace:
    """The intermediate activations of one call of `Encoder.run`."""

    cdef Py_ssize_t token_count
    cdef Inputs inputs
    cdef float *row
    cdef float *projections  # the queries, keys and values, or the MLP's inner activations
    cdef Attention attention
    cdef list memory

    def __init__(self, Py_ssize_t token_count, Layer layer not None):
        cdef Py_ssize_t width = layer.query.input_count
        cdef Py_ssize_t max_width = max(3 * width, layer.fc1.output_count)
        cdef Py_ssize_t float_count = round_up(token_count, TILE_ROWS) * max_width + PANEL_COLUMNS
        self.token_count = token_count
        self.attention = Attention(token_count, layer.head_count, width // layer.head_count)
        self.memory = [
            allocate_inputs(token_count, max_width, &self.inputs),
            allocate_aligned(max_width * sizeof(float), &self.row),
            allocate_aligned(float_count * sizeof(float), &self.projections),
        ]


@cython.final
cdef class Layer:
    """A pre-norm transformer layer. `norms` are those before the attention and the MLP. `linears` are the query, key,
    value and output projections, then the MLP's two. The input of the last has a scale per token, of at least
    `min_gelu_scale`; every other input has a scale of 1."""

    cdef LayerNorm attention_norm, mlp_norm
    cdef Linear query, key, value, output, fc1, fc2
    cdef Py_ssize_t head_count
    cdef float min_gelu_scale
    cdef tuple sizes

    def __init__(self, norms, linears, Py_ssize_t head_count, float min_gelu_scale):
        self.attention_norm, self.mlp_norm = norms
        self.query, self.key, self.value, self.output, self.fc1, self.fc2 = linears
        self.head_count = head_count
        self.min_gelu_scale = min_gelu_scale
        width = self.query.input_count
        inner_width = self.fc1.output_count
        self.sizes = width, inner_width, head_count
        shapes = [((<Linear?>linear).input_count, (<Linear>linear).output_count) for linear in linears]
        if (
            shapes != [(width, width)] * 4 + [(width, inner_width), (inner_width, width)]
            or not 0 < self.attention_norm.weight.shape[0] == self.mlp_norm.weight.shape[0] == width
            or not 0 < inner_width
            or head_count < 1
            or width % head_count
        ):
            raise ValueError(f"norms, head_count {head_count} and weight shapes {shapes} are inconsistent")

    cdef void add_attention(self, float *hidden, Workspace workspace) noexcept nogil:
        cdef Py_ssize_t row, token_count = workspace.token_count, width = self.query.input_count
        cdef float *queries = workspace.projections
        cdef float *keys = queries + round_up(token_count, TILE_ROWS) * width
        cdef float *values = keys + round_up(token_count, TILE_ROWS) * width
        for row in range(token_count):
            self.attention_norm.normalise_row(&hidden[row * width], workspace.row)
            self.query.quantise_row(workspace.row, 1, row, workspace.inputs)
        self.query.multiply(workspace.inputs, token_count, queries, False)
        self.key.multiply(workspace.inputs, token_count, keys, False)
        self.value.multiply(workspace.inputs, token_count, values, False)
        workspace.attention.attend(queries, keys, values)
        for row in range(token_count):
            self.output.quantise_row(&queries[row * width], 1, row, workspace.inputs)
        self.output.multiply(workspace.inputs, token_count, hidden, True)

    cdef void add_mlp(self, float *hidden, Workspace workspace) noexcept nogil:
        cdef Py_ssize_t row, token_count = workspace.token_count
        cdef Py_ssize_t width = self.fc1.input_count, inner_width = self.fc1.output_count
        cdef float maximum, scale
        for row in range(token_count):
            self.mlp_norm.normalise_row(&hidden[row * width], workspace.row)
            self.fc1.quantise_row(workspace.row, 1, row, workspace.inputs)
        self.fc1.multiply(workspace.inputs, token_count, workspace.projections, False)
        for row in range(token_count):
            maximum = apply_gelu(&workspace.projections[row * inner_width], inner_width, workspace.row)
            scale = max(maximum / (255 - self.fc2.zero_point), self.min_gelu_scale)
            self.fc2.quantise_row(workspace.row, scale, row, workspace.inputs)
        self.fc2.multiply(workspace.inputs, token_count, hidden, True)


@cython.final
cdef class Encoder:
    """A sequence of layers of equal sizes. Several threads may call `run` at once."""

    cdef tuple layers
    cdef Layer first_layer
    cdef list idle_workspaces

    def __init__(self, layers):
        self.layers = tuple(layers)
        self.first_layer = self.layers[0]
        self.idle_workspaces = []
        if len(sizes := {(<Layer?>layer).sizes for layer in self.layers}) > 1:
            raise ValueError(f"layers must have equal sizes, got {sorted(sizes)}")

    def run(self, float[:, ::1] hidden):
        """Apply the layers to `hidden` [tokens, width] in place, releasing the GIL once for all of them."""
        cdef Py_ssize_t index, layer_count = len(self.layers), width = self.first_layer.query.input_count
        if not hidden.shape[0] or hidden.shape[1] != width:
            raise ValueError(f"hidden must be [tokens, {width}], got {hidden.shape[0], hidden.shape[1]}")
        cdef Workspace workspace = self.idle_workspaces.pop() if self.idle_workspaces else None
        if workspace is None or workspace.token_count != hidden.shape[0]:
            workspace = Workspace(hidden.shape[0], self.first_layer)
        cdef PyObject **layers = PySequence_Fast_ITEMS(self.layers)
        with nogil:
            for index in range(layer_count):
                (<Layer>layers[index]).add_attention(&hidden[0, 0], workspace)
                (<Layer>layers[index]).add_mlp(&hidden[0, 0], workspace)
        self.idle_workspaces.append(workspace)
