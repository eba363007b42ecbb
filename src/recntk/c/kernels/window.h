/* Pooling and depthwise convolution: each channel of a channels-last image is reduced over a sliding window. */

struct slide {
    int size, count; /* of the input and of the output */
    int kernel, stride, dilation;
    int before, after; /* padding */
};

struct window {
    int images, channels;
    struct slide y, x;
    int counts_padding;          /* whether an average divides by the padding too */
    const float *weights, *bias; /* depthwise: [y][x][channel] and [channel] */
    float low, high;
    void (*activate)(float *values, int pixels);
};

enum reduction { WEIGHTED, LARGEST, AVERAGE };

struct span {
    int origin;     /* input position of tap 0 */
    int first, end; /* the taps inside the input */
    int padded;     /* how many are inside the input or its padding */
};

INLINE struct span span_at(const struct slide *s, int position)
{
    struct span span = {position * s->stride - s->before, 0, s->kernel, s->kernel};
    while (span.first < span.end && span.origin + span.first * s->dilation < 0) span.first++;
    while (span.end > span.first && span.origin + (span.end - 1) * s->dilation >= s->size) span.end--;
    while (span.padded > 1 && span.origin + (span.padded - 1) * s->dilation >= s->size + s->after) span.padded--;
    return span;
}

#define NEIGHBOURS 4 /* pixels that share each load of a weight */

/* Compute `vectors` vectors of `pixels` output pixels with like spans, from `channel` on. Each has `lanes` channels. */
INLINE void window_channels(const struct window *w, const enum reduction kind, const float *image, float *output,
                            struct span y, struct span x, int channel, const int pixels, const int vectors,
                            const int lanes)
{
    const int channels = w->channels, step = w->x.dilation * channels, stride = w->x.stride * channels;
    vec sums[4][NEIGHBOURS];
    UNROLLED for (int j = 0; j < vectors; j++)
        UNROLLED for (int p = 0; p < pixels; p++)
            sums[j][p] = kind == WEIGHTED ? vec_load_some(w->bias + channel + j * LANES, lanes)
                                          : vec_all(kind == LARGEST ? -INFINITY : 0);
    for (int row = y.first; row < y.end; row++) {
        int at = ((y.origin + row * w->y.dilation) * w->x.size + x.origin) * channels + x.first * step + channel;
        int tap = (row * w->x.kernel + x.first) * channels + channel;
        for (int column = x.first; column < x.end; column++, at += step, tap += channels)
            UNROLLED for (int j = 0; j < vectors; j++)
                UNROLLED for (int p = 0; p < pixels; p++) {
                    const vec value = vec_load_some(image + at + p * stride + j * LANES, lanes), sum = sums[j][p];
                    if (kind == WEIGHTED)
                        sums[j][p] = vec_mul_add(value, vec_load_some(w->weights + tap + j * LANES, lanes), sum);
                    else
                        sums[j][p] = kind == LARGEST ? vec_at_least(sum, value) : vec_add(sum, value);
                }
    }
    const int count = w->counts_padding ? y.padded * x.padded : (y.end - y.first) * (x.end - x.first);
    UNROLLED for (int j = 0; j < vectors; j++)
        UNROLLED for (int p = 0; p < pixels; p++) {
            vec sum = sums[j][p];
            if (kind == WEIGHTED) sum = vec_at_most(vec_at_least(sum, vec_all(w->low)), vec_all(w->high));
            if (kind == AVERAGE && count) sum = vec_mul(sum, vec_all(1.0f / (float)count));
            vec_store_some(output + p * channels + channel + j * LANES, sum, lanes);
        }
}

INLINE void window_pixels(const struct window *w, const enum reduction kind, const float *image, float *output,
                          struct span y, struct span x, const int pixels)
{
    int c = 0;
    for (; pixels == 1 && c + 4 * LANES <= w->channels; c += 4 * LANES)
        window_channels(w, kind, image, output, y, x, c, pixels, 4, LANES);
    for (; c + 2 * LANES <= w->channels; c += 2 * LANES)
        window_channels(w, kind, image, output, y, x, c, pixels, 2, LANES);
    for (; c < w->channels; c += LANES)
        window_channels(w, kind, image, output, y, x, c, pixels, 1, smaller(LANES, w->channels - c));
}

INLINE void slide_window(const struct window *layer, const enum reduction kind, const float *input, float *output)
{
    const struct window copy = *layer, *w = &copy; /* which no store to `output` can change */
    const int channels = w->channels;
    for (int image = 0; image < w->images; image++, input += w->y.size * w->x.size * channels) {
        for (int row = 0; row < w->y.count; row++) {
            const struct span y = span_at(&w->y, row);
            for (int column = 0, pixels; column < w->x.count; column += pixels, output += pixels * channels) {
                const struct span x = span_at(&w->x, column);
                const int last = column + NEIGHBOURS - 1;
                const int is_inside = !x.first && last < w->x.count && span_at(&w->x, last).end == w->x.kernel;
                pixels = LANES > 1 && kind == WEIGHTED && is_inside ? NEIGHBOURS : 1;
                if (pixels == 1) window_pixels(w, kind, input, output, y, x, 1);
                else window_pixels(w, kind, input, output, y, x, NEIGHBOURS);
            }
            if (w->activate) w->activate(output - w->x.count * channels, w->x.count);
        }
    }
}

#ifdef USES_DEPTHWISE
static void depthwise(const struct window *w, const float *in, float *out) { slide_window(w, WEIGHTED, in, out); }
#endif
#ifdef USES_MAX_POOL
static void max_pool(const struct window *w, const float *in, float *out) { slide_window(w, LARGEST, in, out); }
#endif
#ifdef USES_AVERAGE_POOL
static void average_pool(const struct window *w, const float *in, float *out) { slide_window(w, AVERAGE, in, out); }
#endif
