/* A checkpoint: a stretch of work whose values are computed again for its gradients, rather than kept.
 *
 * The work builds its nodes and tape entries as any does, but those nodes are only a pattern, which never
 * runs. What runs is a copy that reads each input through an OP_AFTER, and so equals no other node: one copy
 * for the results, and one for each backward pass, which is placed after the gradients that come before it.
 * The function is called once, so it draws its random numbers and makes its writes once. */
#pragma once

#include "tensor/tensor.h"

typedef struct Checkpoint {
    Object object;
    Arena arena;
    struct Checkpoint *outer;
    uint64_t began;
    int first_check; /* among those of the recording that it is part of */
    bool is_open, has_entries;
    Nodes inputs; /* the lazy values that it read from older tensors */
    Map is_input;
    LIST(Tensor *) written; /* the older tensors that it wrote to, while it is open */
} Checkpoint;

/* One copy of a checkpoint's work, made as far as it is asked for. */
typedef struct Rerun {
    const Checkpoint *checkpoint;
    struct Rerun *outer; /* computes the inputs, unless they were kept */
    Nodes after;
    Map copies;
} Rerun;

Node *rerun_node(Context *ctx, Rerun *rerun, Node *node);

/* The rest may also be called outside a checkpoint. */

/* Whether an owner's value is part of the pattern, and so must not be run unless it is read. */
bool checkpoint_owns(const Context *ctx, const Tensor *owner);
void checkpoint_note_read(Context *ctx, const Tensor *owner);
void checkpoint_note_write(Context *ctx, Tensor *owner);
void checkpoint_note_entry(Context *ctx, Tape *entry);
