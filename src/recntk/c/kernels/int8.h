/* Integer arithmetic that rounds as TFLite Micro does. A byte `q` stands for the number `scale * (q - zero)`. */

#include <stdint.h>

#ifdef __GNUC__
#define APART static __attribute__((noinline)) /* one copy for all layers */
#else
#define APART static
#endif

INLINE int32_t clamp(int32_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : x; }

/* Halves go away from zero, and NaN gives the lowest byte. */
INLINE int8_t quantize(float x, float scale, int zero)
{
    const float halves = x / (0.5f * scale), low = (float)(-256 - 2 * zero), high = (float)(254 - 2 * zero);
    const int32_t whole = (int32_t)at_most(halves > low ? halves : low, high);
    return (int8_t)(whole - whole / 2 + zero);
}

/* The product of two fractions of 31 bits. Halves go up. */
INLINE int32_t fraction_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31); }

/* Multiply by `multiplier / 2^31 * 2^shift`. This rounds twice, the second time with halves away from zero. */
#define RESCALING(name, type, unsigned_type, product) \
    INLINE type name(type x, type multiplier, type shift) \
    { \
        const type right = -shift & (shift >> 31); \
        const type rough = product((type)((unsigned_type)x << (unsigned_type)(shift + right)), multiplier); \
        const type sign = rough >> 31; \
        const unsigned_type half = (1u << (unsigned_type)right) >> 1; \
        return ((type)(((unsigned_type)((rough ^ sign) - sign) + half) >> (unsigned_type)right) ^ sign) - sign; \
    }
RESCALING(rescale, int32_t, uint32_t, fraction_product)
