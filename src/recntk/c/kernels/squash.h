/* The logistic function and tanh without calls or branches, so that loops over them vectorise. */

/* Split e^x, for |x| <= 87, into `*power` (a power of two) times one plus the result. */
INLINE float exp_parts(float x, float *power)
{
    /* Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, which is then the float's low bits. */
    union { float real; unsigned bits; } word = {x * 1.44269504f + 12582912.0f};
    const unsigned exponent = (word.bits + 127) & 255;
    const float n = (float)((int)exponent - 127);
    const float r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, the first exact */
    word.bits = exponent << 23;
    *power = word.real;
    const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    return r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
}

INLINE float sigmoid(float x)
{
    float power;
    const float rest = exp_parts(at_most(at_least(-x, -87.0f), 87.0f), &power);
    const float y = 1.0f / (1.0f + power + power * rest);
    return x < -87.0f ? 0.0f : y;
}

INLINE float hyperbolic_tangent(float x)
{
    float power;
    const float rest = exp_parts(at_most(at_least(x + x, -20.0f), 20.0f), &power);
    const float less_one = power * rest + (power - 1.0f); /* e^2x - 1, precise near 0 */
    return less_one / (less_one + 2.0f);
}
