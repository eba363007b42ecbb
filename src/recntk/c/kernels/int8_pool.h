/* Pooling of channels-last bytes. */

struct int8_slide {
    int size, count; /* of the input and of the output */
    int kernel, stride, dilation;
    int before, after; /* padding */
};

struct int8_pool {
    int images, channels;
    struct int8_slide y, x;
    int takes_largest;
    int32_t multiplier; /* Unless 0, this and `shift` scale a sum. Otherwise it is divided by its number of taps. */
    int shift, input_zero, zero;
};

#define POOLED 64 /* channels at a time */

INLINE void pool_channels(const struct int8_pool *p, const int8_t *image, int top, int left, int count, int8_t *output)
{
    int32_t results[POOLED], taps = 0;
    for (int c = 0; c < count; c++) results[c] = p->takes_largest ? -128 : 0;
    for (int i = 0, row = top; i < p->y.kernel; i++, row += p->y.dilation)
        for (int j = 0, column = left; j < p->x.kernel; j++, column += p->x.dilation) {
            if (row < 0 || row >= p->y.size || column < 0 || column >= p->x.size) continue;
            const int8_t *const pixel = image + (row * p->x.size + column) * p->channels;
            if (p->takes_largest)
                for (int c = 0; c < count; c++) results[c] = pixel[c] > results[c] ? pixel[c] : results[c];
            else
                for (int c = 0; c < count; c++) results[c] += pixel[c];
            taps++;
        }
    if (p->multiplier)
        ROLLED for (int c = 0; c < count; c++)
            results[c] = rescale(results[c] - taps * p->input_zero, p->multiplier, p->shift) + p->zero;
    else if (!p->takes_largest)
        ROLLED for (int c = 0; c < count; c++)
            results[c] = taps ? (results[c] + (results[c] > 0 ? taps : -taps) / 2) / taps : p->zero;
    for (int c = 0; c < count; c++) output[c] = (int8_t)clamp(results[c], -128, 127);
}

APART void int8_pool(const struct int8_pool *p, const int8_t *input, int8_t *output)
{
    for (int image = 0; image < p->images; image++, input += p->y.size * p->x.size * p->channels)
        for (int y = 0; y < p->y.count; y++)
            for (int x = 0; x < p->x.count; x++, output += p->channels)
                for (int c = 0; c < p->channels; c += POOLED)
                    pool_channels(p, input + c, y * p->y.stride - p->y.before, x * p->x.stride - p->x.before,
                                  smaller(POOLED, p->channels - c), output + c);
}
