/* Each loop is written once, without branches, and the compiler vectorizes it for each instruction
 * set. Only float16 needs intrinsics. */
#include "simd/convert_loops.h"

#include "base/bits.h"

#include <string.h>

#define FLOAT32_SIGN 0x80000000U
#define FLOAT32_INFINITY 0x7f800000U
/* PyTorch's bfloat16 NaN depends on its code path. This is the one of its x86-64 vector loops. */
#define BFLOAT16_NAN 0xffff

/* ---- One element ---- */

/* Keeps 13 significant bits, and sets the last if any after it was set. That is two more than
 * float16 has, and few enough that float32 holds them exactly wherever bfloat16 is not zero. */
static PIN_ALWAYS_INLINE float round_to_odd(uint64_t bits) {
    const uint64_t dropped = ((uint64_t)1 << 40) - 1;
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

static PIN_ALWAYS_INLINE uint16_t round_to_bfloat16(uint32_t bits) {
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    uint32_t is_nan = (int32_t)(bits & ~FLOAT32_SIGN) > (int32_t)FLOAT32_INFINITY;
    return (uint16_t)(rounded | (-is_nan & BFLOAT16_NAN));
}

/* ---- Loops ---- */

/* `target` is an attribute, so it can have no parentheses. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */

#define FLOAT_LOOP(name, target, from_type, to_type, expression)                                   \
    target static void name(char *restrict to, const char *restrict from, size_t count) {          \
        for (size_t i = 0; i < count; i++) {                                                       \
            from_type value;                                                                       \
            memcpy(&value, from + i * sizeof value, sizeof value);                                 \
            to_type result = expression;                                                           \
            memcpy(to + i * sizeof result, &result, sizeof result);                                \
        }                                                                                          \
    }

#define INTEGER_LOOP(set, target, sign, from_bits, to_bits)                                        \
    target static uint64_t set##_##sign##from_bits##_to_##to_bits(                                 \
        char *restrict to, const char *restrict from, size_t count, uint64_t bias) {               \
        uint##from_bits##_t seen = 0;                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            sign##from_bits##_t value;                                                             \
            memcpy(&value, from + i * sizeof value, sizeof value);                                 \
            seen |= (uint##from_bits##_t)((uint##from_bits##_t)value + (uint##from_bits##_t)bias); \
            uint##to_bits##_t result = (uint##to_bits##_t)value;                                   \
            memcpy(to + i * sizeof result, &result, sizeof result);                                \
        }                                                                                          \
        return seen;                                                                               \
    }

#define UNSIGNED_LOOPS(set, target, bits)                                                          \
    INTEGER_LOOP(set, target, uint, bits, 8)                                                       \
    INTEGER_LOOP(set, target, uint, bits, 16)                                                      \
    INTEGER_LOOP(set, target, uint, bits, 32)                                                      \
    INTEGER_LOOP(set, target, uint, bits, 64)

#define UNSIGNED_ROW(set, bits)                                                                    \
    {                                                                                              \
        set##_uint##bits##_to_8, set##_uint##bits##_to_16, set##_uint##bits##_to_32,               \
            set##_uint##bits##_to_64                                                               \
    }

/* Defines the pin_convert_loops `set`, given the functions set_from_float16, set_to_float16 and
 * set_to_bfloat16. */
#define LOOP_SET(set, target)                                                                      \
    UNSIGNED_LOOPS(set, target, 8)                                                                 \
    UNSIGNED_LOOPS(set, target, 16)                                                                \
    UNSIGNED_LOOPS(set, target, 32)                                                                \
    UNSIGNED_LOOPS(set, target, 64)                                                                \
    INTEGER_LOOP(set, target, int, 8, 16)                                                          \
    INTEGER_LOOP(set, target, int, 8, 32)                                                          \
    INTEGER_LOOP(set, target, int, 8, 64)                                                          \
    INTEGER_LOOP(set, target, int, 16, 32)                                                         \
    INTEGER_LOOP(set, target, int, 16, 64)                                                         \
    INTEGER_LOOP(set, target, int, 32, 64)                                                         \
    FLOAT_LOOP(set##_from_float64, target, double, float, (float)value)                            \
    FLOAT_LOOP(set##_from_float64_to_odd, target, uint64_t, float, round_to_odd(value))            \
    FLOAT_LOOP(set##_from_bfloat16, target, uint16_t, uint32_t, (uint32_t)value << 16)             \
    FLOAT_LOOP(set##_to_float64, target, float, double, (double)value)                             \
    static const pin_convert_loops set = {                                                         \
        {UNSIGNED_ROW(set, 8), UNSIGNED_ROW(set, 16), UNSIGNED_ROW(set, 32),                       \
         UNSIGNED_ROW(set, 64)},                                                                   \
        {{NULL, set##_int8_to_16, set##_int8_to_32, set##_int8_to_64},                             \
         {NULL, NULL, set##_int16_to_32, set##_int16_to_64},                                       \
         {NULL, NULL, NULL, set##_int32_to_64}},                                                   \
        set##_from_float64,                                                                        \
        set##_from_float64_to_odd,                                                                 \
        set##_from_bfloat16,                                                                       \
        set##_from_float16,                                                                        \
        set##_to_float64,                                                                          \
        set##_to_bfloat16,                                                                         \
        set##_to_float16}

/* A loop around an intrinsic, which turns a whole `from_vector` into a `to_vector`. */
#define VECTOR_LOOP(name, target, from_vector, from_bytes, to_vector, to_bytes, expression)        \
    target static PIN_ALWAYS_INLINE void name##_step(char *to, const char *from, size_t count) {   \
        from_vector value = {0};                                                                   \
        memcpy(&value, from, (from_bytes)*count);                                                  \
        to_vector result = expression;                                                             \
        memcpy(to, &result, (to_bytes)*count);                                                     \
    }                                                                                              \
    target static void name(char *to, const char *from, size_t count) {                            \
        const size_t lanes = sizeof(from_vector) / (from_bytes);                                   \
        size_t step = 0;                                                                           \
        for (; step + lanes <= count; step += lanes) {                                             \
            name##_step(to + step * (to_bytes), from + step * (from_bytes), lanes);                \
        }                                                                                          \
        for (; step < count; step++) {                                                             \
            name##_step(to + step * (to_bytes), from + step * (from_bytes), 1);                    \
        }                                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#if defined(__x86_64__)
#include <immintrin.h>

static PIN_ALWAYS_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static PIN_ALWAYS_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Baseline x86-64 has no float16. These two give what F16C does, which makes a NaN quiet. */
static PIN_ALWAYS_INLINE uint16_t round_to_float16(uint32_t bits) {
    uint32_t size = bits & ~FLOAT32_SIGN;
    uint32_t result = 0x7c00;
    if (size > FLOAT32_INFINITY) {
        result = 0x7e00 | (size >> 13 & 0x3ff);
    } else if (size < bits_of(0x1p-14F)) {
        /* The last place of a float32 near 0.5 is that of a subnormal float16. */
        result = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    } else if (size < bits_of(0x1p16F)) {
        result = (size - ((127U - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    }
    return (uint16_t)(result | (bits & FLOAT32_SIGN) >> 16);
}

static PIN_ALWAYS_INLINE uint32_t widen_float16(uint32_t bits) {
    uint32_t size = bits & 0x7fff;
    uint32_t result = (size << 13) + ((127U - 15) << 23);
    if (size >= 0x7c00) {
        result = FLOAT32_INFINITY | size << 13 | (size > 0x7c00 ? 1U << 22 : 0);
    } else if (size < 0x400) {
        result = bits_of((float)size * 0x1p-24F);
    }
    return result | (bits << 16 & FLOAT32_SIGN);
}

FLOAT_LOOP(baseline_from_float16, , uint16_t, uint32_t, widen_float16(value))
FLOAT_LOOP(baseline_to_float16, , uint32_t, uint16_t, round_to_float16(value))
FLOAT_LOOP(baseline_to_bfloat16, , uint32_t, uint16_t, round_to_bfloat16(value))
LOOP_SET(baseline, );

/* Every CPU with AVX2 has F16C. */
#define WITH_AVX2 __attribute__((target("avx2,f16c")))

/* As round_to_bfloat16(). The compilers' own vectors narrow each term apart, at half the speed. */
WITH_AVX2 static PIN_ALWAYS_INLINE __m128i round_eight_to_bfloat16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i sum = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd);
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    __m256i rounded = _mm256_srli_epi32(_mm256_or_si256(sum, is_nan), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

VECTOR_LOOP(avx2_to_bfloat16, WITH_AVX2, __m256, 4, __m128i, 2, round_eight_to_bfloat16(value))
VECTOR_LOOP(avx2_from_float16, WITH_AVX2, __m128i, 2, __m256, 4, _mm256_cvtph_ps(value))
VECTOR_LOOP(avx2_to_float16, WITH_AVX2, __m256, 4, __m128i, 2,
            _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
LOOP_SET(avx2, WITH_AVX2);

const pin_convert_loops *const *pin_convert_loop_sets(void) {
    static const pin_convert_loops *const sets[] = {&avx2, &baseline, NULL};
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? sets : sets + 1;
}
#else
#include <arm_neon.h>

VECTOR_LOOP(neon_from_float16, , uint16x4_t, 2, float32x4_t, 4,
            vcvt_f32_f16(vreinterpret_f16_u16(value)))
VECTOR_LOOP(neon_to_float16, , float32x4_t, 4, float16x4_t, 2, vcvt_f16_f32(value))
FLOAT_LOOP(neon_to_bfloat16, , uint32_t, uint16_t, round_to_bfloat16(value))
LOOP_SET(neon, );

const pin_convert_loops *const *pin_convert_loop_sets(void) {
    static const pin_convert_loops *const sets[] = {&neon, NULL};
    return sets;
}
#endif
