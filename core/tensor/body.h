/* The function of an lg.scan while it runs, which it does once, on stand-ins for the carry and for a row of
 * xs. What it builds from those is only a pattern, which recurrence.c makes into a loop.
 *
 * Its tape is one step's, and outlasts the call. A backward pass opens a body that continues this one, takes
 * that step's gradients in it, and makes another loop. So the history of each tensor from outside comes in
 * through a copy, which gives Lua something to take a gradient for. */
#pragma once

#include "graph/recurrence.h"
#include "tensor/tensor.h"

typedef struct StepCheck {
    Node *worst;
    const char *message;
} StepCheck;

typedef struct Body {
    Object object;
    Arena arena;
    struct Body *outer;   /* the one that was open, while this is */
    struct Body *earlier; /* the one that it continues, whose tensors count as its own */
    uint64_t began, ended;
    Node *batches;    /* of the vmaps that were open when it began */
    Tensors captured; /* those copies, which have zeros for values */
    Map copies;       /* of the same, by the history that each leads to */
    Tensors kept;     /* the values that a backward pass had better not work out again */
    LIST(StepCheck) checks;
    /* The random stream: where it stood, and how far past the first step's numbers each step's are */
    uint64_t draws;
    int draws_param;
    Bound skipped;
} Body;

/* A new one, with the dtype, shape and device of `like`. */
Node *stand_in_new(Context *ctx, const Node *like);

/* The rest may also be called outside a body. */

/* The tensor's history as an op sees it now, or with `view` as that view of it does. */
Tape *body_history(Context *ctx, Tensor *tensor, Tape *history, const Tensor *view);
/* Likewise for a source or the result of `entry`, as a gradient that goes through that sees it. */
Value body_operand(Context *ctx, const Tape *entry, Value x);
/* Comes before a write to the tensor, or to its `part`. */
void body_refuse_change(Context *ctx, const Tensor *tensor, const char *part);
/* `places` in the random stream, moved on by the draws of all earlier steps. */
Node *body_skip_draws(Context *ctx, Node *places);

/* read.c: makes a check that lg_require built, at each step of `body`, at each replay, or else now. */
void require_worst(Context *ctx, Body *body, Node *worst, const char *message);
