/* Surround each of several images with a constant. Widths are in floats, heights in rows. */

struct pad {
    int images, height, width;
    int top, bottom, left, right;
    float value;
};

INLINE float *fill(float *output, int count, float value)
{
    for (int i = 0; i < count; i++) output[i] = value;
    return output + count;
}

static void pad(const struct pad *p, const float *restrict input, float *restrict output)
{
    const int width = p->width, line = p->left + width + p->right;
    for (int image = 0; image < p->images; image++) {
        output = fill(output, p->top * line, p->value);
        for (int row = 0; row < p->height; row++, input += width) {
            output = fill(output, p->left, p->value);
            for (int i = 0; i < width; i++) output[i] = input[i];
            output = fill(output + width, p->right, p->value);
        }
        output = fill(output, p->bottom * line, p->value);
    }
}
