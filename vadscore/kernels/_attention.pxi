# Multi-head self-attention in float32.


cdef inline void multiply_float_tile(
    const float *left, Py_ssize_t left_stride, const float *panel, Py_ssize_t depth, float *output, Py_ssize_t stride
) noexcept nogil:
    """`output` [TILE_ROWS, PANEL_COLUMNS] = `left` [TILE_ROWS, depth] @ `panel` [depth, PANEL_COLUMNS]."""
    cdef Floats sums[TILE_ROWS][2]
    cdef Py_ssize_t index, row, half
    for row in range(TILE_ROWS):
        for half in range(2):
            sums[row][half] = broadcast_f32(0)
    for index in range(depth):
        for row in range(TILE_ROWS):
            for half in range(2):
                sums[row][half] = multiply_add_f32(
                    broadcast_f32(left[row * left_stride + index]),
                    load_f32(&panel[index * PANEL_COLUMNS + half * LANES]),
                    sums[row][half],
                )
    for row in range(TILE_ROWS):
        for half in range(2):
            store_f32(&output[row * stride + half * LANES], sums[row][half])


cdef inline float exponentiate_row(float *logits, Py_ssize_t count, float scale) noexcept nogil:
    """Replace `logits` [count] by `2 ** (scale * (logits - max(logits)))`, and return their sum."""
    cdef Py_ssize_t index, vector_count = round_up(count, LANES) // LANES
    cdef Floats values, offset, total = broadcast_f32(0), maximum = broadcast_f32(-INFINITY)
    for index in range(count, vector_count * LANES):
        logits[index] = -INFINITY
    for index in range(vector_count):
        maximum = max_f32(maximum, load_f32(&logits[index * LANES]))
    offset = broadcast_f32(-scale * reduce_max(maximum))
    for index in range(vector_count):
        values = exp2(multiply_add_f32(load_f32(&logits[index * LANES]), broadcast_f32(scale), offset))
        store_f32(&logits[index * LANES], values)
        total = add_f32(total, values)
    return reduce_sum(total)


@cython.final
cdef class Attention:
    """The buffers of one thread's attention over `token_count` tokens."""

    cdef Py_ssize_t token_count, padded_token_count, head_count, head_size, padded_head_size
    cdef float *keys  # [token panels, head_size, PANEL_COLUMNS]
    cdef float *values  # [feature panels, tokens, PANEL_COLUMNS]
    cdef float *logits  # [TILE_ROWS, padded_token_count]
    cdef float *attended  # [TILE_ROWS, padded_head_size]
    cdef list memory

    def __init__(self, Py_ssize_t token_count, Py_ssize_t head_count, Py_ssize_t head_size):
        self.token_count = token_count
        self.head_count = head_count
        self.head_size = head_size
        self.padded_token_count = round_up(token_count, PANEL_COLUMNS)
        self.padded_head_size = round_up(head_size, PANEL_COLUMNS)
        self.memory = [
            allocate_aligned(self.padded_token_count * head_size * sizeof(float), &self.keys),
            allocate_aligned(self.padded_head_size * token_count * sizeof(float), &self.values),
            allocate_aligned(TILE_ROWS * self.padded_token_count * sizeof(float), &self.logits),
            allocate_aligned(TILE_ROWS * self.padded_head_size * sizeof(float), &self.attended),
        ]

    cdef void attend(self, float *queries, const float *keys, const float *values) noexcept nogil:
        """Replace `queries` by the attention's output. All are [tokens, width], with whole tiles of rows allocated."""
        cdef Py_ssize_t head, tile, panel, row, feature, width = self.head_count * self.head_size
        cdef float scale = M_LOG2E / sqrt(self.head_size)
        cdef float factors[TILE_ROWS]
        cdef float *tile_queries
        for head in range(self.head_count):
            self.pack_head(&keys[head * self.head_size], &values[head * self.head_size], width)
            for tile in range(round_up(self.token_count, TILE_ROWS) // TILE_ROWS):
                tile_queries = &queries[tile * TILE_ROWS * width + head * self.head_size]
                for panel in range(self.padded_token_count // PANEL_COLUMNS):
                    multiply_float_tile(
                        tile_queries,
                        width,
                        &self.keys[panel * self.head_size * PANEL_COLUMNS],
                        self.head_size,
                        &self.logits[panel * PANEL_COLUMNS],
                        self.padded_token_count,
                    )
                for row in range(TILE_ROWS):
                    factors[row] = 1 / exponentiate_row(
                        &self.logits[row * self.padded_token_count], self.token_count, scale
                    )
                for panel in range(self.padded_head_size // PANEL_COLUMNS):
                    multiply_float_tile(
                        self.logits,
                        self.padded_token_count,
                        &self.values[panel * self.token_count * PANEL_COLUMNS],
                        self.token_count,
                        &self.attended[panel * PANEL_COLUMNS],
                        self.padded_head_size,
                    )
                for row in range(min(TILE_ROWS, self.token_count - tile * TILE_ROWS)):
                    for feature in range(self.head_size):
                        tile_queries[row * width + feature] = (
                            self.attended[row * self.padded_head_size + feature] * factors[row]
                        )

    cdef void pack_head(self, const float *keys, const float *values, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t token, feature, panel
        cdef float *column
        for token in range(self.token_count):
            column = &self.keys[token // PANEL_COLUMNS * self.head_size * PANEL_COLUMNS + token % PANEL_COLUMNS]
            for feature in range(self.head_size):
                column[feature * PANEL_COLUMNS] = keys[token * stride + feature]
            for panel in range(self.padded_head_size // PANEL_COLUMNS):
                # A last, partial panel reads past the head. The outputs of those columns are not used.
                memcpy(
                    &self.values[(panel * self.token_count + token) * PANEL_COLUMNS],
                    &values[token * stride + panel * PANEL_COLUMNS],
                    PANEL_COLUMNS * sizeof(float),
                )
