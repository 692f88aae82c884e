
/* ReLU layers. Each has its biases and then its weights, input by input. */
typedef struct {
    int layers, norm, size[${P}_LAYERS + 1];
} ${p}_shape;

/* What a backward pass needs. A hidden layer's values are from before its ReLU. */
typedef struct {
    float values[${P}_LAYERS + 1][${P}_WIDEST], scale[${P}_LAYERS];
} ${p}_pass;

/* The first row of `pass` holds the inputs. It skips the inputs that a ReLU has zeroed, which is about half. */
static inline const float *${p}_forward(const ${p}_shape *shape, const float *w, ${p}_pass *pass)
{
    struct { const float *row; float value; } active[${P}_WIDEST], *one, *end;
    int layer, i;
    for (layer = 0; layer < shape->layers; layer++) {
        const int inputs = shape->size[layer], outputs = shape->size[layer + 1];
        const float *const x = pass->values[layer];
        float *const y = pass->values[layer + 1];
        for (end = active, i = 0; i < inputs; i++) {
            if (!layer || x[i] > 0.0f) end->row = w + (i + 1) * outputs, end++->value = x[i];
        }
        for (i = 0; i + 8 <= outputs; i += 8) {
            float a = w[i], b = w[i + 1], c = w[i + 2], d = w[i + 3];
            float e = w[i + 4], f = w[i + 5], g = w[i + 6], h = w[i + 7];
            for (one = active; one != end; one++) {
                const float *const row = one->row + i, value = one->value;
                const float r0 = row[0], r1 = row[1], r2 = row[2], r3 = row[3];
                const float r4 = row[4], r5 = row[5], r6 = row[6], r7 = row[7];
                a += r0 * value, b += r1 * value, c += r2 * value, d += r3 * value;
                e += r4 * value, f += r5 * value, g += r6 * value, h += r7 * value;
            }
            y[i] = a, y[i + 1] = b, y[i + 2] = c, y[i + 3] = d;
            y[i + 4] = e, y[i + 5] = f, y[i + 6] = g, y[i + 7] = h;
        }
        for (; i < outputs; i++) {
            float sum = w[i];
            for (one = active; one != end; one++) sum += one->row[i] * one->value;
            y[i] = sum;
        }
        if (shape->norm && layer + 1 < shape->layers) {
            float mean = 0.0f, squares = 0.0f, scale;
            for (i = 0; i < outputs; i++) mean += y[i];
            mean /= (float)outputs;
            for (i = 0; i < outputs; i++) squares += (y[i] - mean) * (y[i] - mean);
            scale = pass->scale[layer] = 1.0f / sqrtf(squares / (float)outputs + 1e-5f);
            for (i = 0; i < outputs; i++) y[i] = (y[i] - mean) * scale;
        }
        w += (inputs + 1) * outputs;
    }
    return pass->values[shape->layers];
}
