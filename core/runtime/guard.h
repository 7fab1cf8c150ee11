/* The `guard` setting, which finds kernels that reach outside their buffers. A step runs on copies of them
 * that have exactly their size, between margins. A stray read finds NaNs there, and a stray write is an
 * error. */
#pragma once

#include "runtime/buffer.h"

/* The copies, by slot, to stand in for `memory`. They last until the call returns or lets go of them. */
void **guards_place(Device *device, const Plan *plan, const Step *step, void *const *memory);
/* Checks the margins, and copies the outputs back. */
void guards_lift(Device *device, const Plan *plan, const Step *step, void *const *guarded,
                 void *const *memory);
