/* The walk back along the tape, which adds up the gradient of each entry. */
#pragma once

#include "tensor/custom.h"

/* `a + b`, in float32 if they are halves. */
Value wide_sum(Context *ctx, Value a, Value b);

typedef struct LeafSum {
    const Tape *entry;
    Value value; /* has no node if no gradient came; halves are added up in float32 */
    DType dtype; /* of its parts */
} LeafSum;

typedef LIST(LeafSum) LeafSums;

/* Lists every leaf that `y` was made from. False if it has paused instead, with a question in `pause`. */
bool backward_to_leaves(Call *call, const lg_handle *y, const lg_handle *seed, lg_reference *pause,
                        LeafSums *sums);
