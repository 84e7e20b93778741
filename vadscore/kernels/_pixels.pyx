# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Per-frame loops of the sampler. They release the GIL, and trust the arguments that `engine/video` passes."""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

import numpy as np

# Cython has no syntax for function attributes, so the AVX2 clone gets them from a declaration in C.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    __attribute__((target("avx2"), flatten)) static void vad_convert_and_resize_avx2(const void *);
    #define vad_has_avx2() __builtin_cpu_supports("avx2")
    #else
    #define vad_has_avx2() 0
    #endif
    typedef int32_t *__restrict vad_output_row;
    typedef uint8_t *__restrict vad_output_bytes;
    """
    bint vad_has_avx2()
    ctypedef int32_t *OutputRow "vad_output_row"
    ctypedef uint8_t *OutputBytes "vad_output_bytes"

cdef enum:
    FRACTION_BITS = 22
    HALF = 2097152
    LANES = 8  # One column of two rows: R, G, B and padding of each.

HAS_AVX2 = vad_has_avx2()


def sum_cells(const uint8_t[:, :] plane, const int64_t[:, ::1] rows, const int64_t[:, ::1] columns):
    """The sum of each cell's sampled pixels: [len(rows), len(columns)]. The columns of `plane` are contiguous."""
    result = np.empty((rows.shape[0], columns.shape[0]))
    cdef double[:, ::1] sums = result
    cdef Py_ssize_t width = plane.shape[1], cell_row, cell_column, index, x
    cdef uint16_t[::1] memory = np.empty(width, np.uint16)
    cdef uint16_t *column_sums = &memory[0]
    cdef const uint8_t *row
    cdef int32_t total
    with nogil:
        for cell_row in range(rows.shape[0]):
            memset(column_sums, 0, width * sizeof(uint16_t))
            for index in range(rows.shape[1]):
                row = &plane[rows[cell_row, index], 0]
                for x in range(width):
                    column_sums[x] += row[x]
            for cell_column in range(columns.shape[0]):
                total = 0
                for index in range(columns.shape[1]):
                    total += column_sums[columns[cell_column, index]]
                sums[cell_row, cell_column] = total
    return result


def max_window_difference(const double[:, ::1] first, const double[:, ::1] second, Py_ssize_t window):
    """The largest absolute mean of `first - second` over all squares of `window` cells a side."""
    cdef Py_ssize_t height = first.shape[0], width = first.shape[1], x, y
    cdef double[::1] memory = np.zeros(width)
    cdef double *column_sums = &memory[0]
    cdef double total, largest = 0
    with nogil:
        for y in range(height):
            for x in range(width):
                column_sums[x] += first[y, x] - second[y, x]
            if y >= window:
                for x in range(width):
                    column_sums[x] -= first[y - window, x] - second[y - window, x]
            if y >= window - 1:
                total = 0
                for x in range(window - 1):
                    total += column_sums[x]
                for x in range(window - 1, width):
                    total += column_sums[x]
                    largest = max(largest, fabs(total))
                    total -= column_sums[x - window + 1]
    return largest / (window * window)


cdef struct Filter:
    Py_ssize_t length
    Py_ssize_t tap_count
    const int64_t *indices  # [length, tap_count], consecutive in each row
    const int32_t *weights  # [length, tap_count]


cdef struct Resize:
    const uint8_t *planes[3]
    Py_ssize_t strides[3]
    Py_ssize_t height
    Py_ssize_t width
    const int32_t *coefficients
    Filter horizontal
    Filter vertical
    int32_t *scratch
    uint8_t *narrow  # [height, output width, 4]: the frame after the horizontal pass
    uint8_t *output


cdef inline int32_t clip_byte(int32_t fixed_point) noexcept nogil:
    return min(max(fixed_point >> FRACTION_BITS, <int32_t>0), <int32_t>255)


cdef inline void convert_row_pair(const Resize *job, Py_ssize_t pair, OutputRow rgb) noexcept nogil:
    """Two rows, which share their chroma, to [width, LANES]."""
    cdef const uint8_t *top = job.planes[0] + 2 * pair * job.strides[0]
    cdef const uint8_t *bottom = top + job.strides[0]
    cdef const uint8_t *u = job.planes[1] + pair * job.strides[1]
    cdef const uint8_t *v = job.planes[2] + pair * job.strides[2]
    cdef const int32_t *factors = job.coefficients
    cdef int32_t u_factors[LANES]
    cdef int32_t v_factors[LANES]
    cdef int32_t top_gains[LANES]
    cdef int32_t bottom_gains[LANES]
    cdef int32_t chroma[LANES]
    cdef int32_t offset = HALF - factors[0] * factors[1]
    cdef Py_ssize_t x, lane, column
    for lane in range(LANES):
        u_factors[lane] = factors[3] if lane % 4 == 1 else factors[5] if lane % 4 == 2 else 0
        v_factors[lane] = factors[2] if lane % 4 == 0 else factors[4] if lane % 4 == 1 else 0
        top_gains[lane] = factors[1] if lane < 4 else 0
        bottom_gains[lane] = factors[1] - top_gains[lane]
    for x in range(job.width // 2):
        for lane in range(LANES):
            chroma[lane] = (<int32_t>u[x] - 128) * u_factors[lane] + (<int32_t>v[x] - 128) * v_factors[lane] + offset
        for column in range(2 * x, 2 * x + 2):
            for lane in range(LANES):
                rgb[column * LANES + lane] = clip_byte(
                    <int32_t>top[column] * top_gains[lane] + <int32_t>bottom[column] * bottom_gains[lane] + chroma[lane]
                )


cdef inline void resize_row_pair(const Filter *taps, const int32_t *rgb, OutputBytes narrow) noexcept nogil:
    cdef int32_t totals[LANES]
    cdef uint8_t pair[LANES]
    cdef const int32_t *source
    cdef const int32_t *weights
    cdef Py_ssize_t x, tap, lane
    for x in range(taps.length):
        source = rgb + taps.indices[x * taps.tap_count] * LANES
        weights = taps.weights + x * taps.tap_count
        for lane in range(LANES):
            totals[lane] = HALF
        for tap in range(taps.tap_count):
            for lane in range(LANES):
                totals[lane] += source[tap * LANES + lane] * weights[tap]
        for lane in range(LANES):
            pair[lane] = <uint8_t>clip_byte(totals[lane])
        memcpy(narrow + 4 * x, pair, 4)
        memcpy(narrow + 4 * (taps.length + x), pair + 4, 4)


cdef inline void resize_columns(const Resize *job, Py_ssize_t y, OutputRow totals, OutputBytes output) noexcept nogil:
    cdef Py_ssize_t width = job.horizontal.length, tap, x
    cdef const uint8_t *source
    cdef int32_t weight
    for x in range(4 * width):
        totals[x] = HALF
    for tap in range(y * job.vertical.tap_count, (y + 1) * job.vertical.tap_count):
        weight = job.vertical.weights[tap]
        if weight:
            source = job.narrow + job.vertical.indices[tap] * width * 4
            for x in range(4 * width):
                totals[x] += source[x] * weight
    for x in range(width):
        output[3 * x] = <uint8_t>clip_byte(totals[4 * x])
        output[3 * x + 1] = <uint8_t>clip_byte(totals[4 * x + 1])
        output[3 * x + 2] = <uint8_t>clip_byte(totals[4 * x + 2])


cdef inline void convert_and_resize(const Resize *job) noexcept nogil:
    cdef Py_ssize_t y, width = job.horizontal.length
    for y in range(job.height // 2):
        convert_row_pair(job, y, job.scratch)
        resize_row_pair(&job.horizontal, job.scratch, job.narrow + y * width * LANES)
    for y in range(job.vertical.length):
        resize_columns(job, y, job.scratch, job.output + y * width * 3)


cdef void convert_and_resize_avx2 "vad_convert_and_resize_avx2"(const void *job) noexcept nogil:
    convert_and_resize(<const Resize *>job)


cdef Filter make_filter(const int64_t[:, ::1] indices, const int32_t[:, ::1] weights):
    return Filter(indices.shape[0], indices.shape[1], &indices[0, 0], &weights[0, 0])


def resize_yuv420(planes, const int32_t[::1] coefficients, horizontal, vertical, bint avx2=HAS_AVX2):
    """Y, U and V planes to resized RGB bytes, without a full-size RGB frame in between.

    `horizontal` and `vertical` are each a filter's indices and weights. The horizontal pass comes first.
    """
    cdef Resize job
    cdef const uint8_t[:, :] plane
    for index in range(3):
        plane = planes[index]
        job.planes[index] = &plane[0, 0]
        job.strides[index] = plane.strides[0]
    job.height, job.width = planes[0].shape
    job.coefficients = &coefficients[0]
    job.horizontal = make_filter(horizontal[0], horizontal[1])
    job.vertical = make_filter(vertical[0], vertical[1])
    result = np.empty((job.vertical.length, job.horizontal.length, 3), np.uint8)
    cdef uint8_t[:, :, ::1] output = result
    cdef int32_t[::1] scratch = np.empty(max(job.width, job.horizontal.length) * LANES, np.int32)
    cdef uint8_t[::1] narrow = np.empty(job.height // 2 * job.horizontal.length * LANES, np.uint8)
    job.output = &output[0, 0, 0]
    job.scratch = &scratch[0]
    job.narrow = &narrow[0]
    with nogil:
        if avx2:
            convert_and_resize_avx2(&job)
        else:
            convert_and_resize(&job)
    return result
