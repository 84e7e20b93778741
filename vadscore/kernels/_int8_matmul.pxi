# uint8 × int8 matrix multiplication that accumulates in 16 bits wherever that is provably exact.
#
# Without VNNI, the usual kernel widens every pair of products to 32 bits, which takes a second multiply instruction.
# This one widens once per block of BLOCK_DEPTH inputs. A 16-bit lane starts at -zero_point × Σ weights and wraps
# around, so it ends at Σ (input - zero_point) × weight modulo 2 ** 16. By the Cauchy-Schwarz inequality, that sum fits
# in int16 if the product of the two vectors' norms does. Blocks that fail this test take the usual kernel.

cdef enum:
    STEP_DEPTH = 4  # inputs per instruction: the first two go to a column's even 16-bit lane, the others to its odd one
    BLOCK_DEPTH = 32  # With SigLIP 2 base, 2% of the blocks fail the test. At a depth of 64, 29% do.
    BLOCK_STEPS = BLOCK_DEPTH // STEP_DEPTH
    GROUP_BYTES = 128 * 1024  # weights that stay in the L2 cache while all rows are multiplied by them
    PREFETCH_BYTES = 19  # per block: one WeightBlock over the 33 tiles of a 196-token image

# In both kinds of block, `norm` is an upper bound on the Euclidean norm of the values that go to any one lane.
cdef struct WeightBlock:
    Integers initial_sums[2]
    Integers steps[BLOCK_STEPS][2]  # each [8 columns, STEP_DEPTH]
    int32_t norm

cdef struct InputBlock:
    uint8_t rows[TILE_ROWS][BLOCK_DEPTH]
    int32_t norm

cdef struct Inputs:
    InputBlock *blocks  # [tiles, blocks]
    float *scales  # [rows]

# Adds the product of an InputBlock and a WeightBlock to sums[TILE_ROWS][2]. It is in assembly because GCC reorders the
# equivalent intrinsics and spills the accumulators, which halves the speed. ymm0 to ymm11 are the 16-bit accumulators.
# The byte offsets follow the two structs above.
cdef extern from * nogil:
    r"""
    #define MULTIPLY_ROW(row, left, right) \
        "vpbroadcastd 32 * " #row " + 4 * \\step(%[inputs]), %%ymm14 \n" \
        "vpmaddubsw %%ymm12, %%ymm14, %%ymm15 \n" \
        "vpmaddubsw %%ymm13, %%ymm14, %%ymm14 \n" \
        "vpaddw %%ymm15, %%ymm" #left ", %%ymm" #left " \n" \
        "vpaddw %%ymm14, %%ymm" #right ", %%ymm" #right " \n"

    static inline void accumulate_in_i16(const void *inputs, const void *weights, void *sums) {
        static const __m256i ones = {0x1000100010001, 0x1000100010001, 0x1000100010001, 0x1000100010001};
        __asm__ volatile(
            "vmovdqa (%[weights]), %%ymm0 \n"
            "vmovdqa 32(%[weights]), %%ymm1 \n"
            ".irp lane, 2, 4, 6, 8, 10; vmovdqa %%ymm0, %%ymm\\lane; .endr \n"
            ".irp lane, 3, 5, 7, 9, 11; vmovdqa %%ymm1, %%ymm\\lane; .endr \n"
            ".irp step, 0, 1, 2, 3, 4, 5, 6, 7 \n"
                "vmovdqa 64 + 64 * \\step(%[weights]), %%ymm12 \n"
                "vmovdqa 96 + 64 * \\step(%[weights]), %%ymm13 \n"
                MULTIPLY_ROW(0, 0, 1) MULTIPLY_ROW(1, 2, 3) MULTIPLY_ROW(2, 4, 5)
                MULTIPLY_ROW(3, 6, 7) MULTIPLY_ROW(4, 8, 9) MULTIPLY_ROW(5, 10, 11)
            ".endr \n"
            "vmovdqa %[ones], %%ymm12 \n"
            ".irp lane, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 \n"
                "vpmaddwd %%ymm12, %%ymm\\lane, %%ymm\\lane \n"
                "vpaddd 32 * \\lane(%[sums]), %%ymm\\lane, %%ymm\\lane \n"
                "vmovdqa %%ymm\\lane, 32 * \\lane(%[sums]) \n"
            ".endr \n"
            :
            : [inputs] "r"(inputs), [weights] "r"(weights), [sums] "r"(sums), [ones] "m"(ones)
            : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
              "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    }
    """
    void accumulate_in_i16(const void *inputs, const void *weights, void *sums)


cdef void accumulate_in_i32(
    const InputBlock *inputs, const WeightBlock *weights, int zero_point, Integers[2] *sums
) noexcept nogil:
    """The equivalent of `accumulate_in_i16` for a block whose sums may exceed the range of int16."""
    cdef Integers pairs, offset, ones = broadcast_i16(1)
    cdef Integers totals[TILE_ROWS]
    cdef Py_ssize_t step, row, half
    for half in range(2):
        offset = broadcast_i32(0)
        for row in range(TILE_ROWS):
            totals[row] = sums[row][half]
        for step in range(BLOCK_STEPS):
            pairs = dot_pairs_u8_i8(broadcast_i8(<char>zero_point), weights.steps[step][half])
            offset = add_i32(offset, dot_pairs_i16(pairs, ones))
            for row in range(TILE_ROWS):
                pairs = broadcast_i32((<const int32_t *>inputs.rows[row])[step])
                pairs = dot_pairs_u8_i8(pairs, weights.steps[step][half])
                totals[row] = add_i32(totals[row], dot_pairs_i16(pairs, ones))
        for row in range(TILE_ROWS):
            sums[row][half] = subtract_i32(totals[row], offset)


cdef inline int32_t bound_norm(float squared_norm) noexcept nogil:
    return <int32_t>sqrtf(squared_norm) + 1


@cython.final
cdef class Linear:
    """A quantised linear layer: `((inputs - zero_point) @ weight) * scales + bias`.

    `weight` is [inputs, outputs], both multiples of 16. Rows 2i and 2i + 1 must add up to at most 128 in magnitude.
    """

    cdef Py_ssize_t input_count, output_count, block_count
    cdef int zero_point
    cdef WeightBlock *blocks  # [panels, blocks]
    cdef object memory
    cdef const float[::1] scales, bias

    def __init__(self, const int8_t[:, ::1] weight, const float[::1] scales, const float[::1] bias, uint8_t zero_point):
        self.input_count = weight.shape[0]
        self.output_count = weight.shape[1]
        if self.input_count % PANEL_COLUMNS or self.output_count % PANEL_COLUMNS:
            raise ValueError(f"weight.shape must be multiples of 16, got {self.input_count, self.output_count}")
        if not scales.shape[0] == bias.shape[0] == self.output_count:
            raise ValueError(f"scales and bias must have length {self.output_count}, got {len(scales), len(bias)}")
        self.scales = scales
        self.bias = bias
        self.zero_point = zero_point
        self.block_count = round_up(self.input_count, BLOCK_DEPTH) // BLOCK_DEPTH
        cdef Py_ssize_t panel, block, panel_count = self.output_count // PANEL_COLUMNS
        self.memory = allocate_aligned(panel_count * self.block_count * sizeof(WeightBlock), &self.blocks)
        with nogil:
            for block in range(self.block_count):
                for panel in range(panel_count):
                    self.pack_block(
                        &weight[block * BLOCK_DEPTH, panel * PANEL_COLUMNS],
                        min(BLOCK_STEPS, (self.input_count - block * BLOCK_DEPTH) // STEP_DEPTH),
                        &self.blocks[panel * self.block_count + block],
                    )

    def apply(self, const float[:, ::1] values):
        """Return the layer's output for `values` [rows, inputs], which are quantised with a scale of 1."""
        if values.shape[1] != self.input_count:
            raise ValueError(f"values must have {self.input_count} columns, got {values.shape[1]}")
        cdef Inputs inputs
        cdef Py_ssize_t row, row_count = values.shape[0]
        cdef float[:, ::1] outputs = np.empty((row_count, self.output_count), np.float32)
        memory = allocate_inputs(row_count, self.input_count, &inputs)
        for row in range(row_count):
            self.quantise_row(&values[row, 0], 1, row, inputs)
        self.multiply(inputs, row_count, &outputs[0, 0], False)
        return outputs.base

    cdef void pack_block(self, const int8_t *source, Py_ssize_t step_count, WeightBlock *block) noexcept nogil:
        """Fill `block` from the row-major weights at `source`, and set its norm."""
        cdef HalfIntegers rows[STEP_DEPTH]
        cdef HalfIntegers first_pairs, second_pairs
        cdef Integers weights, squares, even_norms, odd_norms, max_norms = broadcast_i32(0)
        cdef Py_ssize_t step, row, half
        for half in range(2):
            even_norms = broadcast_i32(0)
            odd_norms = broadcast_i32(0)
            for step in range(step_count):
                for row in range(STEP_DEPTH):
                    rows[row] = load_half(<const HalfIntegers *>&source[(step * STEP_DEPTH + row) * self.output_count])
                first_pairs = interleave_high_i8(rows[0], rows[1]) if half else interleave_low_i8(rows[0], rows[1])
                second_pairs = interleave_high_i8(rows[2], rows[3]) if half else interleave_low_i8(rows[2], rows[3])
                store_half(<HalfIntegers *>&block.steps[step][half], interleave_low_i16(first_pairs, second_pairs))
                store_half(<HalfIntegers *>&block.steps[step][half] + 1, interleave_high_i16(first_pairs, second_pairs))
            for step in range(step_count):
                weights = block.steps[step][half]
                block.initial_sums[half] = subtract_i16(
                    block.initial_sums[half], dot_pairs_u8_i8(broadcast_i8(<char>self.zero_point), weights)
                )
                squares = dot_pairs_u8_i8(abs_i8(weights), abs_i8(weights))
                even_norms = add_i32(even_norms, dot_pairs_i16(squares, broadcast_i32(1)))
                odd_norms = add_i32(odd_norms, shift_right_u32(squares, 16))
            max_norms = max_i32(max_norms, max_i32(even_norms, odd_norms))
        block.norm = bound_norm(reduce_max(convert_to_f32(max_norms)))

    cdef void quantise_row(self, const float *values, float scale, Py_ssize_t row, Inputs inputs) noexcept nogil:
        """Store `round(values / scale) + zero_point`, saturated to uint8, as this row of `inputs`. Rows go in order."""
        cdef Py_ssize_t block, offset
        cdef int32_t norm
        cdef InputBlock *blocks = &inputs.blocks[row // TILE_ROWS * self.block_count]
        cdef Floats norms, factor = broadcast_f32(1 / scale)
        cdef Integers words, squares, zero_point = broadcast_i16(self.zero_point)
        cdef HalfIntegers quantised
        inputs.scales[row] = scale
        for block in range(self.block_count):
            squares = broadcast_i32(0)
            for offset in range(min(BLOCK_DEPTH, self.input_count - block * BLOCK_DEPTH) // 16):
                words = narrow_to_i16(
                    round_to_i32(min_f32(broadcast_f32(255), multiply_f32(load_f32(values), factor))),
                    round_to_i32(min_f32(broadcast_f32(255), multiply_f32(load_f32(values + LANES), factor))),
                )
                words = add_i16(words, zero_point)
                quantised = get_low_half(permute_i32(narrow_to_u8(words, words), set_i32(0, 4, 1, 5, 0, 0, 0, 0)))
                store_half(<HalfIntegers *>blocks[block].rows[row % TILE_ROWS] + offset, quantised)
                words = subtract_i16(widen_u8(quantised), zero_point)
                squares = add_i32(squares, dot_pairs_i16(words, words))
                values += 16
            norms = convert_to_f32(squares)
            norms = add_f32(norms, permute_halves_f32(norms, norms, SWAP_HALVES))
            norms = add_f32(norms, permute_f32(norms, SWAP_PAIRS))
            norms = max_f32(norms, permute_f32(norms, SWAP_NEIGHBOURS))
            norm = bound_norm(get_first_f32(norms))
            blocks[block].norm = max(norm, blocks[block].norm) if row % TILE_ROWS else norm

    cdef void multiply(self, Inputs inputs, Py_ssize_t row_count, float *outputs, bint accumulate) noexcept nogil:
        """Write the result to `outputs` [row_count, output_count], or add it to them if `accumulate`."""
        cdef Py_ssize_t panel_count = self.output_count // PANEL_COLUMNS
        cdef Py_ssize_t panel_bytes = self.block_count * sizeof(WeightBlock)
        cdef Py_ssize_t group_size = max(1, GROUP_BYTES // panel_bytes)
        cdef Py_ssize_t group, tile, panel, first_row
        cdef const char *next_weights
        for group in range(round_up(panel_count, group_size) // group_size):
            next_weights = <const char *>self.blocks + (group + 1) * group_size * panel_bytes
            for tile in range(round_up(row_count, TILE_ROWS) // TILE_ROWS):
                first_row = tile * TILE_ROWS
                for panel in range(group * group_size, min((group + 1) * group_size, panel_count)):
                    self.multiply_tile(
                        &inputs.blocks[tile * self.block_count],
                        &inputs.scales[first_row],
                        min(TILE_ROWS, row_count - first_row),
                        panel,
                        &outputs[first_row * self.output_count + panel * PANEL_COLUMNS],
                        accumulate,
                        next_weights,
                    )
                    next_weights += self.block_count * PREFETCH_BYTES

    cdef void multiply_tile(
        self,
        const InputBlock *inputs,
        const float *row_scales,
        Py_ssize_t row_count,
        Py_ssize_t panel,
        float *outputs,
        bint accumulate,
        const char *next_weights,
    ) noexcept nogil:
        cdef const WeightBlock *weights = &self.blocks[panel * self.block_count]
        cdef Py_ssize_t block, row, half, block_count = self.block_count, stride = self.output_count
        cdef Integers sums[TILE_ROWS][2]
        cdef Floats scales, bias, result
        cdef float *output
        for row in range(TILE_ROWS):
            for half in range(2):
                sums[row][half] = broadcast_i32(0)
        for block in range(block_count):
            # Weights come from main memory. The next group's are fetched during this group's arithmetic.
            prefetch(next_weights + block * PREFETCH_BYTES, 0, 2)
            if inputs[block].norm * weights[block].norm <= INT16_MAX:
                accumulate_in_i16(&inputs[block], &weights[block], sums)
            else:
                accumulate_in_i32(&inputs[block], &weights[block], self.zero_point, sums)
        for half in range(2):
            scales = load_f32(&self.scales[panel * PANEL_COLUMNS + half * LANES])
            bias = load_f32(&self.bias[panel * PANEL_COLUMNS + half * LANES])
            for row in range(row_count):
                output = &outputs[row * stride + half * LANES]
                result = multiply_f32(convert_to_f32(sums[row][half]), scales)
                result = multiply_add_f32(result, broadcast_f32(row_scales[row]), bias)
                store_f32(output, add_f32(result, load_f32(output)) if accumulate else result)


cdef list allocate_inputs(Py_ssize_t row_count, Py_ssize_t input_count, Inputs *inputs):
    """Allocate the arrays of `inputs`, and return their owners."""
    cdef Py_ssize_t block_count = round_up(row_count, TILE_ROWS) // TILE_ROWS * (input_count // BLOCK_DEPTH + 1)
    return [
        allocate_aligned(block_count * sizeof(InputBlock), &inputs.blocks),
        allocate_aligned(row_count * sizeof(float), &inputs.scales),
    ]
