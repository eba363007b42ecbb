/* Pick `count` entries along the middle axis of an [outer][size][inner] tensor.
 * Negative indices count from the end, and one out of range, which `whole` has refused, reads nothing. */

struct gather {
    int outer, size, inner, count;
};

static void gather(const struct gather *g, const float *input, const float *indices, float *restrict output)
{
    const int inner = g->inner;
    const float size = (float)g->size;
    for (int block = 0; block < g->outer; block++, input += g->size * inner) {
        for (int i = 0; i < g->count; i++, output += inner) {
            const float index = indices[i] < 0 ? indices[i] + size : indices[i];
            if (index >= 0 && index < size)
                for (int k = 0; k < inner; k++) output[k] = input[(int)index * inner + k];
            else
                for (int k = 0; k < inner; k++) output[k] = 0;
        }
    }
}
