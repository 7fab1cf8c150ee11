/* Buffers in the host's memory, taken from the context's allocator. */
#include "os/machine.h"
#include "runtime/device.h"

#include <string.h>

enum { ALIGNMENT = 64, WORTH_CHECKING = 64 << 20 };

/* Linux promises memory that it does not have, and kills the process that uses it. */
static bool fits_machine(const Device *device, size_t bytes) {
    return bytes < WORTH_CHECKING ||
           device->ctx->state.bytes + (double)(device->spare_bytes + bytes) <= (double)memory_limit();
}

/* The byte before the buffer says how far back its allocation starts. */
void *host_buffer_allocate(Device *device, size_t bytes) {
    Context *ctx = device->ctx;
    char *block =
        fits_machine(device, bytes) ? ctx->allocator(ctx->allocator_user, NULL, bytes + ALIGNMENT) : NULL;
    if (!block) return NULL;
    char *memory = block + ALIGNMENT - (uintptr_t)block % ALIGNMENT;
    memory[-1] = (char)(memory - block);
    ask_for_huge_pages(memory, bytes);
    return memory;
}

void host_buffer_free(Device *device, void *memory) {
    char *start = memory;
    device->ctx->allocator(device->ctx->allocator_user, start - start[-1], 0);
}

void host_buffer_copy(Device *device, void *to, const void *from, size_t bytes, Direction direction) {
    (void)device, (void)direction;
    if (bytes) memmove(to, from, bytes);
}
