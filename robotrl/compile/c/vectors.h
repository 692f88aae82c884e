// What the kernels share: vectors, strided matrices, and one block of a product.
#include <stdint.h>
#include <string.h>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

// Left to itself, GCC loads all of a block's factors first, and then has too few registers for its sums.
#if (LANES == 8 && defined(__AVX__)) || (LANES == 16 && defined(__AVX512F__))
#define FINISH(sum) __asm__ volatile("" : "+v"(sum))
#else
#define FINISH(sum)
#endif

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else  // GCC has that one only from version 12.
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

// 1 or 2. Work is always cut in the same places, so no result depends on it.
extern int robotrl_threads;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Bits __attribute__((vector_size(4 * LANES)));
#define ZERO_WHERE(condition, values) ((Vector)(~(Bits)(condition) & (Bits)(values)))
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
typedef struct {
    const float *data;
    int64_t down, across;  // Strides, in elements.
} Matrix;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline Matrix from(Matrix m, int64_t row, int64_t column) {
    return (Matrix){m.data + row * m.down + column * m.across, m.down, m.across};
}

static inline Matrix transposed(Matrix m) { return (Matrix){m.data, m.across, m.down}; }

static inline void transpose_four(float *to, int64_t width, const float *source, int64_t stride) {
    Four a = *(Four *)source, b = *(Four *)(source + stride);
    Four c = *(Four *)(source + 2 * stride), d = *(Four *)(source + 3 * stride);
    Four e = SHUFFLE(a, b, 0, 4, 1, 5), f = SHUFFLE(c, d, 0, 4, 1, 5);
    Four g = SHUFFLE(a, b, 2, 6, 3, 7), h = SHUFFLE(c, d, 2, 6, 3, 7);
    *(Four *)to = SHUFFLE(e, f, 0, 1, 4, 5);
    *(Four *)(to + width) = SHUFFLE(e, f, 2, 3, 6, 7);
    *(Four *)(to + 2 * width) = SHUFFLE(g, h, 0, 1, 4, 5);
    *(Four *)(to + 3 * width) = SHUFFLE(g, h, 2, 3, 6, 7);
}

// Copies a block into rows of `width` floats, padded with zeros.
static inline void pack(float *restrict to, int64_t width, Matrix m, int64_t rows, int64_t columns) {
    if (columns < width) memset(to, 0, rows * width * sizeof(float));
    if (m.across == 1 && columns == width) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < width; j += LANES)
                *(Vector *)(to + i * width + j) = *(Vector *)from(m, i, j).data;
    } else if (m.down == 1 && rows % 4 == 0 && columns % 4 == 0) {
        for (int64_t j = 0; j < columns; j += 4)
            for (int64_t i = 0; i < rows; i += 4)
                transpose_four(to + i * width + j, width, from(m, i, j).data, m.across);
    } else if (m.across == 1) {
        for (int64_t i = 0; i < rows; i++) memcpy(to + i * width, from(m, i, 0).data, columns * sizeof(float));
    } else {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) to[i * width + j] = *from(m, i, j).data;
    }
}

// Twelve sums, two vectors of the right operand and one number of the left fill AVX2's registers.
enum { HEIGHT = 6, WIDTH = 2 * LANES };

// to[i][j] = sum over t of rows[i][terms[t]] * right[t * down + j]. With offsets for its rows and terms, the
// left operand can be a matrix of any strides, or the patches of a picture.
typedef struct {
    const float *rows[HEIGHT];  // All are read, so those past `height` repeat the last.
    float *to[HEIGHT];
    const int64_t *terms;
    const float *right, *bias;  // The bias may be null.
    int64_t count, down, height, width;
    int relu, adds;  // With `adds`, what is at `to` is added to.
} Block;

#define EACH(i, count) _Pragma("GCC unroll 6") for (int i = 0; i < count; i++)

static inline __attribute__((always_inline)) void sum_terms(const Block *b, int vectors) {
    Vector sums[HEIGHT][2];
    const float *rows[HEIGHT], *right = b->right;
    EACH(i, HEIGHT) {
        rows[i] = b->rows[i];
        EACH(v, vectors) sums[i][v] = b->bias ? ((const Vector *)b->bias)[v] : (Vector){0};
    }
    for (const int64_t *term = b->terms, *end = term + b->count; term < end; term++, right += b->down) {
        const Vector factors[2] = {((const Vector *)right)[0], ((const Vector *)right)[vectors - 1]};
        EACH(i, HEIGHT) EACH(v, vectors) {
            sums[i][v] += rows[i][*term] * factors[v];
            FINISH(sums[i][v]);
        }
    }
    // NaN is not below zero, so it passes the ReLU.
    if (b->relu) EACH(i, HEIGHT) EACH(v, vectors) sums[i][v] = ZERO_WHERE(sums[i][v] < 0, sums[i][v]);
    if (b->adds) EACH(i, HEIGHT) EACH(v, vectors) ((Vector *)b->to[i])[v] += sums[i][v];
    else EACH(i, HEIGHT) EACH(v, vectors) ((Vector *)b->to[i])[v] = sums[i][v];
}

// Each is a function of its own, so that it has all the registers.
static __attribute__((noinline)) void narrow_block(const Block *b) { sum_terms(b, 1); }
static __attribute__((noinline)) void wide_block(const Block *b) { sum_terms(b, 2); }

static inline void multiply_block(const Block *b) {
    void (*multiply)(const Block *) = b->width > LANES ? wide_block : narrow_block;
    if (b->height == HEIGHT && b->width % LANES == 0) return multiply(b);
    float edge[HEIGHT][WIDTH];
    Block whole = *b;
    whole.adds = 0;
    EACH(i, HEIGHT) whole.to[i] = edge[i];
    multiply(&whole);
    for (int64_t i = 0; i < b->height; i++)
        for (int64_t j = 0; j < b->width; j++) b->to[i][j] = edge[i][j] + (b->adds ? b->to[i][j] : 0);
}
