/* Products of bytes for AVX-512 and AVX2, with or without VNNI, for NEON, with or without its dot product, and for
 * the DSP instructions of the Cortex-M4 and M7. Anything else, or -DRECNTK_PORTABLE, gets plain integers.
 *
 * `ints` has a sum for each of INT_LANES channels. An `input_quad` is four of a pixel's inputs, and `quad_weights`
 * has four weights for each lane. A convolution keeps INT_ROWS pixels by INT_COLUMNS vectors of sums in registers.
 * A depthwise one takes DEPTH_VECTORS vectors of channels at a time. */

#if defined(__GNUC__) && !defined(RECNTK_PORTABLE)
#if defined(__AVX512BW__) && PANEL >= 16
#define INT_LANES 16
#define X86(name) _mm512_##name
#ifdef __AVX512VNNI__
#define VNNI _mm512_dpbusd_epi32
#endif
#elif defined(__AVX2__) && PANEL >= 8
#define INT_LANES 8
#define X86(name) _mm256_##name
#ifdef __AVXVNNI__
#define VNNI _mm256_dpbusd_avx_epi32
#endif
#elif defined(__ARM_NEON)
#define INT_LANES 4
#elif defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32)
#define ARM_DSP
#endif
#endif

#ifdef INT_LANES
typedef int32_t ints __attribute__((vector_size(4 * INT_LANES)));
typedef uint32_t unsigned_ints __attribute__((vector_size(4 * INT_LANES)));
INLINE ints ints_all(int32_t x) { return (ints){0} + x; }
INLINE ints ints_load(const void *p) { ints v; __builtin_memcpy(&v, p, sizeof v); return v; }
#else
#define INT_LANES 1
typedef int32_t ints;
typedef uint32_t unsigned_ints;
INLINE ints ints_all(int32_t x) { return x; }
INLINE ints ints_load(const int32_t *p) { return *p; }
INLINE ints ints_of_bytes(const int8_t *p) { return *p; }
INLINE void ints_store(int8_t *p, ints v, int low, int high) { *p = (int8_t)clamp(v, low, high); }
INLINE ints fraction_products(ints a, ints b) { return fraction_product(a, b); }
#endif

#if INT_LANES > 1 || defined(ARM_DSP)
INLINE int32_t word_at(const void *p) { int32_t word; __builtin_memcpy(&word, p, 4); return word; }
#endif

#if defined(VNNI) || INT_LANES == 4
typedef int8_t input_value;
typedef struct { input_value values[4]; } input_quad;
#elif defined(X86)
typedef int16_t input_value;
typedef struct { input_value values[4]; } input_quad;
#else
typedef int8_t input_value; /* until `quads_store` widens it */
typedef union { int16_t values[4]; int32_t pairs[2]; } input_quad; /* in the order 0, 2, 1, 3 */
#ifndef ARM_DSP
INLINE void quads_store(input_quad *restrict quads, const int8_t *restrict bytes, int count, int step)
{
    for (int i = 0; i < count; i++)
        UNROLLED for (int k = 0; k < 4; k++) quads[i * step].values[k] = bytes[4 * i + k % 2 * 2 + k / 2];
}
#endif
#endif

#if defined(X86)
#include <immintrin.h>
#define INT_ROWS 4
#define DEPTH_VECTORS 1
typedef long long raw_ints __attribute__((vector_size(4 * INT_LANES)));
typedef uint64_t long_ints __attribute__((vector_size(4 * INT_LANES)));
INLINE ints ints_of_bytes(const int8_t *p)
{
    const void *const bytes = p;
    return (ints)X86(cvtepi8_epi32)(INT_LANES == 16 ? _mm_loadu_si128(bytes) : _mm_loadl_epi64(bytes));
}
INLINE void ints_store(int8_t *p, ints v, int low, int high)
{
    const raw_ints inside = X86(min_epi32)(X86(max_epi32)((raw_ints)v, X86(set1_epi32)(low)), X86(set1_epi32)(high));
#if INT_LANES == 16
    _mm_storeu_si128((void *)p, _mm512_cvtepi32_epi8(inside));
#else
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(inside), _mm256_extracti128_si256(inside, 1));
    _mm_storel_epi64((void *)p, _mm_packs_epi16(shorts, shorts));
#endif
}
INLINE ints fraction_products(ints a, ints b)
{
    const long_ints even = (long_ints)X86(mul_epi32)((raw_ints)a, (raw_ints)b);
    const long_ints odd = (long_ints)X86(mul_epi32)((raw_ints)((long_ints)a >> 32), (raw_ints)((long_ints)b >> 32));
    return (ints)(((even + (1 << 30)) << 1 >> 32) | ((odd + (1 << 30)) >> 31 << 32));
}
#ifdef VNNI
#define INT_COLUMNS (INT_LANES / 4)
typedef ints quad_weights;
INLINE quad_weights weights_load(const int8_t *p) { return ints_load(p); }
INLINE ints add_quad(ints sum, const input_quad *x, quad_weights w)
{
    return (ints)VNNI((raw_ints)sum, X86(set1_epi32)(word_at(x)), (raw_ints)w);
}
#else /* Each channel has two sums until the end. */
#define INT_COLUMNS (INT_LANES / 8)
#define HAS_SPLIT_SUMS
typedef struct { ints low, high; } quad_weights, quad_sums;
INLINE ints shorts_of_bytes(const int8_t *p)
{
    long long __attribute__((vector_size(2 * INT_LANES))) bytes;
    __builtin_memcpy(&bytes, p, sizeof bytes);
    return (ints)X86(cvtepi8_epi16)(bytes);
}
INLINE quad_weights weights_load(const int8_t *p)
{
    return (quad_weights){shorts_of_bytes(p), shorts_of_bytes(p + 2 * INT_LANES)};
}
INLINE quad_sums add_quad(quad_sums sum, const input_quad *x, quad_weights w)
{
    long long quad;
    __builtin_memcpy(&quad, x, sizeof quad);
    sum.low += (ints)X86(madd_epi16)((raw_ints){0} + quad, (raw_ints)w.low);
    sum.high += (ints)X86(madd_epi16)((raw_ints){0} + quad, (raw_ints)w.high);
    return sum;
}
#if INT_LANES == 16
#define HALF(v, i) _mm512_extracti64x4_epi64((raw_ints)v, i)
#else
#define HALF(v, i) _mm256_extracti128_si256((raw_ints)v, i)
#endif
INLINE quad_sums sums_from(ints bias)
{
    return (quad_sums){(ints)X86(cvtepu32_epi64)(HALF(bias, 0)), (ints)X86(cvtepu32_epi64)(HALF(bias, 1))};
}
INLINE ints sums_total(quad_sums sum)
{
#if INT_LANES == 16
    const raw_ints low = (raw_ints)sum.low, high = (raw_ints)sum.high;
    const ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (ints)_mm512_permutex2var_epi32(low, (raw_ints)even, high) +
           (ints)_mm512_permutex2var_epi32(low, (raw_ints)(even + 1), high);
#else
    return (ints)_mm256_permute4x64_epi64(_mm256_hadd_epi32((raw_ints)sum.low, (raw_ints)sum.high), 0xd8);
#endif
}
#endif

#elif INT_LANES == 4
#include <arm_neon.h>
#define DEPTH_VECTORS 2
INLINE ints ints_of_bytes(const int8_t *p)
{
    return (ints)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(word_at(p)))));
}
INLINE void ints_store(int8_t *p, ints v, int low, int high)
{
    const int16x4_t shorts = vmovn_s32(vminq_s32(vmaxq_s32((int32x4_t)v, vdupq_n_s32(low)), vdupq_n_s32(high)));
    const int32_t word = vget_lane_s32((int32x2_t)vmovn_s16(vcombine_s16(shorts, shorts)), 0);
    __builtin_memcpy(p, &word, 4);
}
INLINE ints fraction_products(ints a, ints b) { return (ints)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE void add_tap(ints *sums, const int8_t *x, const int8_t *w)
{
    const int16x8_t products = vmull_s8(vld1_s8(x), vld1_s8(w));
    sums[0] = (ints)vaddw_s16((int32x4_t)sums[0], vget_low_s16(products));
    sums[1] = (ints)vaddw_s16((int32x4_t)sums[1], vget_high_s16(products));
}
typedef int8x16_t quad_weights;
INLINE quad_weights weights_load(const int8_t *p) { return vld1q_s8(p); }
#ifdef __ARM_FEATURE_DOTPROD
#define INT_ROWS 4
#define INT_COLUMNS 4
INLINE ints add_quad(ints sum, const input_quad *x, quad_weights w)
{
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)vdupq_n_s32(word_at(x)), w);
}
#else /* Each channel has two sums until the end. */
#define INT_ROWS (__SIZEOF_POINTER__ / 2) /* 4 with 32 registers, 2 with 16 */
#define INT_COLUMNS 2
#define HAS_SPLIT_SUMS
typedef struct { int32x4_t low, high; } quad_sums;
INLINE quad_sums add_quad(quad_sums sum, const input_quad *x, quad_weights w)
{
    const int8x8_t inputs = (int8x8_t)vdup_n_s32(word_at(x));
    return (quad_sums){vpadalq_s16(sum.low, vmull_s8(inputs, vget_low_s8(w))),
                       vpadalq_s16(sum.high, vmull_s8(inputs, vget_high_s8(w)))};
}
INLINE quad_sums sums_from(ints bias)
{
    const int32x4x2_t spread = vzipq_s32((int32x4_t)bias, vdupq_n_s32(0));
    return (quad_sums){spread.val[0], spread.val[1]};
}
INLINE ints sums_total(quad_sums sum)
{
    const int32x4x2_t parts = vuzpq_s32(sum.low, sum.high);
    return (ints)vaddq_s32(parts.val[0], parts.val[1]);
}
#endif

#elif defined(ARM_DSP) /* In assembly, since not every compiler has these as functions, or uses the rotation. */
#define INT_ROWS 2
#define INT_COLUMNS 2
#define DEPTH_VECTORS 4
#define DSP_1(name, code) INLINE int32_t name(int32_t a) { int32_t r; __asm__(code : "=r"(r) : "r"(a)); return r; }
#define DSP_3(name, code) \
    INLINE int32_t name(int32_t a, int32_t b, int32_t sum) \
    { \
        __asm__(code " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b)); \
        return sum; \
    }
DSP_1(even_bytes, "sxtb16 %0, %1")
DSP_1(odd_bytes, "sxtb16 %0, %1, ror #8")
DSP_1(halved_to_byte, "ssat %0, #8, %1, asr #1")
DSP_3(add_both_products, "smlad")
DSP_3(add_low_product, "smlabb")
DSP_3(add_high_product, "smlatt")
DSP_3(add_upper_word, "smmlar")
INLINE void quads_store(input_quad *restrict quads, const int8_t *restrict bytes, int count, int step)
{
    ROLLED do {
        const int32_t word = word_at(bytes);
        quads->pairs[0] = even_bytes(word), quads->pairs[1] = odd_bytes(word);
        quads += step, bytes += 4;
    } while (--count);
}
typedef struct { int32_t even, odd; } quad_weights;
INLINE quad_weights weights_load(const int8_t *p)
{
    const int32_t word = word_at(p);
    return (quad_weights){even_bytes(word), odd_bytes(word)};
}
INLINE ints add_quad(ints sum, const input_quad *x, quad_weights w)
{
    return add_both_products(x->pairs[1], w.odd, add_both_products(x->pairs[0], w.even, sum));
}
INLINE void add_tap(ints *sums, const int8_t *inputs, const int8_t *weights)
{
    const quad_weights x = weights_load(inputs), w = weights_load(weights);
    sums[0] = add_low_product(x.even, w.even, sums[0]), sums[2] = add_high_product(x.even, w.even, sums[2]);
    sums[1] = add_low_product(x.odd, w.odd, sums[1]), sums[3] = add_high_product(x.odd, w.odd, sums[3]);
}
/* `rescale` for a negative shift, plus `zero`, clamped to a byte. Twice the multiplier wraps round to 2^32 less,
 * which adding the sum itself makes up for. The last bit of the shift is left to the clamp, after a half is added. */
INLINE int8_t shrunk_to_byte(int32_t sum, int32_t multiplier, int32_t shift, int32_t zero)
{
    const int32_t rough = add_upper_word(sum, (int32_t)(2u * (uint32_t)multiplier), sum);
    return (int8_t)halved_to_byte(((rough + (rough >> 31)) >> ~shift) + 2 * zero + 1);
}

#else
#define INT_ROWS 2
#define INT_COLUMNS 2
#define DEPTH_VECTORS 4
typedef struct { int32_t values[4]; } quad_weights;
INLINE quad_weights weights_load(const int8_t *p) { return (quad_weights){{p[0], p[2], p[1], p[3]}}; }
INLINE ints add_quad(ints sum, const input_quad *x, quad_weights w)
{
    UNROLLED for (int k = 0; k < 4; k++) sum += x->values[k] * w.values[k];
    return sum;
}
#endif

#if INT_LANES != 4 && !defined(ARM_DSP)
INLINE void add_tap(ints *sums, const int8_t *x, const int8_t *w)
{
    UNROLLED for (int j = 0; j < DEPTH_VECTORS; j++) sums[j] += ints_of_bytes(x + j) * ints_of_bytes(w + j);
}
#endif

#ifndef HAS_SPLIT_SUMS
typedef ints quad_sums;
INLINE quad_sums sums_from(ints bias) { return bias; }
INLINE ints sums_total(quad_sums sum) { return sum; }
#endif

RESCALING(rescale_lanes, ints, unsigned_ints, fraction_products)
