/* Running graphs: once, through `realize`, or again and again, through replay.h. */
#pragma once

#include "runtime/buffer.h"
#include "schedule/plan.h"

enum { MOST_DEVICES = 8 };

typedef struct Runtime {
    PlanCache *plans;
    Device *devices[MOST_DEVICES];
} Runtime;

void runtime_open(Context *ctx);
void runtime_close(Context *ctx);
/* Follows a change to the context's settings. `recompile` forgets the kernels that no recording holds. */
void runtime_configure(Context *ctx, bool recompile);
void runtime_synchronize(Context *ctx);
/* Opens it on first use. */
Device *device_of(Context *ctx, int code);

/* Turns each root into a buffer, and with them whatever is stored on the way. Roots may be on any devices. */
void realize(Context *ctx, Nodes roots);
static inline bool is_row_major(const Node *node) {
    return node->op == OP_BUFFER && node->arg.order == order_identity(ndim(node));
}
/* A buffer with the value of `node`, in row-major order. */
Node *realize_row_major(Context *ctx, Node *node);

/* What realize.c and replay.c share */

void plan_prepare(Device *device, const Plan *plan);
/* `memory` has an entry for each slot. Where a write could not take over its base, it starts from a copy.
 * If `may_stop`, an interrupt is an error that leaves the outputs half written. */
void step_launch(Device *device, const Plan *plan, const Step *step, void *const *memory,
                 const Number *params, bool may_stop);
