/* From a camera's picture to the model's input: crop, resize and scale, as the Python module's `prepare` does.
 * Each value is computed straight from the picture, so no copy of it is made. */

enum picture_format { GRAY_BYTES, RGB_BYTES, BGR_BYTES, RGBA_BYTES, BGRA_BYTES, RGB565_HIGH_FIRST, RGB565_LOW_FIRST };
enum picture_fit { FIT_CROP, FIT_STRETCH, FIT_COVER, FIT_PAD, FIT_LETTERBOX, FIT_LINE };
enum picture_curve { CURVE_NEAREST, CURVE_LINEAR, CURVE_CUBIC, CURVE_LANCZOS };

struct preparation {
    int height, width, planes;
    int red_first, interleaved; /* the order of the input's values */
    enum picture_fit fit;
    int resize[2];
    enum picture_curve curve;
    int antialiased;
    int has_fill;
    float fill, scale, mean[4], std[4];
    const float *mean_image; /* or null */
};

struct picture {
    const unsigned char *bytes;
    int rows, columns, format;
    int as_bytes; /* whether it becomes int8_t, and not float */
};

/* Along one axis, `count` pixels from `first` are resized to `size`, and the model sees those from `shift` on. */
struct picture_axis {
    int first, count, size, shift;
};

/* The pixels of one axis that make a resized one. */
struct picture_taps {
    int first, count;
    float centre, step;
};

static int rounded_side(double side)
{
    const int whole = (int)(side + 0.5), even = whole - (whole - side == 0.5 && whole % 2);
    return even < 1 ? 1 : even;
}

static struct picture_axis picture_axis(const struct preparation *p, const struct picture *picture, int is_across)
{
    const double rows = picture->rows, columns = picture->columns;
    const int seen = is_across ? p->width : p->height, count = is_across ? picture->columns : picture->rows;
    struct picture_axis axis = {0, count, p->resize[is_across], 0};
    if (p->fit == FIT_CROP) {
        const double down = rows / p->height, across = columns / p->width;
        axis.count = rounded_side(seen * (down < across ? down : across));
        axis.first = (count - axis.count) / 2;
    } else if (p->fit == FIT_LINE) {
        if (is_across) axis.size = smaller((p->height * count + picture->rows - 1) / picture->rows, seen);
    } else if (p->fit != FIT_STRETCH) {
        const double down = p->resize[0] / rows, across = p->resize[1] / columns;
        if (p->fit == FIT_COVER)
            axis.size = (int)(count * (down > across ? down : across) + (p->antialiased ? 1e-6 : 0.5));
        else
            axis.size = rounded_side(count * (down < across ? down : across));
    }
    if (axis.size > seen || p->fit == FIT_LETTERBOX) axis.shift = (axis.size - seen) / 2;
    return axis;
}

static struct picture_taps picture_taps(const struct preparation *p, const struct picture_axis *axis, int place)
{
    const float ratio = (float)axis->count / (float)axis->size, spread = p->antialiased && ratio > 1 ? ratio : 1;
    if (p->curve == CURVE_NEAREST) {
        const int nearest = (int)((long long)place * axis->count / axis->size);
        return (struct picture_taps){nearest, 1, (float)nearest, 1};
    }
    const float centre = ((float)place + 0.5f) * ratio - 0.5f, reach = (float)p->curve * spread;
    int first = (int)floorf(centre - reach) + 1, end = (int)floorf(centre + reach) + 1;
    if (p->antialiased) first = first < 0 ? 0 : first, end = smaller(end, axis->count);
    return (struct picture_taps){first, end - first, centre, 1 / spread};
}

static float tap_weight(const struct preparation *p, const struct picture_taps *taps, int tap)
{
    const float x = fabsf((float)(taps->first + tap) - taps->centre) * taps->step, turn = 3.14159265f * x;
    const float bend = p->antialiased ? -0.5f : -0.75f;
    if (p->curve == CURVE_LANCZOS) return x < 1e-4f ? 1 : 3 * sinf(turn) * sinf(turn / 3) / (turn * turn);
    if (p->curve != CURVE_CUBIC) return 1 - x;
    return x < 1 ? ((bend + 2) * x - bend - 3) * x * x + 1 : bend * (x - 1) * (x - 2) * (x - 2);
}

/* Where a tap reads. Beyond an edge, that is the edge. */
INLINE int tap_place(const struct picture_axis *axis, int place)
{
    return axis->first + (place < 0 ? 0 : smaller(place, axis->count - 1));
}

/* Add a share of one pixel to `sums`, which are grey, or else blue, green, red and alpha. */
INLINE void add_pixel(const struct preparation *p, const struct picture *picture, int index, float share, float *sums)
{
    const int format = picture->format, has_alpha = format == RGBA_BYTES || format == BGRA_BYTES;
    float colour[4] = {0, 0, 0, 255};
    if (format == GRAY_BYTES) {
        colour[0] = colour[1] = colour[2] = picture->bytes[index];
    } else if (format >= RGB565_HIGH_FIRST) {
        const int is_low_first = format == RGB565_LOW_FIRST;
        const int bits = picture->bytes[2 * index + is_low_first] << 8 | picture->bytes[2 * index + !is_low_first];
        colour[0] = (float)(bits & 31) * (255.0f / 31);
        colour[1] = (float)(bits >> 5 & 63) * (255.0f / 63);
        colour[2] = (float)(bits >> 11) * (255.0f / 31);
    } else {
        const unsigned char *bytes = picture->bytes + (3 + has_alpha) * index;
        const int blue = format == RGB_BYTES || format == RGBA_BYTES ? 2 : 0;
        colour[0] = bytes[blue], colour[1] = bytes[1], colour[2] = bytes[2 - blue];
        if (has_alpha) colour[3] = bytes[3];
        for (int c = 0; c < 3 && has_alpha && p->planes < 4; c++) /* on white */
            colour[c] = 255 - (255 - colour[c]) * colour[3] / 255;
    }
    if (p->planes == 1) colour[0] = 0.114f * colour[0] + 0.587f * colour[1] + 0.299f * colour[2];
    for (int c = 0; c < p->planes; c++) sums[c] += share * colour[c];
}

#define KEPT_WEIGHTS 32 /* of a column's taps; any more are computed again for each row */

/* Fill column `x` of the input. */
static void prepare_column(const struct preparation *p, const struct picture *picture, const struct picture_axis *down,
                           const struct picture_axis *across, int x, void *input)
{
    const int is_inside = x + across->shift >= 0 && x + across->shift < across->size;
    const struct picture_taps columns = picture_taps(p, across, is_inside ? x + across->shift : 0);
    float weights[KEPT_WEIGHTS], row_total = 0;
    for (int i = 0; i < columns.count; i++) {
        const float weight = tap_weight(p, &columns, i);
        if (i < KEPT_WEIGHTS) weights[i] = weight;
        row_total += weight;
    }
    for (int y = 0; y < p->height; y++) {
        const int is_padding = !is_inside || y + down->shift < 0 || y + down->shift >= down->size;
        const struct picture_taps rows = picture_taps(p, down, is_padding ? 0 : y + down->shift);
        float sums[4] = {0, 0, 0, 0}, total = 0;
        for (int j = 0; j < rows.count && !is_padding; j++) {
            const int start = tap_place(down, rows.first + j) * picture->columns;
            const float weight = tap_weight(p, &rows, j);
            float line[4] = {0, 0, 0, 0};
            for (int i = 0; i < columns.count; i++) {
                const float share = i < KEPT_WEIGHTS ? weights[i] : tap_weight(p, &columns, i);
                add_pixel(p, picture, start + tap_place(across, columns.first + i), share, line);
            }
            for (int c = 0; c < p->planes; c++) {
                const float value = line[c] / row_total;
                sums[c] += weight * (p->antialiased ? at_most(at_least(value, 0), 255) : value);
            }
            total += weight;
        }
        const int at = y * p->width + x;
        for (int c = 0; c < p->planes; c++) {
            const int plane = p->red_first && c < 3 ? 2 - c : c;
            float pixel = is_padding ? p->fill : at_most(at_least(sums[c] / total, 0), 255);
            if (p->mean_image) pixel -= p->mean_image[at * p->planes + c];
            const float value = is_padding && !p->has_fill ? 0 : (pixel * p->scale - p->mean[plane]) / p->std[plane];
            const int place = p->interleaved ? at * p->planes + plane : plane * p->height * p->width + at;
            if (!picture->as_bytes) ((float *)input)[place] = value;
#ifdef PREPARED_BYTE
            else ((int8_t *)input)[place] = PREPARED_BYTE(value);
#endif
        }
    }
}

static const char *prepare(const struct preparation *p, const struct picture *picture, void *input)
{
    if (picture->format < GRAY_BYTES || picture->format > RGB565_LOW_FIRST) return "there is no such format of pixels";
    if (picture->rows < 1 || picture->columns < 1 || picture->rows > 16384 || picture->columns > 16384)
        return "a picture's sides must be from 1 to 16384";
    if (p->planes == 4 && picture->format != RGBA_BYTES && picture->format != BGRA_BYTES)
        return "the model needs a picture with a fourth band";
    const struct picture_axis down = picture_axis(p, picture, 0), across = picture_axis(p, picture, 1);
    for (int x = 0; x < p->width; x++) prepare_column(p, picture, &down, &across, x, input);
    return 0;
}
