/* Convolution of a padded, channels-last input. A dense layer is a convolution with one tap.
 * Each group's weights are panels of PANEL output channels, stored [panel][tap][depth][PANEL]. */

struct conv {
    int extent[3];   /* output pixels along three axes */
    int step[3];     /* input floats from one output pixel to the next */
    int groups;
    int channels;    /* output channels of one group */
    int depth;       /* adjacent input floats that one tap reads */
    int tap_count;
    const int *taps; /* where each tap starts, in floats from the window's corner */
    const float *weights, *bias;
    float low, high;                            /* results are clamped: ReLU is 0 to infinity */
    void (*activate)(float *values, int pixels); /* any other activation, run while the values are in cache */
};

struct tile {
    const float *input, *weights, *bias, *residual;
    const int *corners; /* of each row's window */
    const float *ahead; /* weights to fetch for a later tile, a panel's width at each step */
    float *output;
    int last_lanes;     /* channels in the last column */
};

INLINE void conv_tile(const struct conv *c, const struct tile *t, const int rows, const int columns)
{
    const int depth = c->depth, panel_size = c->tap_count * depth * PANEL;
    const float *weights = t->weights, *ahead = t->ahead;
    vec sums[TILE_ROWS][TILE_COLUMNS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int j = 0; j < columns; j++) sums[r][j] = vec_load(t->bias + j * LANES);

    for (int tap = 0; tap < c->tap_count; tap++) {
        const float *pixels[TILE_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) pixels[r] = t->input + c->taps[tap] + t->corners[r];
        ROLLED for (int k = 0; k < depth; k++, weights += PANEL, ahead += PANEL) { /* unrolled, it spills */
            if (rows > 1) FETCH(ahead);
            vec w[TILE_COLUMNS];
            UNROLLED for (int j = 0; j < columns; j++)
                w[j] = vec_load(weights + j * LANES / PANEL * panel_size + j * LANES % PANEL);
            UNROLLED for (int r = 0; r < rows; r++) {
                const vec x = vec_all(pixels[r][k]);
                UNROLLED for (int j = 0; j < columns; j++) sums[r][j] = vec_mul_add(x, w[j], sums[r][j]);
            }
        }
    }

    const int stride = c->groups * c->channels, last_lanes = t->last_lanes;
    const vec low = vec_all(c->low), high = vec_all(c->high);
    const float *const residual = t->residual;
    float *const output = t->output;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int j = 0; j < columns; j++) {
            const int at = r * stride + j * LANES, lanes = j == columns - 1 ? last_lanes : LANES;
            vec sum = sums[r][j];
            if (residual) sum = vec_add(sum, vec_load_some(residual + at, lanes));
            vec_store_some(output + at, vec_at_most(vec_at_least(sum, low), high), lanes);
        }
}

/* One function for each size of tile, so that its loops unroll and its sums stay in registers. */
#define TILE(name, rows, columns) \
    static void name(const struct conv *c, const struct tile *t) { conv_tile(c, t, rows, columns); }
#define TILES(name, columns) \
    TILE(name##_all, TILE_ROWS, columns) TILE(name##_4, 4, columns) TILE(name##_2, 2, columns) TILE(name##_1, 1, columns)
TILES(wide, TILE_COLUMNS)
TILES(pair, 2)
TILES(single, 1)

static const int tile_rows[] = {TILE_ROWS, 4, 2, 1}, tile_columns[] = {TILE_COLUMNS, 2, 1};
static void (*const tiles[3][4])(const struct conv *, const struct tile *) = {
    {wide_all, wide_4, wide_2, wide_1},
    {pair_all, pair_4, pair_2, pair_1},
    {single_all, single_4, single_2, single_1},
};

#define BAND (TILE_ROWS * 36) /* pixels that share one pass over the weights */

static void conv_band(const struct conv *c, const float *input, const int *corners, int pixels,
                      const float *residual, float *output)
{
    const int length = c->tap_count * c->depth, padded = (c->channels + PANEL - 1) / PANEL * PANEL;
    for (int group = 0; group < c->groups; group++) {
        for (int channel = 0, width = 0; channel < c->channels; channel += tile_columns[width] * LANES) {
            while (channel + (tile_columns[width] - 1) * LANES >= c->channels) width++;
            struct tile t;
            t.input = input + group * c->depth;
            t.weights = c->weights + (group * padded + channel - channel % PANEL) * length + channel % PANEL;
            t.bias = c->bias + group * padded + channel;
            t.last_lanes = smaller(LANES, c->channels - channel - (tile_columns[width] - 1) * LANES);
            for (int pixel = 0, height = 0; pixel < pixels; pixel += tile_rows[height]) {
                while (pixel + tile_rows[height] > pixels) height++;
                const int at = (pixel * c->groups + group) * c->channels + channel;
                t.corners = corners + pixel;
                /* The first tiles fetch the next channels' panels. Fetching more would crowd the cache. */
                const int panels = (TILE_COLUMNS * LANES + PANEL - 1) / PANEL, turn = pixel / TILE_ROWS;
                const int later = smaller((channel / PANEL + panels + turn) * PANEL, padded - PANEL);
                t.ahead = turn < panels ? c->weights + (group * padded + later) * length : t.weights;
                t.residual = residual ? residual + at : 0;
                t.output = output + at;
                tiles[width][height](c, &t);
            }
        }
    }
    if (c->activate) c->activate(output, pixels);
}

/* `residual`, unless null, is added before the activation. */
static void conv(const struct conv *c, const float *input, const float *residual, float *output)
{
    const int total = c->extent[0] * c->extent[1] * c->extent[2];
    int corners[BAND], z = 0, y = 0, x = 0;
    for (int first = 0; first < total; first += BAND) {
        const int pixels = smaller(BAND, total - first), at = first * c->groups * c->channels;
        for (int i = 0; i < pixels; i++) {
            corners[i] = z * c->step[0] + y * c->step[1] + x * c->step[2];
            if (++x == c->extent[2]) x = 0, y++;
            if (y == c->extent[1]) y = 0, z++;
        }
        conv_band(c, input, corners, pixels, residual ? residual + at : 0, output + at);
    }
}
