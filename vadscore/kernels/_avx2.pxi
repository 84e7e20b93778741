# The AVX2 and FMA intrinsics in use, and vector functions built on them.

cdef extern from "immintrin.h" nogil:
    ctypedef struct Floats "__m256":
        pass
    ctypedef struct Integers "__m256i":
        pass
    ctypedef struct HalfIntegers "__m128i":
        pass

    Floats load_f32 "_mm256_loadu_ps"(const float *)
    void store_f32 "_mm256_storeu_ps"(float *, Floats)
    Floats broadcast_f32 "_mm256_set1_ps"(float)
    Floats add_f32 "_mm256_add_ps"(Floats, Floats)
    Floats subtract_f32 "_mm256_sub_ps"(Floats, Floats)
    Floats multiply_f32 "_mm256_mul_ps"(Floats, Floats)
    Floats divide_f32 "_mm256_div_ps"(Floats, Floats)
    Floats multiply_add_f32 "_mm256_fmadd_ps"(Floats, Floats, Floats)
    Floats max_f32 "_mm256_max_ps"(Floats, Floats)
    Floats min_f32 "_mm256_min_ps"(Floats, Floats)
    Floats permute_f32 "_mm256_permute_ps"(Floats, int)
    Floats permute_halves_f32 "_mm256_permute2f128_ps"(Floats, Floats, int)
    float get_first_f32 "_mm256_cvtss_f32"(Floats)
    Integers round_to_i32 "_mm256_cvtps_epi32"(Floats)
    Floats convert_to_f32 "_mm256_cvtepi32_ps"(Integers)
    Floats reinterpret_as_f32 "_mm256_castsi256_ps"(Integers)
    Integers reinterpret_as_integers "_mm256_castps_si256"(Floats)

    Integers load_integers "_mm256_loadu_si256"(const Integers *)
    void store_integers "_mm256_storeu_si256"(Integers *, Integers)
    Integers broadcast_i8 "_mm256_set1_epi8"(char)
    Integers broadcast_i16 "_mm256_set1_epi16"(short)
    Integers broadcast_i32 "_mm256_set1_epi32"(int)
    Integers set_i32 "_mm256_setr_epi32"(int, int, int, int, int, int, int, int)
    Integers abs_i8 "_mm256_abs_epi8"(Integers)
    Integers add_i16 "_mm256_add_epi16"(Integers, Integers)
    Integers subtract_i16 "_mm256_sub_epi16"(Integers, Integers)
    Integers add_i32 "_mm256_add_epi32"(Integers, Integers)
    Integers subtract_i32 "_mm256_sub_epi32"(Integers, Integers)
    Integers max_i32 "_mm256_max_epi32"(Integers, Integers)
    Integers shift_left_i32 "_mm256_slli_epi32"(Integers, int)
    Integers shift_right_u32 "_mm256_srli_epi32"(Integers, int)
    Integers permute_i32 "_mm256_permutevar8x32_epi32"(Integers, Integers)
    Integers narrow_to_i16 "_mm256_packs_epi32"(Integers, Integers)
    Integers narrow_to_u8 "_mm256_packus_epi16"(Integers, Integers)
    Integers widen_u8 "_mm256_cvtepu8_epi16"(HalfIntegers)
    # Both multiply element-wise and add adjacent products into lanes of twice the width. The first one saturates.
    Integers dot_pairs_u8_i8 "_mm256_maddubs_epi16"(Integers, Integers)
    Integers dot_pairs_i16 "_mm256_madd_epi16"(Integers, Integers)

    HalfIntegers load_half "_mm_loadu_si128"(const HalfIntegers *)
    void store_half "_mm_storeu_si128"(HalfIntegers *, HalfIntegers)
    HalfIntegers get_low_half "_mm256_castsi256_si128"(Integers)
    HalfIntegers interleave_low_i8 "_mm_unpacklo_epi8"(HalfIntegers, HalfIntegers)
    HalfIntegers interleave_high_i8 "_mm_unpackhi_epi8"(HalfIntegers, HalfIntegers)
    HalfIntegers interleave_low_i16 "_mm_unpacklo_epi16"(HalfIntegers, HalfIntegers)
    HalfIntegers interleave_high_i16 "_mm_unpackhi_epi16"(HalfIntegers, HalfIntegers)

    void prefetch "__builtin_prefetch"(const void *, int, int)

cdef enum:
    LANES = 8  # 32-bit lanes in a vector
    # A tile of TILE_ROWS × PANEL_COLUMNS outputs takes 12 of the 16 registers, and the operands take the other 4.
    TILE_ROWS = 6
    PANEL_COLUMNS = 16
    CACHE_LINE_BYTES = 64
    # Arguments of the permutations.
    SWAP_HALVES = 0x01
    SWAP_PAIRS = 0x4E
    SWAP_NEIGHBOURS = 0xB1


cdef object allocate_aligned(Py_ssize_t byte_count, void *pointer):
    """Set `pointer[0]` to zeroed memory that is aligned to a cache line, and return the array that owns it."""
    cdef uint8_t[::1] memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    (<void **>pointer)[0] = &memory[-<uintptr_t>&memory[0] % CACHE_LINE_BYTES]
    return memory


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple


cdef inline float reduce_sum(Floats values) noexcept nogil:
    values = add_f32(values, permute_halves_f32(values, values, SWAP_HALVES))
    values = add_f32(values, permute_f32(values, SWAP_PAIRS))
    return get_first_f32(add_f32(values, permute_f32(values, SWAP_NEIGHBOURS)))


cdef inline float reduce_max(Floats values) noexcept nogil:
    values = max_f32(values, permute_halves_f32(values, values, SWAP_HALVES))
    values = max_f32(values, permute_f32(values, SWAP_PAIRS))
    return get_first_f32(max_f32(values, permute_f32(values, SWAP_NEIGHBOURS)))


cdef inline Floats exp2(Floats exponents) noexcept nogil:
    """2 ** exponents, with a relative error below 4e-6. Exponents are clamped to ±60, which avoids subnormals."""
    exponents = min_f32(broadcast_f32(60), max_f32(broadcast_f32(-60), exponents))
    cdef Integers whole = round_to_i32(exponents)
    cdef Floats fraction = subtract_f32(exponents, convert_to_f32(whole))
    # The Chebyshev interpolant of degree 4 on [-0.5, 0.5].
    cdef Floats result = multiply_add_f32(broadcast_f32(0.00966637), fraction, broadcast_f32(0.05592198))
    result = multiply_add_f32(result, fraction, broadcast_f32(0.24022349))
    result = multiply_add_f32(result, fraction, broadcast_f32(0.69312105))
    result = multiply_add_f32(result, fraction, broadcast_f32(1))
    return reinterpret_as_f32(add_i32(reinterpret_as_integers(result), shift_left_i32(whole, 23)))
