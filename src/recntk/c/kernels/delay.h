/* Remembers `length` frames in a ring, so that a call takes no longer for a longer delay.
 * Think of those frames, oldest first, followed by the input's. It gives `count` of them, `step` apart, from `first` on,
 * and then takes in the input's first `hop`.
 * The float after the ring is the oldest frame's place plus 1, or 0 after a reset. */

struct delay {
    int length, width, hop;
    int first, step, count;
    int initial_step; /* from one frame of `initial` to the next: 0 if they are alike */
};

INLINE void copy_frame(float *restrict to, const float *restrict from, int width)
{
    for (int i = 0; i < width; i++) to[i] = from[i];
}

static void delay(const struct delay *d, const float *input, const float *initial, float *ring, float *output)
{
    const int length = d->length, width = d->width;
    float *const mark = ring + length * width;
    int oldest = *mark == 0 ? 0 : (int)*mark - 1;
    for (int at = 0; *mark == 0 && at < length; at++)
        copy_frame(ring + at * width, initial + at * d->initial_step, width);
    for (int i = 0, at = d->first; i < d->count; i++, at += d->step) {
        const int place = oldest + at < length ? oldest + at : oldest + at - length;
        copy_frame(output + i * width, at < length ? ring + place * width : input + (at - length) * width, width);
    }
    for (int i = 0; i < d->hop; i++) {
        copy_frame(ring + oldest * width, input + i * width, width);
        if (++oldest == length) oldest = 0;
    }
    *mark = (float)(oldest + 1);
}
