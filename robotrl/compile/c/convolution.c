// A convolution and its gradients, for the few channels of a small encoder. The cast from bytes, the bias and
// the ReLU are part of it, so a batch of float pictures never exists. Pictures are (count, height, width, channels).
#include <stdlib.h>

#include "tensors.h"
#include "vectors.h"

// Pictures that are worked on together. Three of an even size fill whole blocks.
enum { GROUP = 3, HALVES = 2 };

typedef struct {
    int64_t stride[2], padding[2], relu, wants_input;
} Settings;

// A group's pictures lie in a buffer of floats with their padding. A patch is found there by two offsets.
typedef struct {
    View input, weight;  // The weight is (outputs, channels, height, width), as in torch.
    Settings settings;
    float scale, shift;
    int64_t height, width, pixels, outputs, wide, taps;  // `wide` is `outputs` in whole blocks.
    int planar, has_floats;
    int64_t size, down, across, deep;  // Of a picture in the buffer.
    int64_t *corners, *offsets;  // Of each pixel's patch in a group, and of each tap in a patch.
    int64_t *weight_offsets;  // Of each tap in one output's weights.
} Layer;

static int64_t whole(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

static float *floats(int64_t count) {
    size_t bytes = whole(count + WIDTH, WIDTH) * sizeof(float);
    float *memory = aligned_alloc(WIDTH * sizeof(float), bytes);
    return memory ? memset(memory, 0, bytes) : 0;
}

static int cannot_lay_out(Layer *l, Tensor input, Tensor weight, const int64_t *settings, double scale, double shift) {
    if (cannot_view(input, &l->input) || cannot_view(weight, &l->weight)) return 1;
    memcpy(&l->settings, settings, sizeof l->settings);
    const int64_t *in = l->input.sizes, *w = l->weight.sizes, *stride = l->settings.stride;
    int64_t rows = in[1] + 2 * l->settings.padding[0], columns = in[2] + 2 * l->settings.padding[1];
    l->scale = scale, l->shift = shift, l->has_floats = l->input.dtype == aoti_torch_dtype_float32();
    l->height = (rows - w[2]) / stride[0] + 1, l->width = (columns - w[3]) / stride[1] + 1;
    l->pixels = l->height * l->width, l->outputs = w[0], l->wide = whole(w[0], WIDTH), l->taps = w[1] * w[2] * w[3];
    // The buffer keeps the input's order, so that filling it copies whole rows.
    l->planar = l->input.strides[2] == 1 && !l->settings.wants_input;
    l->across = l->planar ? 1 : in[3], l->down = columns * l->across, l->deep = l->planar ? rows * columns : 1;
    l->size = rows * columns * in[3];
    if (!(l->corners = malloc((GROUP * l->pixels + 2 * l->taps) * sizeof(int64_t)))) return 1;
    l->offsets = l->corners + GROUP * l->pixels, l->weight_offsets = l->offsets + l->taps;
    for (int64_t n = 0, p = 0; n < GROUP; n++)
        for (int64_t y = 0; y < l->height; y++)
            for (int64_t x = 0; x < l->width; x++)
                l->corners[p++] = n * l->size + y * stride[0] * l->down + x * stride[1] * l->across;
    for (int64_t y = 0, t = 0; y < w[2]; y++)
        for (int64_t x = 0; x < w[3]; x++)
            for (int64_t c = 0; c < w[1]; c++, t++) {
                l->offsets[t] = y * l->down + x * l->across + c * l->deep;
                l->weight_offsets[t] = c * l->weight.strides[1] + y * l->weight.strides[2] + x * l->weight.strides[3];
            }
    return 0;
}

static float weight_at(const Layer *l, int64_t output, int64_t tap) {
    return ((float *)l->weight.data)[output * l->weight.strides[0] + l->weight_offsets[tap]];
}

static float *inside(const Layer *l, float *buffer, int64_t picture, int64_t row) {
    return buffer + picture * l->size + (row + l->settings.padding[0]) * l->down + l->settings.padding[1] * l->across;
}

static inline __attribute__((always_inline)) void read_run(const Layer *l, float *restrict to, int64_t at,
                                                           int64_t count, int64_t step) {
    const float scale = l->scale, shift = l->shift, *restrict numbers = (float *)l->input.data + at;
    const uint8_t *restrict bytes = (uint8_t *)l->input.data + at;
    if (l->has_floats)
        for (int64_t i = 0; i < count; i++) to[i] = numbers[i * step] * scale + shift;
    else
        for (int64_t i = 0; i < count; i++) to[i] = bytes[i * step] * scale + shift;
}

static void fill(const Layer *l, float *buffer, int64_t first, int64_t count) {
    const int64_t *sizes = l->input.sizes, *strides = l->input.strides;
    int one_run = !l->planar && strides[3] == 1 && strides[2] == sizes[3] && strides[1] == sizes[2] * sizes[3] &&
                  !l->settings.padding[1];
    for (int64_t n = 0; n < count; n++)
        if (one_run) read_run(l, inside(l, buffer, n, 0), (first + n) * strides[0], sizes[1] * strides[1], 1);
        else for (int64_t y = 0; y < sizes[1]; y++) {
            float *to = inside(l, buffer, n, y);
            int64_t at = (first + n) * strides[0] + y * strides[1];
            if (l->planar)
                for (int64_t c = 0; c < sizes[3]; c++) read_run(l, to + c * l->deep, at + c * strides[3], sizes[2], 1);
            else if (strides[3] == 1 && strides[2] == sizes[3])
                read_run(l, to, at, sizes[2] * sizes[3], 1);
            else
                for (int64_t x = 0; x < sizes[2]; x++)
                    read_run(l, to + x * l->across, at + x * strides[2], sizes[3], strides[3]);
        }
}

// Where the pictures of a half start. Half 2 starts at their end.
static int64_t start_of(const Layer *l, int half) {
    int64_t count = l->input.sizes[0];
    return least(count, half * whole((count + 1) / HALVES, GROUP));
}

// `panels` is (blocks of outputs, taps + 1, WIDTH), with the bias last.
static int cannot_convolve(const Layer *l, const float *panels, float *out, int half) {
    float *buffer = floats(GROUP * l->size);
    Block block = {.terms = l->offsets, .count = l->taps, .down = WIDTH, .relu = l->settings.relu};
    for (int64_t n = start_of(l, half), end = start_of(l, half + 1); buffer && n < end; n += GROUP) {
        int64_t count = least(GROUP, end - n), pixels = count * l->pixels;
        fill(l, buffer, n, count);
        for (int64_t j = 0; j < l->outputs; j += WIDTH) {
            block.right = panels + j * (l->taps + 1), block.bias = block.right + l->taps * WIDTH;
            block.width = least(WIDTH, l->outputs - j);
            for (int64_t p = 0; p < pixels; p += HEIGHT) {
                block.height = least(HEIGHT, pixels - p);
                EACH(i, HEIGHT) {
                    int64_t pixel = least(p + i, pixels - 1);
                    block.rows[i] = buffer + l->corners[pixel];
                    block.to[i] = out + (n * l->pixels + pixel) * l->outputs + j;
                }
                multiply_block(&block);
            }
        }
    }
    free(buffer);
    return !buffer;
}

// The input, bytes or floats, is read as input * scale + shift.
int32_t aoti_torch_cpu_convolve(Tensor input, Tensor weight, Tensor bias, const int64_t *settings, int64_t length,
                                double scale, double shift, Tensor *output) {
    Layer l;
    View biases, out;
    if (cannot_view(bias, &biases) || cannot_lay_out(&l, input, weight, settings, scale, shift)) return 1;
    float *panels = floats(l.wide * (l.taps + 1));
    int failed = !panels || cannot_make(4, (int64_t[]){l.input.sizes[0], l.height, l.width, l.outputs}, output, &out);
    if (!failed) {
        for (int64_t o = 0; o < l.outputs; o++) {
            float *column = panels + o / WIDTH * WIDTH * (l.taps + 1) + o % WIDTH;
            for (int64_t t = 0; t < l.taps; t++) column[t * WIDTH] = weight_at(&l, o, t);
            column[l.taps * WIDTH] = ((float *)biases.data)[o * biases.strides[0]];
        }
#pragma omp parallel for reduction(| : failed) num_threads(robotrl_threads)
        for (int half = 0; half < HALVES; half++) failed |= cannot_convolve(&l, panels, out.data, half);
    }
    free(panels), free(l.corners);
    return failed;
}

// A group's gradients as (pixels, wide), without those that the ReLU stops. Their sum is the bias's.
static void gather(const Layer *l, float *to, float *sum, View gradient, View output, int64_t first, int64_t count) {
    const int64_t *gs = gradient.strides, *os = output.strides, relu = l->settings.relu;
    int64_t vectors = gs[3] == 1 && os[3] == 1 ? l->outputs / LANES : 0;
    for (int64_t n = first; n < first + count; n++)
        for (int64_t y = 0; y < l->height; y++)
            for (int64_t x = 0; x < l->width; x++, to += l->wide) {
                const float *g = (float *)gradient.data + n * gs[0] + y * gs[1] + x * gs[2];
                const float *o = (float *)output.data + n * os[0] + y * os[1] + x * os[2];
                for (int64_t v = 0; v < vectors; v++) {
                    Vector kept = relu ? ZERO_WHERE(((Vector *)o)[v] <= 0, ((Vector *)g)[v]) : ((Vector *)g)[v];
                    ((Vector *)sum)[v] += ((Vector *)to)[v] = kept;
                }
                for (int64_t c = vectors * LANES; c < l->outputs; c++)
                    sum[c] += to[c] = relu && o[c * os[3]] <= 0 ? 0 : g[c * gs[3]];
            }
}

// Adds to `sums`, which is (taps, wide).
static void to_weights(const Layer *l, float *sums, const float *buffer, const float *gradients, int64_t pixels) {
    enum { SPAN = 192 };  // pixels whose patches and gradients stay in the L1 cache
    Block block = {.down = l->wide, .adds = 1};
    for (int64_t p = 0; p < pixels; p += SPAN)
        for (int64_t j = 0; j < l->outputs; j += WIDTH) {
            block.terms = l->corners + p, block.count = least(SPAN, pixels - p);
            block.right = gradients + p * l->wide + j, block.width = least(WIDTH, whole(l->outputs - j, LANES));
            for (int64_t t = 0; t < l->taps; t += HEIGHT) {
                block.height = least(HEIGHT, l->taps - t);
                EACH(i, HEIGHT) {
                    int64_t tap = least(t + i, l->taps - 1);
                    block.rows[i] = buffer + l->offsets[tap], block.to[i] = sums + tap * l->wide + j;
                }
                multiply_block(&block);
            }
        }
}

// The taps of one row of a patch lie side by side in the buffer.
static int64_t run_of(const Layer *l) { return l->taps / l->weight.sizes[2]; }

// Leaves the input's gradient in `buffer`. `panels` is (blocks of each run, outputs, WIDTH).
static void to_input(const Layer *l, float *buffer, const float *panels, const float *gradients, int64_t pixels,
                     const int64_t *counting) {
    Block block = {.terms = counting, .count = l->outputs, .down = WIDTH, .adds = 1};
    int64_t run = run_of(l);
    memset(buffer, 0, GROUP * l->size * sizeof(float));
    for (int64_t p = 0; p < pixels; p += HEIGHT) {
        block.right = panels, block.height = least(HEIGHT, pixels - p);
        EACH(i, HEIGHT) block.rows[i] = gradients + least(p + i, pixels - 1) * l->wide;
        for (int64_t y = 0; y < l->weight.sizes[2]; y++)
            for (int64_t j = 0; j < run; j += WIDTH, block.right += l->outputs * WIDTH) {
                block.width = least(WIDTH, run - j);
                EACH(i, HEIGHT) block.to[i] = buffer + l->corners[least(p + i, pixels - 1)] + y * l->down + j;
                multiply_block(&block);
            }
    }
}

// `sums` is (taps + 1, wide), with the bias's last.
static int cannot_go_back(const Layer *l, View gradient, View output, const float *panels, float *sums,
                          float *input_gradient, int half) {
    float *buffer = floats(GROUP * l->size), *gradients = floats(GROUP * l->pixels * l->wide);
    float *spread = floats(l->settings.wants_input * GROUP * l->size);
    int64_t counting[l->outputs], height = l->input.sizes[1], row = l->input.sizes[2] * l->input.sizes[3];
    int failed = !buffer || !gradients || !spread;
    for (int64_t o = 0; o < l->outputs; o++) counting[o] = o;
    for (int64_t n = start_of(l, half), end = start_of(l, half + 1); !failed && n < end; n += GROUP) {
        int64_t count = least(GROUP, end - n);
        fill(l, buffer, n, count);
        gather(l, gradients, sums + l->taps * l->wide, gradient, output, n, count);
        to_weights(l, sums, buffer, gradients, count * l->pixels);
        if (!l->settings.wants_input) continue;
        to_input(l, spread, panels, gradients, count * l->pixels, counting);
        for (int64_t y = 0; y < count * height; y++)
            memcpy(input_gradient + (n * height + y) * row, inside(l, spread, y / height, y % height), row * sizeof(float));
    }
    free(buffer), free(gradients), free(spread);
    return failed;
}

// `output` is what the convolution gave. Unless it is wanted, the input's gradient has no pictures.
int32_t aoti_torch_cpu_convolve_back(Tensor gradient, Tensor output, Tensor input, Tensor weight,
                                     const int64_t *settings, int64_t length, double scale, double shift,
                                     Tensor *of_input, Tensor *of_weight, Tensor *of_bias) {
    Layer l;
    View given, out, inputs, weights, biases;
    if (cannot_view(gradient, &given) || cannot_view(output, &out) ||
        cannot_lay_out(&l, input, weight, settings, scale, shift))
        return 1;
    const int64_t *in = l.input.sizes, *w = l.weight.sizes, run = run_of(&l), each = (l.taps + 1) * l.wide;
    float *sums = floats(HALVES * each), *panels = floats(w[2] * whole(run, WIDTH) * l.outputs);
    int failed = !sums || !panels || cannot_make(4, w, of_weight, &weights) || cannot_make(1, w, of_bias, &biases) ||
                 cannot_make(4, (int64_t[]){in[0] * l.settings.wants_input, in[1], in[2], in[3]}, of_input, &inputs);
    if (!failed) {
        for (int64_t t = 0; t < l.taps * l.settings.wants_input; t++) {
            int64_t column = t / run * whole(run, WIDTH) + t % run;
            for (int64_t o = 0; o < l.outputs; o++)
                panels[(column / WIDTH * l.outputs + o) * WIDTH + column % WIDTH] = weight_at(&l, o, t);
        }
#pragma omp parallel for reduction(| : failed) num_threads(robotrl_threads)
        for (int half = 0; half < HALVES; half++)
            failed |= cannot_go_back(&l, given, out, panels, sums + half * each, inputs.data, half);
        for (int64_t i = 0; i < each; i++) sums[i] += sums[each + i];
        float *to = weights.data;
        for (int64_t o = 0; o < l.outputs; o++) {
            for (int64_t c = 0; c < w[1]; c++)
                for (int64_t place = 0; place < w[2] * w[3]; place++) *to++ = sums[(place * w[1] + c) * l.wide + o];
            ((float *)biases.data)[o] = sums[l.taps * l.wide + o];
        }
    }
    free(sums), free(panels), free(l.corners);
    return failed;
}
