/* A bank of filters that each weigh a few neighbouring inputs, as mel filters do.
 * For each filter, `bands` has the place of its first input, the number of its weights, and those. */

struct bank {
    int rows, inputs, filters;
};

static void bank(const struct bank *b, const float *input, const float *bands, float *restrict output)
{
    for (int row = 0; row < b->rows; row++, input += b->inputs) {
        const float *band = bands;
        for (int filter = 0; filter < b->filters; filter++) {
            const float *const x = input + (int)band[0], *const weights = band + 2;
            const int count = (int)band[1];
            float sum = 0;
            for (int i = 0; i < count; i++) sum += x[i] * weights[i];
            *output++ = sum;
            band = weights + count;
        }
    }
}
