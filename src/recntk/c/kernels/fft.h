/* The spectra of real signals whose size is a power of two: size / 2 + 1 pairs of a real and an imaginary part each.
 * Neighbouring samples are taken for one complex number, transformed in the output, and then told apart.
 * `turns` has e^(-2 pi i k / size) for each k below size / 2. */

struct fft {
    int signals, size;
};

/* The input in bit-reversed order, with the first round of sums and differences done on the way. */
static void fft_load(const float *restrict x, float *restrict z, int half)
{
    for (int i = 0, from = 0; i < half; i += 2, z += 4) {
        const float *const a = x + 2 * from, *const b = a + half;
        z[0] = a[0] + b[0], z[1] = a[1] + b[1], z[2] = a[0] - b[0], z[3] = a[1] - b[1];
        int bit = half / 4;
        for (; from & bit; bit >>= 1) from ^= bit;
        from |= bit;
    }
}

static void fft_rounds(const float *turns, float *z, int size)
{
    for (int gap = 4, step = size / 2; gap < size; gap *= 2, step /= 2)
        for (int k = 0; k < gap / 2; k++) {
            const float c = turns[k * step], s = turns[k * step + 1];
            ROLLED for (int at = 2 * k; at < size; at += 2 * gap) {
                float *const a = z + at, *const b = a + gap;
                const float re = c * b[0] - s * b[1], im = c * b[1] + s * b[0], a_re = a[0], a_im = a[1];
                a[0] = a_re + re, a[1] = a_im + im, b[0] = a_re - re, b[1] = a_im - im;
            }
        }
}

static void fft(const struct fft *f, const float *input, const float *turns, float *restrict z)
{
    const int size = f->size;
    for (int signal = 0; signal < f->signals; signal++, input += size, z += size + 2) {
        fft_load(input, z, size / 2);
        fft_rounds(turns, z, size);
        z[size] = z[0], z[size + 1] = z[1];
        for (int at = 0; at <= size / 2; at += 2) {
            float *const a = z + at, *const b = z + size - at;
            const float even_re = (a[0] + b[0]) * 0.5f, even_im = (a[1] - b[1]) * 0.5f;
            const float odd_re = (a[1] + b[1]) * 0.5f, odd_im = (b[0] - a[0]) * 0.5f;
            const float c = turns[at], s = turns[at + 1], re = c * odd_re - s * odd_im, im = c * odd_im + s * odd_re;
            a[0] = even_re + re, a[1] = even_im + im, b[0] = even_re - re, b[1] = im - even_im;
        }
    }
}
