// Tensors, through torch's stable C interface, whose own header needs C++. Each call returns 0 on success.
#include <stdint.h>

typedef struct AtenTensorOpaque *Tensor;
int32_t aoti_torch_get_data_ptr(Tensor, void **);
int32_t aoti_torch_get_sizes(Tensor, int64_t **);
int32_t aoti_torch_get_strides(Tensor, int64_t **);
int32_t aoti_torch_get_dtype(Tensor, int32_t *);
int32_t aoti_torch_empty_strided(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t,
                                 Tensor *);
int32_t aoti_torch_dtype_float32(void);
int32_t aoti_torch_device_type_cpu(void);

typedef struct {
    void *data;
    int64_t *sizes, *strides;
    int32_t dtype;
} View;

static inline int cannot_view(Tensor tensor, View *view) {
    return aoti_torch_get_data_ptr(tensor, &view->data) || aoti_torch_get_sizes(tensor, &view->sizes) ||
           aoti_torch_get_strides(tensor, &view->strides) || aoti_torch_get_dtype(tensor, &view->dtype);
}

// A new, contiguous float32 tensor of up to four dimensions.
static inline int cannot_make(int dimensions, const int64_t *sizes, Tensor *tensor, View *view) {
    int64_t strides[4];
    for (int64_t d = dimensions - 1, stride = 1; d >= 0; stride *= sizes[d--]) strides[d] = stride;
    int32_t float32 = aoti_torch_dtype_float32(), cpu = aoti_torch_device_type_cpu();
    return aoti_torch_empty_strided(dimensions, sizes, strides, float32, cpu, 0, tensor) || cannot_view(*tensor, view);
}
