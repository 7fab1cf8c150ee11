/* The `null` device, which plans and counts as `cpu` does, but runs nothing and holds nothing. */
#include "runtime/device.h"

static void do_nothing(Device *device) { (void)device; }

/* Nothing is ever read or written there. */
static void *allocate(Device *device, size_t bytes) {
    (void)bytes;
    return device;
}

static void free_memory(Device *device, void *memory) { (void)device, (void)memory; }

/* A made-up value would steer the program, and so the counts. */
static void copy(Device *device, void *to, const void *from, size_t bytes, Direction direction) {
    (void)to, (void)from;
    const lg_state *state = &device->ctx->state;
    if (direction == TO_HOST && bytes)
        fail(device->ctx,
             "a tensor on null has no values to read: use :realize() and lg.stats(), which has counted %.0f "
             "kernels and a peak of %.0f bytes",
             state->kernels, state->peak_bytes);
}

static void prepare(Device *device, Nodes kernels, bool replayed) {
    (void)device, (void)kernels, (void)replayed;
}

static void launch(Device *device, const Launch *launch) { (void)device, (void)launch; }

const Backend null_backend = {
    .name = "null",
    .about = "plans and counts kernels and bytes, but runs and holds nothing",
    .holds_nothing = true,
    .size = sizeof(Device),
    .configure = do_nothing,
    .close = do_nothing,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .prepare = prepare,
    .launch = launch,
};
