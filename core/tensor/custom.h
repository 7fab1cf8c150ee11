/* Functions whose backward is written in Lua. The core never calls Lua, so a backward pass that reaches one
 * pauses with a question, and goes on once that has been answered. */
#pragma once

#include "tensor/tensor.h"

typedef struct Question {
    Object object;
    Object *pass; /* backward.c's */
    Tape *entry;
    /* Each result's gradient, if it has one, then the results, then the arguments */
    Values given;
    Value *answers;      /* each argument's gradient, if it has one */
    LIST(Object *) kept; /* all that the pass and the answers hold */
    Node *batches;       /* the vmaps that are to be open for the backward; while it runs, those that were */
    Arena arena;
} Question;

static inline int custom_results(const Tape *entry) { return entry->recipe->count - entry->count; }

/* Asks about a TAPE_CUSTOM, in `pause`. It keeps what has been held since the count of those was `held`. */
void question_ask(Context *ctx, lg_reference *pause, Object *pass, const Derivation *d,
                  const Value *gradients, int held);
/* Ends the call that has asked. */
int leave_paused(Context *ctx);
/* Empties `pause`. NULL if it was empty. */
Question *question_take(Context *ctx, lg_reference *pause);
