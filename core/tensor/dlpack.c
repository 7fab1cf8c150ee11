/* DLPack's struct, in and out. */
#include "tensor/tensor.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

enum { DL_BOOL = 6, DATA_ALIGNMENT = 256 }; /* DLPack 0.8 added the first, and asks for the second */

static DLDataType type_for(DType dtype) {
    int code = dtype == BOOL                 ? DL_BOOL
               : dtype == BFLOAT16           ? kDLBfloat
               : is_float(dtype)             ? kDLFloat
               : is_kind(dtype, KIND_SIGNED) ? kDLInt
                                             : kDLUInt;
    return (DLDataType){.code = code, .bits = 8 * dtypes[dtype].bytes, .lanes = 1};
}

/* It may outlive the context, so it is the C library's memory, in one piece with the elements. */
typedef struct Exported {
    DLManagedTensor managed;
    int64_t shape[MAX_DIMS], strides[MAX_DIMS];
} Exported;

/* Frees it if the call fails. */
typedef struct Guard {
    Object object;
    Exported *exported;
} Guard;

static void destroy_guard(Context *ctx, Object *object) {
    (void)ctx;
    free(((Guard *)object)->exported);
}

static void delete_exported(DLManagedTensor *managed) { free(managed); }

int lg_to_dlpack(lg_context *ctx, const lg_handle *t, void **managed) {
    ENTER(ctx);
    Tensor *tensor = tensor_of(ctx, t);
    const Node *hole = tensor->hole;
    size_t header = round_up(sizeof(Exported), DATA_ALIGNMENT),
           bytes = round_up(byte_count(hole), DATA_ALIGNMENT);
    Guard *guard = object_new(ctx, sizeof *guard, destroy_guard);
    Exported *out = guard->exported = aligned_alloc(DATA_ALIGNMENT, header + bytes);
    if (!out) fail_with(ctx, LG_NO_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
    out->managed = (DLManagedTensor){.dl_tensor = {.data = (char *)out + header,
                                                   .device = {kDLCPU, 0},
                                                   .ndim = ndim(hole),
                                                   .dtype = type_for(hole->dtype),
                                                   .shape = out->shape,
                                                   .strides = out->strides},
                                     .deleter = delete_exported};
    int64_t stride = 1;
    for (int i = ndim(hole); i--; stride *= max64(out->shape[i], 1)) {
        out->shape[i] = size_of(hole, i)->max;
        out->strides[i] = stride;
    }
    tensor_read(ctx, tensor, out->managed.dl_tensor.data);
    *managed = out;
    guard->exported = NULL;
    return leave(ctx);
}

static DType dtype_for(Context *ctx, DLDataType type) {
    FOR(dtype, INDEX) {
        DLDataType own = type_for(dtype);
        if (own.code == type.code && own.bits == type.bits && own.lanes == type.lanes) return dtype;
    }
    fail(ctx, "no dtype has DLPack's code %d with %d bits and %d lanes", type.code, type.bits, type.lanes);
}

static __attribute__((noinline)) void describe(Context *ctx, const DLTensor *tensor, lg_strided *out) {
    if (tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost)
        fail(ctx, "the tensor is on DLPack's device type %d, not in the host's memory",
             tensor->device.device_type);
    if (tensor->ndim < 0 || tensor->ndim > MAX_DIMS)
        fail(ctx, "a tensor has at most %d dims, not %d", MAX_DIMS, tensor->ndim);
    out->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    out->dtype = dtype_for(ctx, tensor->dtype);
    out->ndim = tensor->ndim;
    double stride = 1;
    for (int i = tensor->ndim; i--; stride *= out->shape[i]) {
        out->shape[i] = (double)tensor->shape[i];
        out->strides[i] = tensor->strides ? (double)tensor->strides[i] : stride;
    }
}

int lg_dlpack_describe(lg_context *ctx, const void *managed, lg_strided *out) {
    ENTER(ctx);
    describe(ctx, &((const DLManagedTensor *)managed)->dl_tensor, out);
    return leave(ctx);
}

void lg_dlpack_delete(void *managed) {
    DLManagedTensor *tensor = managed;
    if (tensor->deleter) tensor->deleter(tensor);
}
