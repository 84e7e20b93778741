# Ranking, tie grouping, and the metrics of one sample.


def sort_keys(const double[::1] score, int index_bits):
    """Return integers that ascend as `score` descends, with the row index in the lowest `index_bits` bits."""
    result = np.empty(score.shape[0], np.uint64)
    cdef uint64_t[::1] keys = result
    cdef uint64_t bits
    cdef double value
    cdef Py_ssize_t row
    with nogil:
        for row in range(score.shape[0]):
            value = score[row] + 0.0  # -0.0 must equal 0.0
            memcpy(&bits, &value, 8)
            bits ^= ((bits >> 63) - 1) >> 1
            keys[row] = (bits >> index_bits << index_bits) | <uint64_t>row
    return result


def accumulate(const double[::1] positives, const double[::1] negatives, const int64_t[::1] tie_ends):
    """Return the cumulative weight of positives and of negatives at the end of each tie."""
    result = np.empty((2, tie_ends.shape[0]))
    cdef double[:, ::1] sums = result
    cdef double hits = 0, false_alarms = 0
    cdef Py_ssize_t tie, row = 0
    with nogil:
        for tie in range(tie_ends.shape[0]):
            while row < tie_ends[tie]:
                hits += positives[row]
                false_alarms += negatives[row]
                row += 1
            sums[0, tie] = hits
            sums[1, tie] = false_alarms
    return result


def merge_sorted(const double[::1] positives, const double[::1] negatives):
    """Return the fields of a `Curve`, from each class's scores in ascending order."""
    cdef Py_ssize_t p = positives.shape[0], q = negatives.shape[0], tie = 0, remaining_count
    result = np.empty((3, p + q))
    sizes = np.empty(p + q, np.int64)
    cdef double[:, ::1] points = result
    cdef int64_t[::1] rows = sizes
    cdef double score
    with nogil:
        while p + q:
            remaining_count = p + q
            score = max(positives[p - 1] if p else -INFINITY, negatives[q - 1] if q else -INFINITY)
            while p and positives[p - 1] == score:
                p -= 1
            while q and negatives[q - 1] == score:
                q -= 1
            points[0, tie] = score
            points[1, tie] = positives.shape[0] - p
            points[2, tie] = negatives.shape[0] - q
            rows[tie] = remaining_count - p - q
            tie += 1
    return (*result[:, :tie], sizes[:tie])


def misordered_pairs(
    const double[::1] positives,
    const double[::1] negatives,
    const int32_t[::1] group_ids,
    const int64_t[::1] tie_ends,
    Py_ssize_t group_count,
):
    """Count, per group, the pairs in which a negative ranks above a positive. A tied pair counts half."""
    result = np.zeros(group_count)
    cdef double[::1] pairs = result, above = np.zeros(group_count)
    cdef Py_ssize_t tie, row, first = 0
    with nogil:
        for tie in range(tie_ends.shape[0]):
            for row in range(first, tie_ends[tie]):
                pairs[group_ids[row]] += positives[row] * above[group_ids[row]] / 2
            for row in range(first, tie_ends[tie]):
                above[group_ids[row]] += negatives[row]
            for row in range(first, tie_ends[tie]):
                pairs[group_ids[row]] += positives[row] * above[group_ids[row]] / 2
            first = tie_ends[tie]
    return result


cdef inline double digamma_tail(double x) noexcept nogil:
    """Return the harmonic number of x, minus log(x) and Euler's constant. Exact to rounding from 64 on."""
    cdef double inverse = 1 / x, square = inverse * inverse
    return inverse / 2 - square * (1.0 / 12 - square * (1.0 / 120 - square / 252))


cdef inline double harmonic(double start, double term_count) noexcept nogil:
    """Return 1/(start + 1) + ... + 1/(start + term_count), in constant time."""
    cdef double total = 0
    while term_count > 0 and (start < 64 or term_count < 3):
        start += 1
        term_count -= 1
        total += 1 / start
    if term_count > 0:
        total += log1p(term_count / start) + (digamma_tail(start + term_count) - digamma_tail(start))
    return total


def measure(const double[::1] hits, const double[::1] false_alarms, double far):
    """Return the first eight fields of `Metrics`, from the result of `accumulate`."""
    cdef Py_ssize_t tie, tie_count = hits.shape[0]
    cdef double positive_total = hits[tie_count - 1]
    cdef double negative_total = false_alarms[tie_count - 1]
    cdef double roc = 0, ap = 0, trapezoid = 0, max_precision = 0, worst = 0, best = 0, expected = 0, hits_at_far = 0
    cdef double tp = 0, fp = 0, p, q, above, precision, first, slope
    cdef bint are_integers = True
    with nogil:
        for tie in range(tie_count):
            # The tie has p positives and q negatives, and ranks below tp positives and fp negatives.
            p = hits[tie] - tp
            q = false_alarms[tie] - fp
            are_integers &= p == <int64_t>p and q == <int64_t>q
            if p > 0:
                above = tp + fp
                precision = hits[tie] / (hits[tie] + false_alarms[tie])
                roc += p * (negative_total - fp - q / 2)
                ap += p * precision
                trapezoid += p * (precision + (tp / above if above > 0 else 1)) / 2
                max_precision = max(max_precision, precision)
                if false_alarms[tie] / negative_total <= far:
                    hits_at_far = hits[tie]
                # Ranked first, the j-th positive has precision (tp + j) / (above + j) = 1 - fp / (above + j).
                first = p - fp * harmonic(above, p)
                best += first
                if q > 0:
                    worst += p - (fp + q) * harmonic(above + q, p)
                    # In random order, position j is positive with probability p / (p + q), and then has, on average,
                    # (j - 1) * slope of the tie's other positives before it.
                    slope = (p - 1) / (p + q - 1)
                    expected += p * (slope + (tp + 1 - slope * (above + 1)) * harmonic(above, p + q) / (p + q))
                else:
                    worst += first
                    expected += first
            tp = hits[tie]
            fp = false_alarms[tie]
    if not are_integers:
        worst = best = expected = NAN
    return (
        roc / (positive_total * negative_total), ap / positive_total, trapezoid / positive_total, max_precision,
        worst / positive_total, best / positive_total, expected / positive_total, hits_at_far / positive_total,
    )
