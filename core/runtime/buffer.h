/* Counted device memory. Several nodes may share a buffer; it is overwritten only when one alone has it. */
#pragma once

#include "runtime/device.h"

typedef struct Buffer {
    Object object;
    Device *device;
    void *memory;
    size_t bytes;
} Buffer;

Buffer *buffer_new(Device *device, int64_t bytes);
void buffer_free_spares(Device *device);

/* A new node with the dtype, shape and device of `like`, whose value is in `buffer`. */
Node *buffer_node(Context *ctx, const Node *like, Buffer *buffer, uint64_t order);
static inline Buffer *buffer_of(const Node *node) { return (Buffer *)node->payload; }
