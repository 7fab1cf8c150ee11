/* Buffers, and the pool that saves a training step from faulting its pages in again. The pool never makes the
 * process much larger than its peak, and lets go of what has long been unused. */
#include "runtime/buffer.h"

#include "graph/shape.h"

#include <string.h>

enum { SMALLEST = 64, ALWAYS_KEPT = 16 << 20, LONGEST_UNUSED = 4096 };

/* Eight sizes to each doubling, so that a buffer of nearly the same size will do. */
static size_t size_class(int64_t bytes) {
    if (bytes <= SMALLEST) return SMALLEST;
    return round_up(bytes, max64(SMALLEST, (int64_t)1 << (60 - __builtin_clzll(bytes))));
}

static void *take_spare(Device *device, int i) {
    struct Spare spare = device->spares[i];
    device->spare_bytes -= spare.bytes;
    memmove(&device->spares[i], &device->spares[i + 1], (--device->spare_count - i) * sizeof spare);
    return spare.memory;
}

static void free_oldest_spare(Device *device) { device->backend->free(device, take_spare(device, 0)); }

void buffer_free_spares(Device *device) {
    while (device->spare_count) free_oldest_spare(device);
}

static void destroy_buffer(Context *ctx, Object *object) {
    Buffer *buffer = (Buffer *)object;
    Device *device = buffer->device;
    if (!buffer->memory) return;
    if (device->spare_count == MOST_SPARES) free_oldest_spare(device);
    device->spares[device->spare_count++] =
        (struct Spare){buffer->memory, buffer->bytes, device->allocations};
    device->spare_bytes += buffer->bytes;
    ctx->state.bytes -= (double)buffer->bytes;
}

static void *obtain(Device *device, size_t bytes) {
    device->allocations++;
    if (device->spare_count && device->allocations - device->spares[0].since > LONGEST_UNUSED)
        free_oldest_spare(device);
    for (int i = device->spare_count; i--;)
        if (device->spares[i].bytes == bytes) return take_spare(device, i);

    const lg_state *state = &device->ctx->state;
    double room = 1.25 * state->peak_bytes + ALWAYS_KEPT - state->bytes - (double)bytes;
    while (device->spare_count && (double)device->spare_bytes > room) free_oldest_spare(device);
    void *memory = device->backend->allocate(device, bytes);
    if (memory || !device->spare_count) return memory;
    buffer_free_spares(device);
    return device->backend->allocate(device, bytes);
}

Buffer *buffer_new(Device *device, int64_t bytes) {
    Context *ctx = device->ctx;
    Buffer *buffer = object_new(ctx, sizeof *buffer, destroy_buffer);
    buffer->device = device;
    buffer->bytes = size_class(bytes);
    buffer->memory = obtain(device, buffer->bytes);
    if (!buffer->memory)
        fail_with(ctx, LG_NO_MEMORY, "out of memory on %s: could not allocate %.0f bytes, with %.0f in use",
                  device->backend->name, (double)bytes, ctx->state.bytes);
    ctx->state.bytes += (double)buffer->bytes;
    if (ctx->state.bytes > ctx->state.peak_bytes) ctx->state.peak_bytes = ctx->state.bytes;
    return buffer;
}

Node *buffer_node(Context *ctx, const Node *like, Buffer *buffer, uint64_t order) {
    /* The value only tells it from every other buffer. */
    Node *node =
        leaf_like(ctx->graph, OP_BUFFER, like, (Arg){.value.u = ++ctx->graph->buffers, .order = order});
    node->payload = retain(buffer);
    return node;
}
