# The bootstrap. A resample is a count for each group, so the rows are sorted once, and one pass over the ranking
# computes LANES resamples in parallel in vector registers.

# Cython has no syntax for a function's attributes, so `walk_avx2` gets them from a declaration in C.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    __attribute__((target("avx2"), flatten))
    static int vad_walk_avx2(const void *, const void *, int, const void *, double *);
    #define vad_has_avx2() __builtin_cpu_supports("avx2")
    #else
    #define vad_has_avx2() 0
    #endif
    #if defined(__GNUC__)
    #define vad_keep_loop_scalar() __asm__ volatile("")
    #else
    #define vad_keep_loop_scalar()
    #endif
    """
    void vad_keep_loop_scalar() nogil
    bint vad_has_avx2()

cdef enum:
    LANES = 32
    CHECKPOINT_SPACING = 256

BLOCK = LANES
HAS_AVX2 = vad_has_avx2()


cdef inline uint64_t mix_bits(uint64_t x) noexcept nogil:
    """SplitMix64's output function."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


def draw(Py_ssize_t group_count, uint64_t seed, uint64_t block):
    """Return how often each group is drawn in each resample of `block`: [groups, LANES].

    Every resample has a separate SplitMix64 stream, so it depends only on `seed` and its index.
    """
    buffer = np.zeros(group_count * LANES + 8)
    padding = -buffer.ctypes.data % 64 // 8  # so that no vector load straddles two cache lines
    result = buffer[padding : padding + group_count * LANES].reshape(group_count, LANES)
    cdef double[:, ::1] counts = result
    cdef uint64_t state, bits, size = group_count, gamma = 0x9E3779B97F4A7C15ULL
    cdef Py_ssize_t lane, _
    with nogil:
        for lane in range(LANES):
            state = mix_bits(mix_bits(seed + gamma) + gamma * (block * LANES + lane))
            for _ in range(group_count):
                state += gamma
                bits = mix_bits(state)
                # The top word of bits * size, without a 128-bit type.
                counts[((bits >> 32) * size + ((bits << 32 >> 32) * size >> 32)) >> 32, lane] += 1
    return result


cdef struct Term:
    double weight
    int64_t group_id


cdef struct Step:
    # A tie that holds positives. Each field is the end of a range of terms, which starts where the previous one ended.
    int32_t above  # negatives between the previous step and this one
    int32_t tied  # negatives in the tie
    int32_t hits  # positives in the tie


cdef class Walk:
    """A ranking reduced to what AUROC and AP need: between two ties with positives, one term per group."""

    cdef Term[::1] terms
    cdef Step[::1] steps
    cdef int32_t[::1] last_term_index  # the index of each group's last term
    cdef int32_t term_count, step_count

    def __init__(
        self,
        const double[::1] positives,
        const double[::1] negatives,
        const int32_t[::1] group_ids,
        const int64_t[::1] tie_ends,
        Py_ssize_t group_count,
    ):
        self.terms = np.empty(2 * group_ids.shape[0] + 1, [("weight", "f8"), ("group_id", "i8")])
        self.steps = np.empty(tie_ends.shape[0] + 1, [("above", "i4"), ("tied", "i4"), ("hits", "i4")])
        self.last_term_index = np.full(group_count, -1, np.int32)
        cdef Py_ssize_t tie, row, first = 0, first_pending_row = 0
        cdef Step *step
        with nogil:
            for tie in range(tie_ends.shape[0]):
                for row in range(first, tie_ends[tie]):
                    if positives[row] > 0:
                        step = &self.steps[self.step_count]
                        step.above = self.append_terms(&negatives[0], &group_ids[0], first_pending_row, first)
                        step.tied = self.append_terms(&negatives[0], &group_ids[0], first, tie_ends[tie])
                        step.hits = self.append_terms(&positives[0], &group_ids[0], first, tie_ends[tie])
                        self.step_count += 1
                        first_pending_row = tie_ends[tie]
                        break
                first = tie_ends[tie]
            # The negatives below every positive still count towards the total.
            step = &self.steps[self.step_count]
            step.above = self.append_terms(&negatives[0], &group_ids[0], first_pending_row, first)
            step.tied = step.hits = step.above
            self.step_count += 1

    cdef inline int32_t append_terms(
        self, const double *weight, const int32_t *group_ids, Py_ssize_t first, Py_ssize_t last
    ) noexcept nogil:
        """Append rows `first:last` as a range with one term per group, and return its end."""
        cdef int32_t start = self.term_count, end = start
        cdef Py_ssize_t row
        for row in range(first, last):
            if weight[row] == 0:
                continue
            if self.last_term_index[group_ids[row]] >= start:
                self.terms[self.last_term_index[group_ids[row]]].weight += weight[row]
            else:
                self.last_term_index[group_ids[row]] = end
                self.terms[end].weight = weight[row]
                self.terms[end].group_id = group_ids[row]
                end += 1
        self.term_count = end
        return end

    def run(self, const double[:, ::1] counts, bint avx2=HAS_AVX2):
        """Return AUROC and AP for a block from `draw`: [2, LANES]. NaN where a resample has one class only."""
        result = np.empty((2, LANES))
        cdef double[:, ::1] out = result
        with nogil:
            if avx2:
                walk_avx2(&self.terms[0], &self.steps[0], self.step_count, &counts[0, 0], &out[0, 0])
            else:
                walk(&self.terms[0], &self.steps[0], self.step_count, &counts[0, 0], &out[0, 0])
        return result

    def operating_points(self, const double[:, ::1] counts, double far):
        """Return the equal error rate and the best recall within `far`, for a block from `draw`: [2, LANES]."""
        result = np.empty((2, LANES))
        cdef double[:, ::1] out = result
        cdef uint8_t[::1] memory = np.empty((self.term_count // CHECKPOINT_SPACING + 2) * sizeof(Checkpoint), np.uint8)
        cdef Checkpoint *checkpoints = <Checkpoint *>&memory[0]
        cdef Py_ssize_t last
        cdef int lane
        with nogil:
            last = write_checkpoints(&self.terms[0], &self.steps[0], self.step_count, &counts[0, 0], checkpoints)
            for lane in range(LANES):
                find_operating_points(
                    &self.terms[0], &self.steps[0], &counts[0, 0], checkpoints, last, lane, far, &out[0, 0]
                )
        return result


cdef inline void add_terms(double *total, const Term *term, const Term *last, const double *counts) noexcept nogil:
    cdef const double *count
    cdef double weight
    cdef int lane
    while term < last:
        vad_keep_loop_scalar()  # or GCC vectorises across the terms, with slow gathers, instead of across the lanes
        count = counts + term.group_id * LANES
        weight = term.weight
        for lane in range(LANES):
            total[lane] += weight * count[lane]
        term += 1


cdef inline int walk(
    const Term *terms, const Step *steps, int32_t step_count, const double *counts, double *out
) noexcept nogil:
    cdef double[LANES] tp, fp, p, q, misordered, ap
    cdef const double *count
    cdef double weight, gain
    cdef double epsilon = 1e-150
    cdef Step step
    cdef int32_t index, term_start = 0
    cdef int lane
    for lane in range(LANES):
        tp[lane] = misordered[lane] = ap[lane] = 0
        fp[lane] = epsilon  # turns a precision of 0 / 0 into 0, and vanishes in any other sum
    for index in range(step_count):
        step = steps[index]
        add_terms(fp, terms + term_start, terms + step.above, counts)
        term_start = step.hits
        if step.tied == step.above and step.hits == step.tied + 1:
            # One group's positives and nothing else, as in nearly every step of a score without ties.
            count = counts + terms[step.tied].group_id * LANES
            weight = terms[step.tied].weight
            for lane in range(LANES):
                gain = weight * count[lane]
                tp[lane] += gain
                misordered[lane] += gain * fp[lane]
                ap[lane] += gain * tp[lane] / (tp[lane] + fp[lane])
        else:
            memset(p, 0, sizeof(p))
            memset(q, 0, sizeof(q))
            add_terms(q, terms + step.above, terms + step.tied, counts)
            add_terms(p, terms + step.tied, terms + step.hits, counts)
            for lane in range(LANES):
                tp[lane] += p[lane]
                misordered[lane] += p[lane] * (fp[lane] + 0.5 * q[lane])
                fp[lane] += q[lane]
                ap[lane] += p[lane] * tp[lane] / (tp[lane] + fp[lane])
    for lane in range(LANES):
        if tp[lane] > 0 and fp[lane] > epsilon:
            out[lane] = 1 - misordered[lane] / (tp[lane] * fp[lane])
            out[LANES + lane] = ap[lane] / tp[lane]
        else:
            out[lane] = out[LANES + lane] = NAN
    return 0


cdef int walk_avx2 "vad_walk_avx2"(
    const void *terms, const void *steps, int step_count, const void *counts, double *out
) noexcept nogil:
    """`walk`, inlined here and so compiled a second time, for AVX2."""
    return walk(<const Term *>terms, <const Step *>steps, step_count, <const double *>counts, out)


cdef struct Checkpoint:
    # The weight of positives, and of negatives, above a step, in each resample.
    double[LANES] tp
    double[LANES] fp
    int64_t step


cdef Py_ssize_t write_checkpoints(
    const Term *terms, const Step *steps, int32_t step_count, const double *counts, Checkpoint *checkpoints
) noexcept nogil:
    """Write a checkpoint at the start, every CHECKPOINT_SPACING terms or more, and at the end; return its index."""
    cdef Checkpoint current
    cdef Py_ssize_t last = 0
    cdef int32_t index, term_start = 0, checkpoint_term = 0
    memset(&current, 0, sizeof(current))
    checkpoints[0] = current
    for index in range(step_count):
        add_terms(current.fp, terms + term_start, terms + steps[index].tied, counts)
        add_terms(current.tp, terms + steps[index].tied, terms + steps[index].hits, counts)
        term_start = steps[index].hits
        if term_start - checkpoint_term >= CHECKPOINT_SPACING or index == step_count - 1:
            current.step = index + 1
            checkpoint_term = term_start
            last += 1
            checkpoints[last] = current
    return last


cdef inline double sum_lane(const Term *term, const Term *last, const double *counts) noexcept nogil:
    cdef double total = 0
    while term < last:
        total += term.weight * counts[term.group_id * LANES]
        term += 1
    return total


cdef void find_operating_points(
    const Term *terms, const Step *steps, const double *counts, const Checkpoint *checkpoints, Py_ssize_t last,
    int lane, double far, double *out,
) noexcept nogil:
    """Compute one resample's two points, each by a short scan from the last checkpoint before it."""
    cdef double positive_total = checkpoints[last].tp[lane]
    cdef double negative_total = checkpoints[last].fp[lane]
    cdef double tp, fp, p = 0, q = 0, miss = 0, alarm = 0
    cdef Py_ssize_t checkpoint = 0, index
    cdef Step step
    if positive_total == 0 or negative_total == 0:
        out[lane] = out[LANES + lane] = NAN
        return
    counts += lane

    while (
        checkpoints[checkpoint + 1].fp[lane] * positive_total
        < (positive_total - checkpoints[checkpoint + 1].tp[lane]) * negative_total
    ):
        checkpoint += 1
    tp = checkpoints[checkpoint].tp[lane]
    fp = checkpoints[checkpoint].fp[lane]
    for index in range(checkpoints[checkpoint].step, checkpoints[checkpoint + 1].step):
        step = steps[index]
        fp += sum_lane(terms + (steps[index - 1].hits if index else 0), terms + step.above, counts)
        q = sum_lane(terms + step.above, terms + step.tied, counts)
        p = sum_lane(terms + step.tied, terms + step.hits, counts)
        miss = 1 - tp / positive_total
        alarm = fp / negative_total
        tp += p
        fp += q
        if fp * positive_total >= (positive_total - tp) * negative_total:
            break
    # The ROC curve meets the anti-diagonal on the horizontal segment before this tie, or on the tie's slope.
    p /= positive_total
    q /= negative_total
    out[lane] = miss if alarm >= miss or p == 0 else miss - p * (miss - alarm) / (p + q)

    checkpoint = 0
    while checkpoint < last and checkpoints[checkpoint + 1].fp[lane] / negative_total <= far:
        checkpoint += 1
    tp = checkpoints[checkpoint].tp[lane]
    fp = checkpoints[checkpoint].fp[lane]
    for index in range(checkpoints[checkpoint].step, checkpoints[last].step):
        step = steps[index]
        fp += sum_lane(terms + (steps[index - 1].hits if index else 0), terms + step.tied, counts)
        if fp / negative_total > far:
            break
        tp += sum_lane(terms + step.tied, terms + step.hits, counts)
    out[LANES + lane] = tp / positive_total
