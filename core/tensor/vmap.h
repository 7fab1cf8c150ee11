/* lg.vmap, whose function runs once, on tensors that stand for each example: see graph/batching.h.
 *
 * The tape too has one example's shapes, so a gradient that is taken inside the function is each example's
 * own. Once the function has returned, a gradient is summed over the examples wherever it passes from an
 * entry that differs by example to one that they share. */
#pragma once

#include "graph/batching.h"
#include "tensor/tensor.h"

void set_open_batches(Context *ctx, Node *batches);

/* Fails if the value is from a vmap that has ended. */
void refuse_if_escaped(Context *ctx, const Node *value);
/* Fails if the value differs by example of a vmap that the tensor is from outside of. */
void refuse_if_captured(Context *ctx, const Tensor *tensor, const Node *value);

/* The gradient of the input of a TAPE_EXAMPLE, TAPE_STACK or TAPE_TOTAL. */
Value through_batch(Context *ctx, const Tape *entry, Value gradient);
/* The batches that what an entry passes to one of its inputs has to be summed over. */
Node *batches_to_sum(Context *ctx, const Tape *entry, const Tape *input);

/* The ways across the edges of vmaps: into them along the first dims, out along new ones, and out as a sum.
 */
Value value_example(Context *ctx, Value x, Node *batches);
Value value_stack(Context *ctx, Value x, Node *batches);
Value value_total(Context *ctx, Value x, Node *batches);
