/* Integers are held in floats, which are exact below 2^24. This passes on those from `low` to `high`, and refuses any
 * other. Where `span` is not 0 they then wrap round into the `span` values from `first`, as a narrow type's do. */

static const char *refusal; /* why the present prediction has no result */

struct whole {
    int count;
    float low, high, first, span;
    const char *reason;
};

static void whole(const struct whole *w, const float *input, float *restrict output)
{
    int outside = 0;
    for (int i = 0; i < w->count; i++) {
        const float x = input[i] + 0.0f; /* no integer is -0 */
        outside |= !((x >= w->low) & (x <= w->high));
        output[i] = x;
    }
    if (outside && !refusal) refusal = w->reason;
    if (w->span == 0) return;
    for (int i = 0; i < w->count; i++) {
        const float rest = output[i] - floorf(output[i] / w->span) * w->span;
        output[i] = rest >= w->first + w->span ? rest - w->span : rest;
    }
}
