#include "tensor/backward.h"

#include "tensor/checkpoint.h"
#include "tensor/recording.h"
#include "tensor/vmap.h"

#include <stdlib.h>

typedef LIST(Tape *) Tapes;

/* An entry's gradient so far. */
typedef struct Sum {
    Value value;             /* has no node until something adds to it; halves are added up in float32 */
    DType dtype;             /* of its parts */
    bool is_wanted, matters; /* the caller wants it, or one that is derived from it */
    bool is_spent;           /* it has been passed on to the entry's inputs */
    bool is_fresh;
    Value *results; /* of a TAPE_CUSTOM: the gradient of each */
} Sum;

typedef struct Backward {
    Object object;
    Context *ctx;
    Arena arena;        /* a pause outlasts the call's scratch */
    int done;           /* entries */
    const Tape *oldest; /* as in its extent */
    bool tracked;       /* the gradients have histories too */
    Tapes entries;      /* the latest first */
    Map sums;           /* by entry */
    Map reruns;         /* by checkpoint */
    LIST(Rerun *) begun;
    LIST(Sum *) fresh; /* those that have grown since the last rerun began */
} Backward;

static int latest_first(const void *left, const void *right) {
    uint64_t a = (*(Tape *const *)left)->made, b = (*(Tape *const *)right)->made;
    return (a < b) - (a > b);
}

static Sum *sum_of(const Backward *b, const Tape *tape) { return tape ? map_get(&b->sums, tape) : NULL; }

static void reach(Backward *b, Tape *tape, uint64_t earliest) {
    Arena *arena = &b->arena;
    if (!tape || tape->made < earliest || sum_of(b, tape)) return;
    map_put(arena, &b->sums, tape, NEW(arena, Sum, 1));
    PUSH(arena, b->entries, tape);
}

static Value gradient_of(const Backward *b, const Tape *tape) {
    const Sum *sum = sum_of(b, tape);
    return sum && sum->value.node ? value_cast(b->ctx, sum->value, sum->dtype) : (Value){0};
}

Value wide_sum(Context *ctx, Value a, Value b) {
    return value_apply(ctx, OP_ADD, VOID, (Value[]){value_widen(ctx, a), value_widen(ctx, b)});
}

static void add_to(Backward *b, const Tape *tape, Value part) {
    Sum *sum = part.node ? sum_of(b, tape) : NULL;
    if (!sum) return;
    sum->value = sum->value.node ? wide_sum(b->ctx, sum->value, part) : part;
    sum->dtype = part.node->dtype;
    if (!sum->is_fresh) PUSH(&b->arena, b->fresh, sum);
    sum->is_fresh = true;
}

static bool is_expansion(const Tape *tape) { return tape->kind == TAPE_OP && tape->recipe->op == OP_EXPAND; }

/* Where the examples of a vmap share an expansion, the sum over them joins the one over its copies. */
static void pass_on(Backward *b, const Tape *entry, const Tape *input, Value part) {
    const Sum *sum = part.node ? sum_of(b, input) : NULL;
    Node *batches = sum ? batches_to_sum(b->ctx, entry, input) : NULL;
    if (batches && is_expansion(input) && !sum->is_wanted)
        pass_on(b, entry, input->inputs[0], value_reduce(b->ctx, OP_ADD, part, input->recipe->src[0]->shape));
    else
        add_to(b, input, value_total(b->ctx, part, batches));
}

/* The gradients that a rerun waits for: the one that it is for, and all that were left over on the way there.
 * With those stored, nothing needs the values of the rerun before it. */
static Nodes gradients_due(Backward *b, const Sum *own) {
    Nodes due = {0};
    EACH(sum, b->fresh) {
        (*sum)->is_fresh = false;
        bool is_left_over = (*sum)->is_wanted || ((*sum)->matters && !(*sum)->is_spent);
        if (is_left_over && *sum != own) PUSH(&b->arena, due, (*sum)->value.node);
    }
    b->fresh.count = 0;
    PUSH(&b->arena, due, own->value.node);
    return due;
}

/* NULL where the values are the entry's own: outside any checkpoint, or while that is still open. */
static Rerun *rerun_of(Backward *b, const Checkpoint *checkpoint, const Sum *sum) {
    if (!checkpoint || checkpoint->is_open) return NULL;
    Rerun *rerun = map_get(&b->reruns, checkpoint);
    if (rerun) return rerun;
    rerun = NEW(&b->arena, Rerun, 1);
    PUSH(&b->arena, b->begun, rerun);
    rerun->checkpoint = checkpoint;
    rerun->outer = rerun_of(b, checkpoint->outer, sum);
    rerun->after = gradients_due(b, sum);
    map_put(&b->arena, &b->reruns, checkpoint, rerun);
    return rerun;
}

static Derivation derivation_of(Backward *b, Tape *tape) {
    Context *ctx = b->ctx;
    Rerun *rerun = rerun_of(b, tape->checkpoint, sum_of(b, tape));
    if (!rerun) return (Derivation){tape, tape->recipe, tape->result, b->tracked};
    Node *recipe = arena_copy(&ctx->scratch, tape->recipe, sizeof *recipe);
    recipe->src = NEW(&ctx->scratch, Node *, recipe->count);
    FOR(i, recipe->count) recipe->src[i] = rerun_node(ctx, rerun, tape->recipe->src[i]);
    return (Derivation){tape, recipe, rerun_node(ctx, rerun, tape->result), b->tracked};
}

/* How far back to go. */
typedef struct {
    Tapes wanted; /* none stands for every leaf's */
    uint64_t earliest;
    const Tape *oldest; /* of the entries that are wanted, so that nothing behind it matters */
} Extent;

static void destroy_backward(Context *ctx, Object *object) {
    (void)ctx;
    arena_free(&((Backward *)object)->arena);
}

static Backward *survey(Context *ctx, Tape *last, Extent extent) {
    Backward *b = object_new(ctx, sizeof *b, destroy_backward);
    b->ctx = b->arena.ctx = ctx;
    reach(b, last, extent.earliest);
    FOR(i, b->entries.count)
        FOR(j, b->entries.at[i]->count) reach(b, b->entries.at[i]->inputs[j], extent.earliest);
    if (b->entries.count) qsort(b->entries.at, b->entries.count, sizeof(Tape *), latest_first);
    EACH(entry, extent.wanted)
        if (sum_of(b, *entry)) sum_of(b, *entry)->is_wanted = true;
    for (int i = b->entries.count; i--;) {
        const Tape *tape = b->entries.at[i];
        Sum *sum = sum_of(b, tape);
        sum->is_wanted |= !extent.wanted.count && tape->kind == TAPE_LEAF;
        sum->matters = sum->is_wanted || tape->kind == TAPE_SEVERED;
        FOR(j, tape->count) {
            const Sum *input = sum_of(b, tape->inputs[j]);
            sum->matters |= input && input->matters;
        }
    }
    return b;
}

static Backward *begin(Call *call, const lg_handle *y, const lg_handle *seed, Extent extent, bool tracked) {
    Context *ctx = call->ctx;
    Node *node = unflushed_operand(call, y).node;
    Tape *last = tensor_history(ctx, y->tensor);
    Value first = seed ? operand(call, seed) : untracked(const_like(ctx->graph, node, 1));
    if (!last) fail(ctx, "the tensor has no history: nothing that it was made from has requires_grad");
    if (first.node->shape != node->shape || first.node->dtype != node->dtype)
        fail(ctx, "the gradient does not fit");

    if (ctx->recording) ctx->recording->trains = true;
    Backward *b = survey(ctx, last, extent);
    b->tracked = tracked;
    b->oldest = extent.oldest;
    add_to(b, last, tracked ? first : untracked(first.node));
    return b;
}

static Backward *resume(const Question *q) {
    Backward *b = (Backward *)q->pass;
    EACH(rerun, b->begun) (*rerun)->copies = (Map){0};
    sum_of(b, q->entry)->is_spent = true;
    FOR(i, q->entry->count)
        pass_on(b, q->entry, q->entry->inputs[i], b->tracked ? q->answers[i] : untracked(q->answers[i].node));
    return b;
}

static void add_to_custom(Backward *b, const Tape *result) {
    Sum *sum = sum_of(b, result->inputs[0]);
    if (!sum) return;
    if (!sum->results) sum->results = NEW(&b->arena, Value, custom_results(result->inputs[0]));
    Value *total = &sum->results[result->recipe->arg.id], part = gradient_of(b, result);
    sum->value = *total = total->node ? value_apply(b->ctx, OP_ADD, VOID, (Value[]){*total, part}) : part;
}

static bool leads_on(const Backward *b, const Tape *tape) {
    FOR(i, tape->count)
        if (sum_of(b, tape->inputs[i]) && sum_of(b, tape->inputs[i])->matters) return true;
    return false;
}

static void pass_through(Backward *b, const Derivation *d) {
    Graph *g = b->ctx->graph;
    const Tape *tape = d->tape;
    int origin = g->origin;
    if (tape->recipe) g->origin = -abs(tape->recipe->origin);
    Value *parts = NEW(&b->ctx->scratch, Value, tape->count);
    if (tape->kind == TAPE_RESULT)
        add_to_custom(b, tape);
    else
        tape_derive(b->ctx, d, gradient_of(b, tape), parts);
    sum_of(b, tape)->is_spent = true;
    FOR(i, tape->count) pass_on(b, tape, tape->inputs[i], parts[i]);
    g->origin = origin;
}

/* NULL if it has paused. */
static Backward *propagate(Call *call, const lg_handle *y, const lg_handle *seed, Extent extent, bool tracked,
                           lg_reference *pause) {
    Context *ctx = call->ctx;
    int held = ctx->held.count;
    const Question *answered = question_take(ctx, pause);
    Backward *b = answered ? resume(answered) : begin(call, y, seed, extent, tracked);
    while (b->done < b->entries.count) {
        Tape *tape = b->entries.at[b->done++];
        Sum *sum = sum_of(b, tape);
        if (!sum->value.node || tape == b->oldest || tape->kind == TAPE_LEAF) continue;
        if (tape->kind == TAPE_CUSTOM && !leads_on(b, tape)) continue;
        Derivation derivation = derivation_of(b, tape);
        if (tape->kind == TAPE_CUSTOM) {
            question_ask(ctx, pause, &b->object, &derivation, sum->results, held);
            return NULL;
        }
        pass_through(b, &derivation);
    }
    return b;
}

bool backward_to_leaves(Call *call, const lg_handle *y, const lg_handle *seed, lg_reference *pause,
                        LeafSums *sums) {
    const Backward *b = propagate(call, y, seed, (Extent){0}, false, pause);
    if (!b) return false;
    EACH(entry, b->entries) {
        const Sum *sum = sum_of(b, *entry);
        if ((*entry)->kind == TAPE_LEAF)
            PUSH(&call->ctx->scratch, *sums, (LeafSum){*entry, sum->value, sum->dtype});
    }
    return true;
}

/* Unless an op made it, an entry can be younger than its tensor, and so than a severed history that hides the
 * tensor. */
static void extend_to(Extent *extent, const Tensor *input, const Tape *entry) {
    if (!extent->oldest || entry->made < extent->oldest->made) extent->oldest = entry;
    bool may_be_late = !starts_history(input) || !entry->count;
    uint64_t since = may_be_late && input->made < entry->made ? input->made : entry->made;
    if (since < extent->earliest) extent->earliest = since;
}

int lg_grad(lg_context *ctx, lg_handle *const *outs, const lg_handle *y, const lg_handle *seed, int count,
            const lg_handle *const *inputs, lg_reference *pause) {
    ENTER(ctx);
    Call call = call_on(ctx);
    Tape **wanted = NEW(&ctx->scratch, Tape *, count);
    Extent extent = {.wanted = {wanted, count, count}, .earliest = UINT64_MAX};
    FOR(i, count) {
        wanted[i] = tensor_history(ctx, tensor_of(ctx, inputs[i]));
        if (wanted[i]) extend_to(&extent, inputs[i]->tensor, wanted[i]);
    }
    Backward *b = propagate(&call, y, seed, extent, !ctx->state.no_grad, pause);
    if (!b) return leave_paused(ctx);
    Values gradients = {0};
    FOR(i, count) PUSH(&ctx->scratch, gradients, gradient_of(b, wanted[i]));
    results_set(call_on(ctx), outs, gradients);
    return leave(ctx);
}

int lg_reaches(lg_context *ctx, const lg_handle *y, int count, const lg_handle *const *leaves,
               bool *answers) {
    ENTER(ctx);
    Backward *b = survey(ctx, tensor_history(ctx, tensor_of(ctx, y)), (Extent){0});
    FOR(i, count) answers[i] = sum_of(b, tensor_history(ctx, tensor_of(ctx, leaves[i])));
    return leave(ctx);
}
