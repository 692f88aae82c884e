// Float32 matmuls that AOTInductor can call: one skips the zeros of its left operand, and one suits small sizes.
#include "tensors.h"
#include "vectors.h"

int robotrl_threads = 1;

enum {
    SUMS = 8,  // Independent vector sums: enough to hide the latency of a multiply-add.
    COLUMNS = SUMS * LANES,
    DEPTH = 64,  // One bit each in a row's mask. A DEPTH x COLUMNS tile stays in the L1 cache.
    ROWS = 256,
    DENSE_DEPTH = 2048 / LANES,  // A DENSE_DEPTH x WIDTH tile stays there too.
    FEW_ROWS = 32,  // Packing the right operand would cost about as much as their product.
    WORTH_A_THREAD = 1 << 20,  // multiplications
};

// NaN is not zero, so it reaches the product. In halves, because compilers vectorise that.
static inline uint64_t non_zeros(const float *row) {
    uint32_t low = 0, high = 0;
#pragma GCC unroll 1
    for (int k = 0; k < 32; k++) {
        low |= (uint32_t)(row[k] != 0) << k;
        high |= (uint32_t)(row[k + 32] != 0) << k;
    }
    return (uint64_t)high << 32 | low;
}

static inline void add_row(float *out, int fresh, const float *row, uint64_t mask, const float *tile) {
    Vector sums[SUMS];
#pragma GCC unroll 8
    for (int v = 0; v < SUMS; v++) sums[v] = fresh ? (Vector){0} : ((Vector *)out)[v];
#pragma GCC unroll 2
    for (; mask; mask &= mask - 1) {
        uint64_t k = __builtin_ctzll(mask);
        const Vector *terms = (const Vector *)(tile + k * COLUMNS);
#pragma GCC unroll 8
        for (int v = 0; v < SUMS; v++) sums[v] += row[k] * terms[v];
    }
#pragma GCC unroll 8
    for (int v = 0; v < SUMS; v++) ((Vector *)out)[v] = sums[v];
}

// At most ROWS rows of the product.
static void multiply_sparse(float *out, Matrix sparse, Matrix dense, int64_t rows, int64_t inner, int64_t columns) {
    _Alignas(64) float block[ROWS * DEPTH], tile[DEPTH * COLUMNS], edge[COLUMNS] = {0};
    uint64_t masks[ROWS];
    for (int64_t k = 0; k == 0 || k < inner; k += DEPTH) {
        int64_t depth = least(DEPTH, inner - k);
        pack(block, DEPTH, from(sparse, 0, k), rows, depth);
        for (int64_t i = 0; i < rows; i++) masks[i] = non_zeros(block + i * DEPTH);
        for (int64_t j = 0; j < columns; j += COLUMNS) {
            int64_t width = least(COLUMNS, columns - j);
            pack(tile, COLUMNS, from(dense, k, j), depth, width);
            for (int64_t i = 0; i < rows; i++) {
                float *to = out + i * columns + j;
                if (width < COLUMNS) memcpy(edge, to, width * sizeof(float));
                add_row(width < COLUMNS ? edge : to, k == 0, block + i * DEPTH, masks[i], tile);
                if (width < COLUMNS) memcpy(to, edge, width * sizeof(float));
            }
        }
    }
}

static void multiply_dense(float *out, Matrix left, Matrix right, int64_t rows, int64_t inner, int64_t columns) {
    _Alignas(64) float tile[DENSE_DEPTH * WIDTH];
    int64_t terms[DENSE_DEPTH];
    for (int64_t t = 0; t < least(DENSE_DEPTH, inner); t++) terms[t] = t * left.across;
    for (int64_t k = 0; k == 0 || k < inner; k += DENSE_DEPTH)
        for (int64_t j = 0; j < columns; j += WIDTH) {
            int64_t depth = least(DENSE_DEPTH, inner - k), width = least(WIDTH, columns - j);
            Block block = {.terms = terms, .count = depth, .right = tile, .down = WIDTH, .width = width, .adds = k > 0};
            if (rows <= FEW_ROWS && right.across == 1 && width == WIDTH)
                block.right = from(right, k, j).data, block.down = right.down;
            else
                pack(tile, WIDTH, from(right, k, j), depth, width);
            for (int64_t first = 0; first < rows; first += HEIGHT) {
                block.height = least(HEIGHT, rows - first);
                EACH(i, HEIGHT) {
                    int64_t row = least(first + i, rows - 1);
                    block.rows[i] = from(left, row, k).data, block.to[i] = out + row * columns + j;
                }
                multiply_block(&block);
            }
        }
}

// A few rows times a layer's weights, as the weights times those rows. Only the rows are then packed.
static void multiply_transposed(float *out, Matrix left, Matrix right, int64_t rows, int64_t inner, int64_t columns) {
    enum { SPAN = 192 };
    _Alignas(64) float turned[SPAN * FEW_ROWS];
    for (int64_t j = 0; j < columns; j += SPAN) {
        int64_t width = least(SPAN, columns - j), whole = rows % 4 || width % 4 ? 0 : width;
        multiply_dense(turned, transposed(from(right, 0, j)), transposed(left), width, inner, rows);
        for (int64_t c = 0; c < whole; c += 4)
            for (int64_t i = 0; i < rows; i += 4) transpose_four(out + i * columns + j + c, columns, turned + c * rows + i, rows);
        for (int64_t c = whole; c < width; c++)
            for (int64_t i = 0; i < rows; i++) out[i * columns + j + c] = turned[c * rows + i];
    }
}

typedef void Multiply(float *out, Matrix left, Matrix right, int64_t rows, int64_t inner, int64_t columns);

static Matrix member(View view, int64_t index) {
    return (Matrix){(float *)view.data + index * view.strides[0], view.strides[1], view.strides[2]};
}

// As torch.bmm, for any strides.
static int32_t bmm(Tensor first, Tensor second, Tensor *product, int sparse) {
    View left, right, out;
    if (cannot_view(first, &left) || cannot_view(second, &right)) return 1;
    int64_t members = left.sizes[0], rows = left.sizes[1], inner = left.sizes[2], columns = right.sizes[2];
    if (cannot_make(3, (int64_t[]){members, rows, columns}, product, &out)) return 1;
    // Each thread gets whole rows, whose sums have one order however they are shared out.
    int threads = members * rows * inner * columns < WORTH_A_THREAD ? 1 : robotrl_threads;
    int64_t parts = (threads + members - 1) / members, step = (rows + parts - 1) / parts;
    step = sparse ? least(ROWS, step) : step;
    int turns = rows <= FEW_ROWS && right.strides[1] == 1 && columns > rows;
    Multiply *multiply = sparse ? multiply_sparse : turns ? multiply_transposed : multiply_dense;
    int64_t pieces = (rows + step - 1) / step;
#define PIECE(p) \
    multiply((float *)out.data + (p / pieces * rows + p % pieces * step) * columns, \
             from(member(left, p / pieces), p % pieces * step, 0), member(right, p / pieces), \
             least(step, rows - p % pieces * step), inner, columns)
    if (threads == 1)  // Even a team of one costs an allocation.
        for (int64_t p = 0; p < members * pieces; p++) PIECE(p);
    else
#pragma omp parallel for schedule(static) num_threads(threads)
        for (int64_t p = 0; p < members * pieces; p++) PIECE(p);
    return 0;
}

int32_t aoti_torch_cpu_sparse_bmm(Tensor sparse, Tensor dense, Tensor *product) {
    return bmm(sparse, dense, product, 1);
}

int32_t aoti_torch_cpu_dense_bmm(Tensor left, Tensor right, Tensor *product) { return bmm(left, right, product, 0); }
