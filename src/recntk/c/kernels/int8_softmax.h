/* Softmax of each row of bytes, in fixed point. The result has the scale 1/256 and the zero -128. */

struct int8_softmax {
    int rows, classes;     /* fewer than 4096, so that their sum fits */
    const int32_t *powers; /* e^-d as a fraction of 31 bits, for each distance from the largest byte */
};

/* 1 / x, for x from 1 to 2 with 31 bits of fraction: three of Newton's steps from a straight line. */
INLINE int32_t reciprocal(uint32_t x)
{
    const int32_t half = (int32_t)(x >> 1);
    int32_t guess = 1515870810 + fraction_product(half, -1010580540); /* 48/17 - 32/17 half, with 29 bits */
    for (int i = 0; i < 3; i++) guess += 4 * fraction_product(guess, (1 << 29) - fraction_product(half, guess));
    return guess >= 1 << 30 ? INT32_MAX : 2 * guess;
}

APART void int8_softmax(const struct int8_softmax *s, const int8_t *input, int8_t *output)
{
    for (int row = 0; row < s->rows; row++, input += s->classes, output += s->classes) {
        int largest = -128, shift = 35;
        uint32_t sum = 0;
        ROLLED for (int i = 0; i < s->classes; i++) largest = input[i] > largest ? input[i] : largest;
        ROLLED for (int i = 0; i < s->classes; i++) sum += ((uint32_t)s->powers[largest - input[i]] + (1 << 11)) >> 12;
        for (; sum < 1u << 31; shift--) sum *= 2;
        const int32_t factor = reciprocal(sum);
        ROLLED for (int i = 0; i < s->classes; i++) {
            const int32_t share = shift > 31 ? 0 : rescale(s->powers[largest - input[i]], factor, -shift);
            output[i] = (int8_t)smaller(share - 128, 127);
        }
    }
}
