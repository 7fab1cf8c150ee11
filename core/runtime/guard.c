#include "runtime/guard.h"

#include "schedule/access.h"

#include <string.h>

enum { MARGIN = 4096, FILLING = 0xFF };

/* An output may be in the memory of an input, which can be the larger. */
static int64_t extent(const Plan *plan, const Step *step, void *const *memory, int slot) {
    int64_t bytes = 0;
    EACH(other, step->slots)
        if (memory[*other] == memory[slot]) bytes = max64(bytes, plan->slots.at[*other].bytes);
    return bytes;
}

static void *guarded_copy(Device *device, const void *memory, int64_t bytes) {
    char margin[MARGIN], *copy = (char *)buffer_new(device, bytes + (int64_t)2 * MARGIN)->memory + MARGIN;
    memset(margin, FILLING, MARGIN);
    device->backend->copy(device, copy - MARGIN, margin, MARGIN, TO_DEVICE);
    device->backend->copy(device, copy + bytes, margin, MARGIN, TO_DEVICE);
    device->backend->copy(device, copy, memory, bytes, ON_DEVICE);
    return copy;
}

void **guards_place(Device *device, const Plan *plan, const Step *step, void *const *memory) {
    void **guarded = NEW(&device->ctx->scratch, void *, plan->slots.count);
    EACH(slot, step->slots) {
        EACH(other, step->slots)
            if (guarded[*other] && memory[*other] == memory[*slot]) guarded[*slot] = guarded[*other];
        if (!guarded[*slot])
            guarded[*slot] = guarded_copy(device, memory[*slot], extent(plan, step, memory, *slot));
    }
    return guarded;
}

static bool is_intact(Device *device, const char *memory) {
    unsigned char margin[MARGIN];
    device->backend->copy(device, margin, memory, MARGIN, TO_HOST);
    FOR(i, MARGIN)
        if (margin[i] != FILLING) return false;
    return true;
}

void guards_lift(Device *device, const Plan *plan, const Step *step, void *const *guarded,
                 void *const *memory) {
    FOR(i, step->slots.count) {
        int slot = step->slots.at[i];
        const char *copy = guarded[slot];
        if (!is_intact(device, copy - MARGIN) || !is_intact(device, copy + extent(plan, step, memory, slot)))
            fail(device->ctx, "the kernel %s wrote outside a buffer on %s: please report this",
                 kernel_name(device->ctx->graph, step->kernel), device->name);
        if (i < step->outputs)
            device->backend->copy(device, memory[slot], copy, plan->slots.at[slot].bytes, ON_DEVICE);
    }
}
