/* One vector type for AVX-512, AVX2, SSE2 and NEON. Anything else, or -DRECNTK_PORTABLE, gets plain floats.
 * A convolution keeps TILE_ROWS pixels by TILE_COLUMNS vectors of sums in registers. */

#if __STDC_HOSTED__
#include <math.h>
#else /* Bare-metal compilers may have no headers; the firmware links these from its own libm. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
float acosf(float), acoshf(float), asinf(float), asinhf(float), atanf(float), atanhf(float), ceilf(float);
float cosf(float), coshf(float), erff(float), expf(float), fabsf(float), floorf(float), fmodf(float, float);
float logf(float), log1pf(float), powf(float, float), rintf(float), sinf(float), sinhf(float), sqrtf(float);
float tanf(float), truncf(float);
#define sqrtf __builtin_sqrtf /* one instruction on a processor with an FPU */
#define fabsf __builtin_fabsf
#endif

#if defined(__clang__)
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define ROLLED
#elif defined(__GNUC__) /* On Windows, GCC misaligns a wide vector that it passes to a function. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED
#define ROLLED
#else
#define INLINE static inline
#define UNROLLED
#define ROLLED
#endif

/* With a NaN as `x`, these and their vector forms give NaN. */
INLINE float at_least(float x, float low) { return low > x ? low : x; }
INLINE float at_most(float x, float high) { return high < x ? high : x; }
INLINE int smaller(int a, int b) { return a < b ? a : b; }

#if !defined(RECNTK_PORTABLE) && defined(__AVX512F__) && PANEL >= 16
#include <immintrin.h>
#define LANES 16
#define TILE_ROWS 6
#define TILE_COLUMNS 4
#define HAS_MASKS
typedef __m512 vec;
INLINE vec vec_all(float x) { return _mm512_set1_ps(x); }
INLINE vec vec_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void vec_store(float *p, vec v) { _mm512_storeu_ps(p, v); }
INLINE vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
INLINE vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return _mm512_fmadd_ps(a, b, sum); }
INLINE vec vec_at_least(vec x, vec low) { return _mm512_max_ps(low, x); }
INLINE vec vec_at_most(vec x, vec high) { return _mm512_min_ps(high, x); }
INLINE __mmask16 first_lanes(int n) { return (__mmask16)((1u << n) - 1); }
INLINE vec vec_load_some(const float *p, int n) { return _mm512_maskz_loadu_ps(first_lanes(n), p); }
INLINE void vec_store_some(float *p, vec v, int n) { _mm512_mask_storeu_ps(p, first_lanes(n), v); }

#elif !defined(RECNTK_PORTABLE) && defined(__AVX2__) && defined(__FMA__) && PANEL >= 8
#include <immintrin.h>
#define LANES 8
#define TILE_ROWS 6
#define TILE_COLUMNS 2
typedef __m256 vec;
INLINE vec vec_all(float x) { return _mm256_set1_ps(x); }
INLINE vec vec_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void vec_store(float *p, vec v) { _mm256_storeu_ps(p, v); }
INLINE vec vec_add(vec a, vec b) { return _mm256_add_ps(a, b); }
INLINE vec vec_mul(vec a, vec b) { return _mm256_mul_ps(a, b); }
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return _mm256_fmadd_ps(a, b, sum); }
INLINE vec vec_at_least(vec x, vec low) { return _mm256_max_ps(low, x); }
INLINE vec vec_at_most(vec x, vec high) { return _mm256_min_ps(high, x); }

#elif !defined(RECNTK_PORTABLE) && defined(__SSE2__)
#include <emmintrin.h>
#define LANES 4
#define TILE_ROWS 4
#define TILE_COLUMNS 2
typedef __m128 vec;
INLINE vec vec_all(float x) { return _mm_set1_ps(x); }
INLINE vec vec_load(const float *p) { return _mm_loadu_ps(p); }
INLINE void vec_store(float *p, vec v) { _mm_storeu_ps(p, v); }
INLINE vec vec_add(vec a, vec b) { return _mm_add_ps(a, b); }
INLINE vec vec_mul(vec a, vec b) { return _mm_mul_ps(a, b); }
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return _mm_add_ps(_mm_mul_ps(a, b), sum); }
INLINE vec vec_at_least(vec x, vec low) { return _mm_max_ps(low, x); }
INLINE vec vec_at_most(vec x, vec high) { return _mm_min_ps(high, x); }

#elif !defined(RECNTK_PORTABLE) && defined(__ARM_NEON)
#include <arm_neon.h>
#define LANES 4
#ifdef __aarch64__ /* 32 registers, against 16 */
#define TILE_ROWS 6
#define TILE_COLUMNS 4
#else
#define TILE_ROWS 4
#define TILE_COLUMNS 2
#endif
typedef float32x4_t vec;
INLINE vec vec_all(float x) { return vdupq_n_f32(x); }
INLINE vec vec_load(const float *p) { return vld1q_f32(p); }
INLINE void vec_store(float *p, vec v) { vst1q_f32(p, v); }
INLINE vec vec_add(vec a, vec b) { return vaddq_f32(a, b); }
INLINE vec vec_mul(vec a, vec b) { return vmulq_f32(a, b); }
#ifdef __ARM_FEATURE_FMA
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return vfmaq_f32(sum, a, b); }
#else
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return vmlaq_f32(sum, a, b); }
#endif
INLINE vec vec_at_least(vec x, vec low) { return vmaxq_f32(x, low); }
INLINE vec vec_at_most(vec x, vec high) { return vminq_f32(x, high); }

#else
#define LANES 1
#define TILE_ROWS 4
#define TILE_COLUMNS 4
typedef float vec;
INLINE vec vec_all(float x) { return x; }
INLINE vec vec_load(const float *p) { return *p; }
INLINE void vec_store(float *p, vec v) { *p = v; }
INLINE vec vec_add(vec a, vec b) { return a + b; }
INLINE vec vec_mul(vec a, vec b) { return a * b; }
INLINE vec vec_mul_add(vec a, vec b, vec sum) { return a * b + sum; }
INLINE vec vec_at_least(vec x, vec low) { return at_least(x, low); }
INLINE vec vec_at_most(vec x, vec high) { return at_most(x, high); }
#endif

#if LANES >= 8 /* These processors multiply faster than weights come from beyond their second cache. */
#define FETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T1)
#else
#define FETCH(address) (void)(address)
#endif

/* Load or store the first `n` lanes only, for a channel count that is no multiple of LANES. */
#ifndef HAS_MASKS
INLINE vec vec_load_some(const float *p, int n)
{
    if (LANES == 1 || n == LANES) return vec_load(p);
    float lanes[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = i < n ? p[i] : 0;
    return vec_load(lanes);
}

INLINE void vec_store_some(float *p, vec v, int n)
{
    if (LANES == 1 || n == LANES) {
        vec_store(p, v);
        return;
    }
    float lanes[LANES];
    vec_store(lanes, v);
    UNROLLED for (int i = 0; i < LANES; i++) if (i < n) p[i] = lanes[i];
}
#endif
