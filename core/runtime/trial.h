/* Test data for a kernel, on which other builds of it are checked and timed. It lasts until the call returns.
 */
#pragma once

#include "runtime/device.h"

typedef struct Trial Trial;

/* A node that does what `kernel` does, but has a payload of its own. */
Node *kernel_twin(Context *ctx, const Node *kernel);

/* The right results are those of `reference`, a twin that has been built, or the interpreter's where that is
 * NULL. Returns NULL if they are too much of NaN and infinity to tell right from wrong. */
Trial *trial_new(Device *device, Node *kernel, const Node *reference);
/* Whether a twin gives those results, up to the order of sums, and writes nothing else. */
bool trial_passes(Trial *trial, const Node *twin);
/* For each of so many runs in a row. */
double trial_seconds(Trial *trial, const Node *twin, int runs);
/* Gives back the memory of trials that have gone. */
void trials_end(Device *device);
