/* Convolutions of channels-last bytes. A dense layer is a convolution with one tap. Padding is never stored. */

struct int8_filter {
    int extent[3];         /* output pixels: images, rows and columns */
    int step[3];           /* from one to the next: input bytes, input rows and input bytes */
    int height, width;     /* of the input, in rows and bytes */
    int line;              /* bytes from one of its rows to the next */
    int groups, channels;  /* output channels of one group */
    int depth;             /* adjacent bytes that one tap reads */
    int tap_count;
    const int32_t *taps;   /* the row and the byte at which each starts for the first pixel */
    int quads;             /* the bytes of all taps, in fours */
    int is_direct;         /* whether those are one run inside the input */
    const int8_t *weights; /* [group][panel][quad][PANEL][4], or for a depthwise one [tap][channel] */
    const int32_t *bias;   /* less `input_zero` times the sum of the weights */
    const int32_t *weight_sums, *multipliers;
    const int8_t *shifts;
    int input_zero, zero, low, high;
    int is_usual;          /* whether all shifts are negative, and the clamp is a byte's own */
};

#if defined(USES_INT8_DEPTHWISE) || INT_LANES == 1
static int8_t gathered[GATHERED_BYTES];
#endif

/* Turn the sums of some pixels, for one vector of channels, into bytes. */
INLINE void int8_finish(const struct int8_filter *f, const ints *sums, const int pixels, int channel,
                        int8_t *restrict output, int stride, const int lanes, const int is_usual)
{
    const ints multiplier = ints_load(f->multipliers + channel), shift = ints_of_bytes(f->shifts + channel);
    (void)is_usual;
    UNROLLED for (int r = 0; r < pixels; r++) {
#ifdef ARM_DSP
        if (is_usual) {
            output[r * stride] = shrunk_to_byte(sums[r], multiplier, shift, f->zero);
            continue;
        }
#endif
        int8_t bytes[INT_LANES];
        const int is_whole = INT_LANES == 1 || lanes == INT_LANES;
        const ints values = rescale_lanes(sums[r], multiplier, shift) + f->zero;
        ints_store(is_whole ? output + r * stride : bytes, values, f->low, f->high);
        for (int i = 0; !is_whole && i < lanes; i++) output[r * stride + i] = bytes[i];
    }
}

#ifdef ARM_DSP
#define IS_USUAL(f) ((f)->is_usual)
#else
#define IS_USUAL(f) 0
#endif

#ifdef USES_INT8_CONV
static input_quad patches[PATCH_QUADS]; /* the inputs of PATCH_PIXELS pixels */

/* Without vectors the quads of a tile's pixels take turns, so that one pointer serves them all. */
#define QUAD_STEP(rows) (INT_LANES == 1 ? (rows) : 1)
#define PIXEL_STEP(f) (INT_LANES == 1 ? 1 : (f)->quads)

#define ADD_QUADS(k) \
    UNROLLED for (int j = 0; j < columns; j++) { \
        const int at = j * INT_LANES / PANEL * panel_size + (k * PANEL + j * INT_LANES % PANEL) * 4; \
        const quad_weights w = weights_load(weights + at); \
        UNROLLED for (int r = 0; r < rows; r++) \
            sums[j][r] = add_quad(sums[j][r], inputs + k * rows + r * pixel_step, w); \
    }

/* `channel` counts those of earlier groups too, each filled up to whole panels. */
INLINE void int8_tile(const struct int8_filter *f, const input_quad *inputs, unsigned channel, int8_t *restrict output,
                      const int rows, const int columns, const int lanes, const int is_usual)
{
    const int panel_size = 4 * PANEL * f->quads, pixel_step = PIXEL_STEP(f);
    const int8_t *weights = f->weights + channel / PANEL * panel_size + channel % PANEL * 4;
    quad_sums sums[4][INT_ROWS];
    UNROLLED for (int j = 0; j < columns; j++) {
        ints bias = ints_load(f->bias + channel + j * INT_LANES);
#ifdef VNNI
        bias -= 128 * ints_load(f->weight_sums + channel + j * INT_LANES);
#endif
        UNROLLED for (int r = 0; r < rows; r++) sums[j][r] = sums_from(bias);
    }
    int left = f->quads;
#ifdef ARM_DSP /* two quads in a turn */
    if (left % 2) { ADD_QUADS(0) }
    inputs += left % 2 * rows, weights += left % 2 * 4 * PANEL;
    ROLLED for (left /= 2; left; left--, inputs += 2 * rows, weights += 8 * PANEL) {
        __asm__("" : "+r"(inputs), "+r"(weights), "+r"(left)); /* which keeps compilers from deriving more of them */
        ADD_QUADS(0)
        __asm__ volatile("" ::: "memory"); /* and from loading more than the registers hold */
        ADD_QUADS(1)
    }
#else
    ROLLED for (; left; left--, inputs += QUAD_STEP(rows), weights += 4 * PANEL) { ADD_QUADS(0) }
#endif
    UNROLLED for (int j = 0; j < columns; j++) {
        ints totals[INT_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) totals[r] = sums_total(sums[j][r]);
        const int at = j * INT_LANES;
        int8_finish(f, totals, rows, (int)channel + at, output + at, f->groups * f->channels, lanes, is_usual);
    }
}

/* Compute `count` channels of some pixels, in the widest tiles that fit. */
INLINE void int8_tiles(const struct int8_filter *f, const input_quad *inputs, int channel, int count,
                       int8_t *restrict output, const int rows, const int columns, const int is_usual)
{
    const int end = channel + count, wide = columns * INT_LANES;
    ROLLED for (; channel + wide <= end; channel += wide, output += wide)
        int8_tile(f, inputs, channel, output, rows, columns, INT_LANES, is_usual);
    if (INT_LANES > 1 && columns > 2 && channel + 2 * INT_LANES <= end) {
        int8_tile(f, inputs, channel, output, rows, 2, INT_LANES, is_usual);
        channel += 2 * INT_LANES, output += 2 * INT_LANES;
    }
    ROLLED for (; channel < end; channel += INT_LANES, output += INT_LANES)
        int8_tile(f, inputs, channel, output, rows, 1, smaller(INT_LANES, end - channel), is_usual);
}

#define INT8_TILES(name, rows, columns) \
    APART void name(const struct int8_filter *f, const input_quad *inputs, int channel, int count, \
                    int8_t *restrict output) \
    { \
        if (IS_USUAL(f)) int8_tiles(f, inputs, channel, count, output, rows, columns, 1); \
        else int8_tiles(f, inputs, channel, count, output, rows, columns, 0); \
    }
INT8_TILES(several_pixels, INT_ROWS, INT_COLUMNS)
INT8_TILES(one_pixel, 1, 4)

#ifdef VNNI /* It takes unsigned inputs, so each is made 128 larger. */
#define FLIP (-128)
#else
#define FLIP 0
#endif

#if defined(X86) && !defined(VNNI)
#define LONGEST_RUN 16
#define COPY_RUN(at, size) \
    { \
        void *const shorts = to + at; \
        const void *const bytes = from + at; \
        if (size == 4) _mm_storel_epi64(shorts, _mm_cvtepi8_epi16(_mm_cvtsi32_si128(word_at(bytes)))); \
        else _mm256_storeu_si256(shorts, _mm256_cvtepi8_epi16(_mm_loadu_si128(bytes))); \
    }
#else
#define LONGEST_RUN (4 * INT_LANES)
#define COPY_RUN(at, size) \
    { \
        typedef int8_t run __attribute__((vector_size(size), aligned(1), may_alias)); \
        *(run *)(to + at) = *(const run *)(from + at) ^ FLIP; \
    }
#endif

/* The last run overlaps the one before. */
#define COPY_IN_RUNS(size) \
    if (count >= size) { \
        for (int i = 0; i < count - size; i += size) COPY_RUN(i, size) \
        COPY_RUN(count - size, size) \
        return; \
    }

INLINE void copy_bytes(input_value *restrict to, const int8_t *restrict from, int count)
{
#if INT_LANES > 1
    COPY_IN_RUNS(LONGEST_RUN) COPY_IN_RUNS(16) COPY_IN_RUNS(4)
#elif defined(ARM_DSP)
    ROLLED for (; count >= 4; count -= 4, to += 4, from += 4) __builtin_memcpy(to, from, 4);
#endif
    ROLLED for (int i = 0; i < count; i++) to[i] = (int8_t)(from[i] ^ FLIP);
}

/* Collect the bytes under all taps of the window at `top` and `left`. */
APART void gather_window(const struct int8_filter *f, const int8_t *image, int top, int left, input_value *restrict to)
{
    const int depth = f->depth, width = f->width, line = f->line, height = f->height;
    const int8_t padding = (int8_t)(f->input_zero ^ FLIP);
    for (const int32_t *tap = f->taps, *end = tap + 2 * f->tap_count; tap != end; tap += 2, to += depth) {
        const int row = top + tap[0], start = left + tap[1];
        int first = 0, last = depth;
        if (row < 0 || row >= height || start < 0 || start + depth > width) {
            first = row < 0 || row >= height ? depth : clamp(-start, 0, depth);
            last = clamp(width - start, first, depth);
            for (int i = 0; i < first; i++) to[i] = padding;
            for (int i = last; i < depth; i++) to[i] = padding;
            if (first == last) continue;
        }
        copy_bytes(to + first, image + (row * line + start + first), last - first);
    }
}

APART void int8_conv(const struct int8_filter *f, const int8_t *input, int8_t *output)
{
    const int total = f->extent[0] * f->extent[1] * f->extent[2], stride = f->groups * f->channels;
    const int band = INT_LANES == 1 ? INT_ROWS : PATCH_PIXELS; /* pixels that share one pass over the weights */
    const int chunk = INT_LANES == 1 ? f->channels : 4 * INT_LANES, quads = f->quads;
    for (int group = 0; group < f->groups; group++) {
        const int base = group * ((f->channels + PANEL - 1) / PANEL * PANEL);
        for (int first = 0, image = 0, y = 0, x = 0; first < total; first += band) {
            const int pixels = smaller(band, total - first);
            ROLLED for (int i = 0; i < pixels; i++) {
                const int8_t *bytes = input + image * f->step[0];
                const int top = y * f->step[1], left = x * f->step[2] + group * f->depth;
#if INT_LANES > 1
                gather_window(f, bytes, top, left, (input_value *)(patches + i * quads));
#else
                if (!f->is_direct) gather_window(f, bytes, top, left, gathered);
                bytes = f->is_direct ? bytes + top * f->line + left : gathered;
                quads_store(patches + i * PIXEL_STEP(f), bytes, quads, QUAD_STEP(pixels));
#endif
                if (++x == f->extent[2]) x = 0, y++;
                if (y == f->extent[1]) y = 0, image++;
            }
            for (int channel = 0; channel < f->channels; channel += chunk) {
                const int count = smaller(chunk, f->channels - channel);
                int8_t *const to = output + first * stride + group * f->channels + channel;
                int i = 0;
                for (; i + INT_ROWS <= pixels; i += INT_ROWS)
                    several_pixels(f, patches + i * quads, base + channel, count, to + i * stride);
                for (; i < pixels; i++) one_pixel(f, patches + i * quads, base + channel, count, to + i * stride);
            }
        }
    }
}
#endif

#ifdef USES_INT8_DEPTHWISE
#define DEPTH_BLOCK (DEPTH_VECTORS * INT_LANES)

/* A last block that would reach past the end overlaps the one before. */
INLINE void depthwise_blocks(const struct int8_filter *f, const int8_t *const *taps, const int tap_count,
                             int8_t *restrict output, const int is_usual)
{
    const int channels = f->channels;
    ROLLED for (int next = 0; next < channels; next += DEPTH_BLOCK) {
        const int channel = smaller(next, channels - DEPTH_BLOCK);
        const int8_t *weights = f->weights + channel;
        ints sums[DEPTH_VECTORS];
        UNROLLED for (int j = 0; j < DEPTH_VECTORS; j++) sums[j] = ints_load(f->bias + channel + j * INT_LANES);
        int tap = 0;
        ROLLED for (; tap + 3 <= tap_count; tap += 3)
            UNROLLED for (int k = 0; k < 3; k++, weights += channels) add_tap(sums, taps[tap + k] + channel, weights);
        ROLLED for (; tap < tap_count; tap++, weights += channels) add_tap(sums, taps[tap] + channel, weights);
        UNROLLED for (int j = 0, at = channel; j < DEPTH_VECTORS; j++, at += INT_LANES)
            int8_finish(f, sums + j, 1, at, output + at, 0, INT_LANES, is_usual);
    }
}

APART void depthwise_pixel(const struct int8_filter *f, const int8_t *const *taps, int8_t *restrict output)
{
    if (f->channels < DEPTH_BLOCK) {
        ROLLED for (int c = 0; c < f->channels; c++) {
            int32_t sum = f->bias[c];
            ROLLED for (int tap = 0; tap < f->tap_count; tap++) sum += taps[tap][c] * f->weights[tap * f->channels + c];
            output[c] = (int8_t)clamp(rescale(sum, f->multipliers[c], f->shifts[c]) + f->zero, f->low, f->high);
        }
    } else if (IS_USUAL(f)) {
        depthwise_blocks(f, taps, f->tap_count, output, 1);
    } else {
        depthwise_blocks(f, taps, f->tap_count, output, 0);
    }
}

APART void int8_depthwise(const struct int8_filter *f, const int8_t *input, int8_t *output)
{
    static const int8_t *taps[DEPTHWISE_TAPS];
    const unsigned height = (unsigned)f->height, width = (unsigned)f->width;
    const int32_t *const starts = f->taps;
    for (int c = 0; c < f->channels; c++) gathered[c] = (int8_t)f->input_zero; /* for the taps in the padding */
    for (int image = 0; image < f->extent[0]; image++, input += f->step[0])
        for (int y = 0; y < f->extent[1]; y++)
            for (int x = 0; x < f->extent[2]; x++, output += f->channels) {
                const int top = y * f->step[1], left = x * f->step[2], tap_count = f->tap_count;
                ROLLED for (int tap = 0; tap < tap_count; tap++) {
                    const unsigned row = (unsigned)(top + starts[2 * tap]);
                    const unsigned start = (unsigned)(left + starts[2 * tap + 1]);
                    taps[tap] = row < height && start < width ? input + row * width + start : gathered;
                }
                depthwise_pixel(f, taps, output);
            }
}
#endif
